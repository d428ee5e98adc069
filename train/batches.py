"""Batches, read from the shards as they are needed."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from mintood.runtime.hardware import send
from mintood.store import Store
from mintood.train.sequences import Inputs, Sequences
from mintood.train.settings import Settings


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    """As stored: fp16 features, and for text maybe token ids of width 1."""
    labels: np.ndarray
    outliers: "Batch | None" = None
    """As many clips from the store of `--real-ood`."""

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def targets(self) -> torch.Tensor:
        """`labels`, on the device."""
        return send(self.labels, next(iter(self.inputs.values())).values.device)

    def only(self, modalities: Sequence[str]) -> "Batch":
        """As if every clip lacked the other modalities."""
        inputs = {
            name: each if name in modalities else each.only(np.zeros(len(self), bool))
            for name, each in self.inputs.items()
        }
        return replace(self, inputs=inputs)


@dataclass(frozen=True)
class Reader:
    """Cuts batches from one store, for one model."""

    store: Store
    widths: dict[str, int]
    settings: Settings
    reads_tokens: bool
    device: torch.device
    targets: np.ndarray | None = None
    outliers: "tuple[Reader, np.ndarray] | None" = None

    def shuffled(
        self, rows: np.ndarray, rng: np.random.Generator, skip: int = 0
    ) -> Iterator[Batch]:
        """The first `skip` batches are drawn, but neither read nor given."""
        groups = np.array_split(
            rng.permutation(rows), range(0, len(rows), self.settings.batch_size)[1:]
        )
        batches = self._ahead(groups[skip:])
        if not self.outliers:
            return batches
        reader, pool = self.outliers
        others = reader._ahead(
            [rng.choice(pool, len(rows), len(pool) < len(rows)) for rows in groups][skip:]
        )
        return (
            replace(batch, outliers=other) for batch, other in zip(batches, others, strict=True)
        )

    def by_length(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Batch]]:
        """Batches of similar lengths, each beside its clips' positions in `rows`."""
        order = np.argsort(sum(self.store.steps(name)[rows] for name in self.widths), kind="stable")
        size = 2 * self.settings.batch_size  # no larger than a training batch with its mixtures
        groups = [order[at : at + size] for at in range(0, len(rows), size)]
        return zip(groups, self._ahead([rows[group] for group in groups]), strict=True)

    def read(self, rows: np.ndarray) -> Batch:
        labels = np.zeros(len(rows), int) if self.targets is None else self.targets[rows]
        return Batch({name: self._sequences(name, rows) for name in self.widths}, labels)

    def _ahead(self, groups: list[np.ndarray]) -> Iterator[Batch]:
        """A thread reads one batch ahead. Worker processes would need Docker's scarce /dev/shm."""
        with ThreadPoolExecutor(1) as thread:
            upcoming = [thread.submit(self.read, rows) for rows in groups[:1]]
            for at in range(len(groups)):
                upcoming += [thread.submit(self.read, rows) for rows in groups[at + 1 : at + 2]]
                yield upcoming.pop(0).result()

    def _sequences(self, modality: str, rows: np.ndarray) -> Sequences:
        is_tokens = modality == "text" and self.reads_tokens
        kind, most = "tokens" if is_tokens else modality, self.settings.steps(modality)
        stored = self.store.steps(kind)[rows]
        lengths = np.minimum(stored, most).astype(int)
        steps = max(lengths.max(), 1) if self.settings.mask_padding or modality == "text" else most
        width, dtype = (1, np.int32) if is_tokens else (self.widths[modality], np.float16)
        values = np.zeros((len(rows), steps, width), dtype)
        self.store.read_batch(kind, rows, values)
        for at in np.flatnonzero(stored > most):
            whole = self.store.read(kind, rows[at])
            assert whole is not None
            if self.settings.long_clips == "pool" and not is_tokens:
                values[at] = _pooled(whole, most)
            else:
                values[at] = whole[:most]
                if modality == "text":
                    values[at, -1] = whole[-1]  # [SEP]
        return Sequences(send(values, self.device), lengths)


def _pooled(values: np.ndarray, steps: int) -> np.ndarray:
    edges = np.arange(steps + 1) * len(values) // steps
    sums = np.add.reduceat(values.astype(np.float32), edges[:-1])
    return sums / np.diff(edges)[:, None]
