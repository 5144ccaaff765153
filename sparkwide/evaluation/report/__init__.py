"""Writes report.html, which shows the results of a run on one page that needs no network."""
