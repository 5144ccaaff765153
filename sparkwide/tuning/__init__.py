"""Searches for better hyperparameters, with all trials sharing one set of encoded rows."""
