"""Reads encoded Parquet files as batches, with Petastorm."""
