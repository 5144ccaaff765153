"""A loaded bundle: raw rows to predictions, with no JVM."""
