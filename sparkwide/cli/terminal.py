"""Shows the logger's messages and, on a terminal, a progress bar for training."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from sparkwide.progress import Progress, log

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class _Screen(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        columns = bars.TextColumn("{task.description}"), bars.BarColumn(20), bars.TaskProgressColumn()
        self._bar = bars.Progress(*columns, bars.TextColumn("{task.fields[figures]}"), console=console, transient=True)
        self._task = self._bar.add_task("", figures="")

    def emit(self, record: logging.LogRecord) -> None:
        progress: Progress | None = getattr(record, "progress", None)
        if progress is None:
            self.hide_bar()  # The next progress report shows it again, so no bar is left once training ends.
            warning = record.levelno >= logging.WARNING
            console.print("warning: " * warning + record.getMessage(), style="yellow" if warning else None)
        elif console.is_terminal:
            figures = {"description": f"epoch {progress.epoch}", "figures": progress.figures}
            self._bar.update(self._task, total=progress.total_steps, completed=progress.step, **figures)  # type: ignore[arg-type]
            self._bar.start()

    def hide_bar(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


@contextmanager
def showing() -> Iterator[None]:
    """Shows sparkwide's log messages and training progress on the console while the block runs."""
    screen, level, propagate = _Screen(), log.level, log.propagate
    log.addHandler(screen)
    log.setLevel(logging.DEBUG)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(screen)
        log.setLevel(level)
        log.propagate = propagate
        screen.hide_bar()
