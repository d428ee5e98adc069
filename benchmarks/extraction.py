"""Extraction beside a plain loop, beside its own networks, and beside the decoder alone."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import plain
from measure import Bench, Figure, seconds

from mintood.extract import Encoders, Options, extract
from mintood.extract.media.decode import DecodeRequest, Frames, decode
from mintood.extract.pipeline.batcher import Batcher
from mintood.runtime.hardware import BatchLimit

GPU_BATCH = 256
_stores = count()


@dataclass
class Idle:
    """An encoder whose network costs nothing. Its batches are a GPU's, and are still gathered."""

    real: Any
    limit: BatchLimit

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __call__(self, pieces: Sequence[np.ndarray]) -> Callable[[], np.ndarray]:
        np.concatenate(pieces)
        width = 1024 + getattr(self.real, "halves_width", 0)
        return lambda: np.zeros((len(pieces), 1, width), np.float16)


def whole_job(bench: Bench, source: Path, encoders: Encoders) -> float:
    """Clips a second, into a new store."""
    out, options = bench.folder / f"out{next(_stores)}.h5", Options(preset=encoders.recipe)
    summaries = []
    taken = seconds(lambda: summaries.append(extract(source, out, options, encoders)))
    return summaries[0].clips / taken


def networks_alone(clips: Sequence[Path], encoders: Encoders, repeats: int = 1) -> float:
    """Clips a second through the encoders, already decoded and in memory."""
    pieces: dict[str, list[np.ndarray]] = {"video": [], "audio": []}
    for clip in clips:
        request = DecodeRequest(str(clip), frame_format=encoders["video"].frame_format, sound=True)
        chunks = [*decode(request, Options(), Event())]
        pieces["video"] += [x for each in chunks if isinstance(each, Frames) for x in each.pixels]
        if sounds := [each.samples for each in chunks if not isinstance(each, Frames)]:
            pieces["audio"] += encoders["audio"].windows(np.concatenate(sounds))
    for name in encoders.recipe.by_input["transcript"]:
        pieces[name] = encoders[name].tokenize(["w1 " * 9] * len(clips))

    def run() -> None:
        batchers = [Batcher(encoders[name], lambda *_: None) for name in pieces]
        for batcher, each in zip(batchers, pieces.values(), strict=True):
            batcher.add(0, each)
            batcher.start_waiting()
        for batcher in batchers:
            batcher.drain()

    return len(clips) / seconds(run, repeats)


def figures(bench: Bench) -> Iterator[Figure]:
    encoders, device = bench.encoders, bench.hardware.device
    source, clips = bench.clips(1024 if bench.hardware.is_gpu else 16)
    baseline = plain.extraction(clips[: 64 if bench.hardware.is_gpu else 4], device, fps=4)
    networks_alone(clips[:1], encoders)  # loads and warms them
    alone, ours = networks_alone(clips[:256], encoders), whole_job(bench, source, encoders)
    yield Figure("Extraction", "a plain loop", baseline, ours)
    yield Figure("Extraction", "its networks alone", alone, ours)

    idle = copy.copy(encoders)
    idle.loaded = {name: Idle(encoders[name], BatchLimit(GPU_BATCH)) for name in encoders.loaded}
    source, clips = bench.clips(1024 if bench.hardware.is_gpu else 96)
    decoding = plain.decoding(clips)
    if bench.hardware.is_gpu:
        yield Figure("Extraction", "the slower of those and ffmpeg", min(alone, decoding), ours)
    yield Figure("With idle networks", "ffmpeg alone", decoding, whole_job(bench, source, idle))


def paper_figures(bench: Bench) -> Iterator[Figure]:
    encoders = bench.paper_encoders
    source, clips = bench.clips(256 if bench.hardware.is_gpu else 3)
    baseline = plain.extraction(clips[: 32 if bench.hardware.is_gpu else 1], bench.hardware.device)
    warm_up = bench.folder / "warm.h5"
    extract(clips[0], warm_up, Options(preset=encoders.recipe, text="w1"), encoders)
    ours = whole_job(bench, source, encoders)
    yield Figure("Extraction, paper recipe", "a plain loop on every frame", baseline, ours)
