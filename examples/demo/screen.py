"""What the demo shows: a live progress bar on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn
from rich.text import Text

_PLAIN_PROGRESS_LINES = 5


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self._began = time.monotonic()
        self._lines_shown = 0
        columns = (SpinnerColumn(), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"))
        self._progress = Progress(*columns, console=self._console, transient=True)
        self._bar = self._progress.add_task("", total=None)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def heading(self, text: str) -> None:
        self._console.print(Text.assemble("\n", (f"{self.seconds:4.0f} s  ", "dim"), (text, "bold")))

    def say(self, text: str, style: str = "") -> None:
        for line in text.splitlines():
            self._console.print(Text(f"        {line}".rstrip(), style))

    def success(self, text: str) -> None:
        self.say(text, "green")

    def trouble(self, text: str) -> None:
        self.say(text, "yellow")

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        if self._console.is_terminal:
            with self._progress:
                yield
        else:
            yield

    def progress(self, done: int, total: int, note: str) -> None:
        self._progress.update(self._bar, completed=done, total=total, description=note)
        lines_due = done * _PLAIN_PROGRESS_LINES // total
        if not self._console.is_terminal and lines_due > self._lines_shown:
            self._lines_shown = lines_due
            self.say(f"[{'#' * (20 * done // total):<20}] {done:,} of {total:,} jobs done")
