"""Writes report.html, which shows the results of a run on one page that needs no network."""

from sparkwide.evaluation.report.stage import write_report

__all__ = ["write_report"]
