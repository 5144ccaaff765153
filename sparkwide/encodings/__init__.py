"""Turns columns into a model's inputs. Each encoding has a file, and `spec.py` defines what they all provide."""
