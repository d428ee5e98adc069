"""Media files' digests, remembered so that an unchanged file is read only once."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import closing
from threading import Event

import numpy as np

from mintood.extract.pipeline.pool import stream
from mintood.runtime.files import file_digest
from mintood.runtime.progress import progress
from mintood.store.memory import ArrayCache
from mintood.store.recipe import key_of

READERS = 8
LARGE_BYTES = 256 << 20


class Digests:
    """Sorts files into those whose digest is `known`, those `unread`, and the `unreadable`."""

    def __init__(self, paths: Collection[str], cache: ArrayCache) -> None:
        self.cache = cache
        self.known: dict[str, str] = {}
        self.unread: dict[str, bytes] = {}
        self.unreadable: dict[str, str] = {}
        self.large: set[str] = set()
        """The unread files that will take a while."""
        for path in paths:
            try:
                status = os.stat(path)  # noqa: PTH116 (a Path for each file doubles the time)
            except OSError as error:
                self.unreadable[path] = f"cannot read it: {error.strerror}"
                continue
            if not stat.S_ISREG(status.st_mode) or not status.st_size:
                self.unreadable[path] = "it is empty, or not a regular file"
                continue
            # `cp -p` and archives keep the modification time, but never the change time.
            key = key_of(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
            if (digest := cache.get("digest", key)) is None:
                self.unread[path] = key
                if status.st_size > LARGE_BYTES:
                    self.large.add(path)
            else:
                self.known[path] = digest.tobytes().hex()

    def paths(self) -> dict[str, str]:
        """One path for each known digest."""
        return {content: path for path, content in self.known.items()}

    def read_unknown(self) -> None:
        with (
            progress("Reading", len(self.unread), "files", summary=False) as advance,
            closing(stream(_digest, list(self.unread), READERS, 256)) as results,
        ):
            for path, digest in filter(None, results):
                key = self.unread.pop(path)
                if isinstance(digest, OSError):
                    self.unreadable[path] = f"cannot read it: {digest.strerror}"
                else:
                    self.known[path] = digest.hex()
                    self.cache.add("digest", key, np.frombuffer(digest, np.uint8)[None])
                advance(1)


def _digest(path: str, _: Event) -> Iterator[tuple[str, bytes | OSError]]:
    try:
        yield path, file_digest(path)
    except OSError as error:
        yield path, error
