"""Decides which days a daily run learns, keeps each day's encoded rows, and records what became of every day."""
