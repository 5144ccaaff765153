"""The stored formats: encoded data, checkpoints, bundles and the live pointer."""
