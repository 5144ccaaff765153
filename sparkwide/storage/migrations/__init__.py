"""Rewrites the JSON of older manifests, in memory, as today's. Stored files are never changed."""
