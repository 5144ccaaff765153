"""Measures a model on held-out rows, with confidence intervals, and writes the report."""
