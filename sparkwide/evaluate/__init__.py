"""Metrics, the promotion gate and the report."""
