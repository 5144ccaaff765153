"""Interprets a raw value as text, a number, a time or a list, whatever type it arrives in."""
