"""A clean stop on SIGTERM.

Every write is atomic, so a job can usually leave at once. While it holds work worth saving, the
stop is deferred until the job next calls `check_stop`.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

STOPPED = 128 + signal.SIGTERM
_NOTICE = b"Stopped. Finished work is kept: the same command carries on.\n"
_deferrals: list[None] = []
_requested = False


class Stopped(BaseException):
    """SIGTERM arrived. Like KeyboardInterrupt, it passes through `except Exception`."""


def handle_sigterm() -> None:
    """Install the handler, without which a container's first process ignores the signal."""
    signal.signal(signal.SIGTERM, _on_sigterm)


def _on_sigterm(*_: object) -> None:
    global _requested
    _requested = True
    if not _deferrals:
        exit_stopped()


def exit_stopped() -> None:
    os.write(2, _NOTICE)
    os._exit(STOPPED)


def check_stop() -> None:
    if _requested:
        raise Stopped


@contextmanager
def deferred_stop() -> Iterator[None]:
    _deferrals.append(None)
    try:
        yield
    finally:
        _deferrals.pop()
    if not _deferrals:
        check_stop()
