"""MLflow: runs, their models, and an alias that follows the live pointer."""
