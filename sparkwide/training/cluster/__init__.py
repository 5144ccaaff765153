"""Starts and watches workers, either as Spark barrier tasks or on this machine."""
