"""A running ffmpeg and its pipes, watched so that it can never hang a job."""

import fcntl
import os
import select
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from threading import Event

import numpy as np

from mintood.extract.media.ffmpeg_log import FfmpegLog

PIPE_BYTES = 256 << 10
"""Holds a whole frame, so that Python wakes once for it and not three times."""
MAX_CORES_FOR_LARGE_PIPES = 96
"""All of a user's jobs on a node share 16,384 pages of pipes, and such a decoder takes 144."""
LOG_BYTES = 1 << 16
NO_COLOUR = {"AV_LOG_FORCE_NOCOLOR": "1"}


class ClipError(Exception):
    """Why one clip failed. The others go on."""


class Pipe:
    """Collects one of ffmpeg's outputs in chunks of whole items."""

    def __init__(self, stack: ExitStack, shape: Callable[[], tuple[int, ...]], dtype: type) -> None:
        """`shape` gives a chunk's, and is not asked until ffmpeg has described its outputs."""
        reader, writer = os.pipe()
        self.reader = stack.enter_context(os.fdopen(reader, "rb", buffering=0))
        self.writer = stack.enter_context(os.fdopen(writer, "wb", buffering=0))
        if (os.cpu_count() or 1) <= MAX_CORES_FOR_LARGE_PIPES:
            with suppress(OSError, AttributeError):  # only Linux has this, and with a quota
                fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self.url = f"pipe:{writer}"
        self.shape, self.dtype = shape, dtype
        self.chunk: np.ndarray = np.empty(0)
        self.filled = self.items = 0
        self.ended = False

    def read(self) -> np.ndarray | None:
        """Take what is waiting, and return a chunk if one is complete."""
        if not self.filled:
            self.chunk = np.empty(self.shape(), self.dtype)
        size = self.reader.readinto(self.chunk.data.cast("B")[self.filled :])
        self.filled += size or 0
        self.ended = not size
        if not self.filled or (self.filled < self.chunk.nbytes and not self.ended):
            return None
        chunk = self.chunk[: self.filled // self.chunk.strides[0]]
        self.filled = 0
        self.items += len(chunk)
        return chunk if len(chunk) else None


class Process:
    """A running ffmpeg. Every pipe is drained at once, since one left full would hang it."""

    def __init__(
        self, command: list[str], inputs: list[int], pipes: list[Pipe], log: FfmpegLog
    ) -> None:
        """`inputs` are descriptors that it inherits."""
        self.pipes, self.log = pipes, log
        self.status = 0
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=[*inputs, *(pipe.writer.fileno() for pipe in pipes)],
            env=os.environ | NO_COLOUR if "AV_LOG_FORCE_COLOR" in os.environ else None,
        )
        for pipe in pipes:
            pipe.writer.close()

    def close(self) -> None:
        with self.process:
            self.process.kill()

    def chunks(
        self, stall_seconds: float, cancelled: Event
    ) -> Iterator[tuple[Pipe | None, np.ndarray | None]]:
        """Yield each chunk with its pipe, and None with None whenever the log has grown."""
        assert self.process.stderr
        stderr, poll = self.process.stderr.fileno(), select.poll()
        os.set_blocking(stderr, False)
        poll.register(stderr, 0)  # the log comes a few words at a time: wake only for its end
        open_pipes: dict[int, Pipe | None] = {stderr: None}
        for pipe in self.pipes:
            open_pipes[pipe.reader.fileno()] = pipe
            poll.register(pipe.reader, select.POLLIN)

        def close(descriptor: int) -> None:
            poll.unregister(descriptor)
            del open_pipes[descriptor]

        deadline = time.monotonic() + stall_seconds
        while open_pipes:
            woken = [open_pipes[descriptor] for descriptor, _ in poll.poll(200)]
            ready = [*filter(None, woken)]
            if cancelled.is_set():
                raise ClipError("the job was stopped")
            if time.monotonic() > deadline and not ready:
                raise ClipError(
                    f"the decoder made no progress for {stall_seconds:g} s: check the file "
                    "and its disk, or raise --stall-seconds"
                )
            # The log goes before each output's first data, which it describes.
            is_due = not woken or not all(pipe and (pipe.items or pipe.filled) for pipe in woken)
            if is_due and stderr in open_pipes and (text := _waiting(stderr)) is not None:
                self.log.feed(text)
                if not text:
                    close(stderr)
                elif len(text) > LOG_BYTES / 2:  # a flood of errors must not wait
                    poll.modify(stderr, select.POLLIN)
                yield None, None
            for pipe in ready:
                if (chunk := pipe.read()) is not None:
                    yield pipe, chunk
                if pipe.ended:
                    close(pipe.reader.fileno())
                deadline = time.monotonic() + stall_seconds
        self.status = self.process.wait()


def _waiting(descriptor: int) -> bytes | None:
    try:
        return os.read(descriptor, LOG_BYTES)
    except BlockingIOError:
        return None
