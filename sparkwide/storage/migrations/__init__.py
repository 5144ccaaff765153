"""Converts the JSON of older manifests to the current format, in memory. Stored files are never changed."""
