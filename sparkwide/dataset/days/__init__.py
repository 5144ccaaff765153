"""Describes the days of a model's input: what became of each, and the figures by which days are compared."""
