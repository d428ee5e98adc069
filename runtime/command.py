"""What every command does alike: logging, errors and exit codes."""

import atexit
import ctypes
import gc
import logging
import os
import platform
import signal
import sys
from typing import Any

import click

from mintood.runtime.errors import MintoodError, UsageError
from mintood.runtime.signals import Stopped, exit_stopped, handle_sigterm
from mintood.runtime.terminal import printable


class Command(click.Command):
    """A command that fails in one message, and stops cleanly on SIGTERM."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["context_settings"] = {"help_option_names": ["-h", "--help"]}
        super().__init__(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        start_job()
        try:
            return super().invoke(ctx)
        except Stopped:
            exit_stopped()
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except UsageError as error:
            raise click.UsageError(printable(str(error)), ctx) from error
        except BrokenPipeError:
            raise  # click leaves quietly, as `| head` expects
        except (MintoodError, OSError) as error:
            raise click.ClickException(printable(str(error))) from error


def start_job() -> None:
    """Set a process up to log to stderr and to stop on SIGTERM."""
    handle_sigterm()
    _keep_freed_memory()
    # The libraries and the clip table are millions of objects that live to the end. The collector
    # would walk them again and again, and once more on the way out.
    gc.set_threshold(100_000)
    atexit.register(_skip_collection)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logger = logging.getLogger("mintood")
    logger.handlers = [_Stderr()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _skip_collection() -> None:
    """It saves a second at exit. Triton's bindings would then report their objects as leaked."""
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _keep_freed_memory() -> None:
    """glibc returns large tensors to the kernel, and a CPU job then spends a tenth of its time
    faulting the same pages back in.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 1 << 30)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time: a progress bar swaps sys.stderr to print above itself.
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)
