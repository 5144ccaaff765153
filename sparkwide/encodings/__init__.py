"""How columns become a model's inputs: a file for each encoding. `spec.py` says what an encoding provides."""
