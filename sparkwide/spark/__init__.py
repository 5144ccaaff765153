"""What every Spark stage needs: a session, and SQL in which users' text stays text."""
