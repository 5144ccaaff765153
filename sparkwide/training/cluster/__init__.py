"""Starts and watches workers: as Spark barrier tasks, or on this machine."""
