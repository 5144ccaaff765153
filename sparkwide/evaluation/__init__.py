"""Metrics, and the promotion gate."""
