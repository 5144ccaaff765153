"""Provides what every Spark stage needs, such as a session and SQL in which users' text is safely quoted."""
