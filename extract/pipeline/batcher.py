"""Batches across clips: pieces go in as they are decoded, and whole clips come out."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mintood.runtime.signals import check_stop

if TYPE_CHECKING:
    from mintood.extract.encoders.batching import Encoder, Pending

NOT_FINITE = "its {} features are not finite: if half precision overflowed, use --precision fp32"


class Batcher:
    """Feeds one encoder. A batch is collected after the next has started, so that none waits."""

    def __init__(self, encoder: "Encoder", deliver: Callable[[int, np.ndarray], None]) -> None:
        """`deliver` gets each clip's number and (steps, width), once it is closed and encoded."""
        from mintood.extract.encoders.cores import start

        self.encoder, self.deliver = encoder, deliver
        self._start = partial(start, encoder)
        self._waiting: deque[tuple[int, np.ndarray]] = deque()
        self._running: tuple[list[int], list[Pending]] = [], []
        self._results: dict[int, list[np.ndarray]] = {}
        self._counts: dict[int, int] = {}
        self._closed: set[int] = set()

    def add(self, clip: int, pieces: Iterable[np.ndarray]) -> None:
        before = len(self._waiting)
        self._waiting.extend((clip, piece) for piece in pieces)
        self._counts[clip] = self._counts.get(clip, 0) + len(self._waiting) - before
        self._results.setdefault(clip, [])
        while len(self._waiting) >= self.encoder.limit.size:
            self._step()

    def close(self, clip: int) -> None:
        """The clip has no more pieces. One that had none is delivered with no steps."""
        self.add(clip, ())
        self._closed.add(clip)
        self._deliver_if_whole(clip)

    def discard(self, clip: int) -> None:
        self._waiting = deque(entry for entry in self._waiting if entry[0] != clip)
        self._results.pop(clip, None)
        self._counts.pop(clip, None)

    def start_waiting(self) -> None:
        while self._waiting:
            self._step()

    def drain(self) -> None:
        while self._waiting or self._running[0]:
            self._step()

    def _step(self) -> None:
        check_stop()
        size = min(len(self._waiting), self.encoder.limit.size)
        batch = [self._waiting.popleft() for _ in range(size)]
        started = self.encoder.limit.run(self._start, [piece for _, piece in batch])
        clips, pending = self._running
        self._running = [clip for clip, _ in batch], started
        results = (result for wait in pending for result in wait())
        for clip, result in zip(clips, results, strict=True):
            if np.ndim(result) != 2:
                raise TypeError(f"{type(self.encoder).__name__} must give (steps, width) arrays.")
            if clip in self._results:
                self._results[clip].append(result)
                self._deliver_if_whole(clip)

    def _deliver_if_whole(self, clip: int) -> None:
        if clip in self._closed and len(self._results[clip]) == self._counts[clip]:
            self._closed.remove(clip)
            del self._counts[clip]
            results = self._results.pop(clip)
            self.deliver(clip, np.concatenate(results) if results else np.empty((0, 1)))
