"""A running ffmpeg and its pipes, watched so that it can never hang a job."""

import fcntl
import os
import selectors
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
            env=os.environ | {"AV_LOG_FORCE_NOCOLOR": "1"},
        )
        for pipe in pipes:
            pipe.writer.close()

    def close(self) -> None:
        with self.process:
            self.process.kill()

    def chunks(
        self, stall_seconds: float, cancelled: Event
    ) -> Iterator[tuple[Pipe | None, np.ndarray | None]]:
        """Yield after every read, with a chunk where the read completed one."""
        assert self.process.stderr
        with selectors.DefaultSelector() as selector:
            selector.register(self.process.stderr, selectors.EVENT_READ)
            for pipe in self.pipes:
                selector.register(pipe.reader, selectors.EVENT_READ, pipe)
            deadline = time.monotonic() + stall_seconds
            while selector.get_map():
                ready = selector.select(0.2)
                if cancelled.is_set():
                    raise ClipError("the job was stopped")
                if time.monotonic() > deadline and not any(key.data for key, _ in ready):
                    raise ClipError(
                        f"the decoder made no progress for {stall_seconds:g} s: check the file "
                        "and its disk, or raise --stall-seconds"
                    )
                # The log goes first: it describes the data that follows it.
                for key, _ in sorted(ready, key=lambda event: event[0].data is not None):
                    if key.data is None:
                        self.log.feed(text := os.read(key.fd, 1 << 16))
                        ended = not text
                        yield None, None
                    else:
                        yield key.data, key.data.read()
                        ended, deadline = key.data.ended, time.monotonic() + stall_seconds
                    if ended:
                        selector.unregister(key.fileobj)
        self.status = self.process.wait()
