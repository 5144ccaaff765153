"""Defines a model's tables, layers, networks and optimizers in TensorFlow, and the bundle that stores it."""
