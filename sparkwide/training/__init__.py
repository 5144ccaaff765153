"""One worker: the step, the loop, checkpoints and the export."""
