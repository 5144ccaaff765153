"""Where things are stored, and how they come to count as whole."""
