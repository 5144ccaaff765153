"""Wide and deep models on sparse features, from a Spark table to a Spark table."""
