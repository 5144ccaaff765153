"""Predictions, in Spark."""
