"""Decides which rows a run learns: its own, and those of earlier days that its parent has not learned."""
