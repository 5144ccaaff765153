"""The gate between a new model and the live one, the live pointer, and retention."""
