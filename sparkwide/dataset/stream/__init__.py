"""Petastorm: encoded Parquet to batches."""
