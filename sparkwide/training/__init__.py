"""Trains a model in worker processes, with the training step, the loop, checkpoints and the export."""
