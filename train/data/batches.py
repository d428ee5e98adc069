"""Batches, read from the features as they are needed."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from mintood.runtime.hardware import Hardware, to_device
from mintood.store.feature_set import FeatureSet
from mintood.store.features import FEATURES
from mintood.train.sequences import Batch, Sequences
from mintood.train.settings import Settings


@dataclass(frozen=True)
class BatchLoader:
    """Cuts batches from one feature set, for one network."""

    data: FeatureSet
    widths: dict[str, int]
    """The width of each feature that the network reads."""
    settings: Settings
    reads_tokens: bool
    hardware: Hardware
    targets: np.ndarray | None = None
    outliers: "tuple[BatchLoader, np.ndarray] | None" = None
    """For `--real-ood`: their loader, and the rows to draw from."""

    def shuffled(
        self, rows: np.ndarray, rng: np.random.Generator, skip: int = 0
    ) -> Iterator[Batch]:
        """One pass over `rows`. The first `skip` batches are drawn, but neither read nor given."""
        starts = range(0, len(rows), self.settings.batch_size)
        groups = np.array_split(rng.permutation(rows), starts[1:])
        batches = self._prefetched(groups[skip:])
        if not self.outliers:
            return batches
        loader, pool = self.outliers
        drawn = [rng.choice(pool, len(group), len(pool) < len(group)) for group in groups]
        pairs = zip(batches, loader._prefetched(drawn[skip:]), strict=True)
        return (replace(batch, outliers=outliers) for batch, outliers in pairs)

    def by_length(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Batch]]:
        """Batches of similar lengths, each beside its clips' positions in `rows`."""
        order = np.argsort(sum(self.data.steps(name)[rows] for name in self.widths), kind="stable")
        size = 2 * self.settings.batch_size  # no larger than a training batch with its mixtures
        groups = [order[start : start + size] for start in range(0, len(rows), size)]
        return zip(groups, self._prefetched([rows[group] for group in groups]), strict=True)

    def read(self, rows: np.ndarray) -> Batch:
        labels = np.zeros(len(rows), int) if self.targets is None else self.targets[rows]
        return Batch({name: self._sequences(name, rows) for name in self.widths}, labels)

    def _prefetched(self, groups: list[np.ndarray]) -> Iterator[Batch]:
        """A thread reads one batch ahead. Worker processes would need Docker's scarce /dev/shm."""
        with ThreadPoolExecutor(1) as thread:
            upcoming = None
            for i, rows in enumerate(groups):
                batch = upcoming.result() if upcoming else self.read(rows)
                upcoming = thread.submit(self.read, groups[i + 1]) if i + 1 < len(groups) else None
                yield batch

    def _sequences(self, name: str, rows: np.ndarray) -> Sequences:
        feature = FEATURES[name]
        tokens = self.reads_tokens and feature.tokens
        max_steps = getattr(self.settings, f"{feature.modality}_steps")
        stored = self.data.steps(tokens or name)[rows]
        lengths = np.minimum(stored, max_steps).astype(int)
        is_text = feature.modality == "text"
        steps = max(lengths.max(), 1) if self.settings.mask_padding or is_text else max_steps
        width, dtype = (1, np.int32) if tokens else (self.widths[name], np.float16)
        values = np.zeros((len(rows), steps, width), dtype)
        self.data.read_batch(tokens or name, rows, values)
        for i in np.flatnonzero(stored > max_steps):
            whole = np.asarray(self.data.read(tokens or name, rows[i]))
            if self.settings.long_clips == "pool" and not tokens:
                values[i] = _pooled(whole, max_steps)
            else:
                values[i] = whole[:max_steps]
                if is_text:
                    values[i, -1] = whole[-1]  # [SEP]
        return Sequences(to_device(values, self.hardware.device), lengths)


def _pooled(values: np.ndarray, steps: int) -> np.ndarray:
    edges = np.arange(steps + 1) * len(values) // steps
    sums = np.add.reduceat(values.astype(np.float32), edges[:-1])
    return sums / np.diff(edges)[:, None]
