"""Training beside the arithmetic of the authors' trainer, and batches beside copies in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import plain
from inputs import make_store
from measure import Bench, Figure, seconds

from mintood.extract import Encoders
from mintood.runtime.hardware import Hardware
from mintood.store import Store
from mintood.train import Settings, train
from mintood.train.data.batches import BatchLoader


def _rate(bench: Bench, encoders: Encoders, clips: int, **settings: Any) -> float:
    """Clips a second in the last epoch."""
    path = bench.folder / f"{settings.get('preset', 'default')}.h5"
    make_store(path, encoders, clips)
    hardware: dict[str, Any] = {"device": bench.device, "precision": bench.precision}
    last = train(path, path.with_suffix(".model"), **hardware, **settings).metrics["epochs"][-1]
    return last["clips"] / last["seconds"]


def figures(bench: Bench) -> Iterator[Figure]:
    baseline, scale = plain.training(bench.hardware.device), 16 if bench.hardware.is_gpu else 1
    ours = _rate(bench, bench.encoders, 512 * scale, epochs=2)
    yield Figure("Training", "the authors' arithmetic", baseline, ours)
    ours = _rate(bench, bench.paper_encoders, 64 * scale, preset="paper-mintrec", epochs=2)
    yield Figure("Training, paper-mintrec", "the authors' arithmetic", baseline, ours)


def batch_figures(bench: Bench) -> Iterator[Figure]:
    make_store(path := bench.folder / "batches.h5", bench.encoders, 2048)
    store, settings = Store(path), Settings(video_steps=10**6, audio_steps=10**6)
    store.verify()
    widths = {name: store.width(name) for name in store.modalities}
    loader = BatchLoader(store, widths, settings, False, Hardware.choose("cpu"))
    groups = np.random.default_rng(0).permutation(2048).reshape(-1, settings.batch_size)
    in_memory = [[store.read(name, row) for row in range(2048)] for name in widths]

    def copy() -> None:
        for rows in groups:
            for arrays in in_memory:
                plain.padded([arrays[row] for row in rows])

    def read() -> None:
        for rows in groups:
            loader.read(rows)

    baseline, ours = (2048 / seconds(each, repeats=9) for each in (copy, read))
    yield Figure("Random batches", "copies from memory", baseline, ours)
