"""report.html: what a run made, on one page that needs no network."""

from sparkwide.evaluation.report.stage import write_report

__all__ = ["write_report"]
