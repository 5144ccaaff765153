"""Reads, splits, fits, encodes and writes a job's rows on Spark, and reads the encoded rows back as batches."""
