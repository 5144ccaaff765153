"""Turns raw rows into predictions with a trained model's bundle. Only the `scoring` package needs Spark and a JVM."""
