"""Decides whether a new model may replace the live one, moves the live pointer, and prunes old runs."""
