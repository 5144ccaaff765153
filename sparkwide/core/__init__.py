"""Holds the loops that run once for each value, in C. Each C file has a module that checks and passes its arrays."""
