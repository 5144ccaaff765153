"""Spark: read, split, fit, encode, write."""
