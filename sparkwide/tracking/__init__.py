"""Logs runs and their models to MLflow, and keeps an MLflow alias in step with the live pointer."""
