"""Times sparkwide and its peers on the same generated rows."""
