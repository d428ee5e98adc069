"""A bar with rate and time left on a terminal; a plain line now and then in a job's log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 30


class _Meter:
    def __init__(self, total: int, unit: str) -> None:
        self.total, self.unit, self.done = total, unit, 0
        self.started = self.shown = time.monotonic()

    def __str__(self) -> str:
        rate = self.done / max(time.monotonic() - self.started, 1e-9)
        line = f"{self.done:,}/{self.total:,} {self.unit}, {rate:,.1f} a second"
        if 0 < self.done < self.total:
            line += f", {timedelta(seconds=round((self.total - self.done) / rate))} left"
        return line


@contextmanager
def progress(
    title: str, total: int, unit: str = "clips", summary: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each number of newly finished units."""
    meter = _Meter(total, unit)
    with _display(title, meter) as (show, interval):

        def advance(count: int) -> None:
            meter.done += count
            if time.monotonic() - meter.shown >= interval and meter.done < total:
                meter.shown = time.monotonic()
                show()

        yield advance
    if summary and total:
        log.info("%s: %s", title, meter)


@contextmanager
def _display(title: str, meter: _Meter) -> Iterator[tuple[Callable[[], None], float]]:
    """Yield a function that shows the meter, and the seconds to leave between calls."""
    if not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO)):
        yield lambda: log.info("%s: %s", title, meter), SECONDS_BETWEEN_LINES
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = "{task.description}", BarColumn(), "{task.fields[meter]}"
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        line = bar.add_task(title, total=meter.total, meter=meter)
        yield lambda: bar.update(line, completed=meter.done), 0.1
