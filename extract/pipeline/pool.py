"""A bounded pool of threads, whose results reach one consumer as they come."""

import queue
from collections.abc import Callable, Generator, Iterable, Sequence
from threading import Event, Thread
from typing import TypeVar

from mintood.runtime.signals import check_stop

Item = TypeVar("Item")
Result = TypeVar("Result")

_DONE = object()


def stream(
    work: Callable[[Item, Event], Iterable[Result]], items: Sequence[Item], workers: int, ahead: int
) -> Generator[Result | None, None, None]:
    """Yield what `work` yields for every item, and None whenever nothing has come for a moment.

    Workers wait while `ahead` results are unread. Closing the generator sets the event that they
    are given, and waits for them.
    """
    results: queue.Queue = queue.Queue(ahead)
    cancelled, remaining = Event(), iter(items)

    def serve() -> None:
        try:
            for item in remaining:
                for result in work(item, cancelled):
                    results.put(result)
                if cancelled.is_set():
                    break
        except Exception as error:
            results.put(error)
        finally:
            results.put(_DONE)

    running = min(workers, len(items))
    for _ in range(running):
        Thread(target=serve, daemon=True).start()
    try:
        while running:
            check_stop()
            try:
                result = results.get(timeout=0.5)
            except queue.Empty:
                result = None
            if isinstance(result, Exception):
                raise result
            if result is _DONE:
                running -= 1
            else:
                yield result
    finally:
        cancelled.set()
        try:
            while running:
                running -= results.get(timeout=2) is _DONE
        except queue.Empty:
            pass  # a thread stuck on a dead mount must not hold up the stop
