"""Tables, layers, networks and optimizers, in TensorFlow."""
