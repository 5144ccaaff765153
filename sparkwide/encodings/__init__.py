"""What each encoding means, and the encoder on Arrow batches."""
