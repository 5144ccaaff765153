"""Finds each user's best items in a catalogue. It needs neither Spark nor TensorFlow."""
