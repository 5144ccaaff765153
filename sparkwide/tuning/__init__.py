"""The search for better settings, over one set of encoded rows."""
