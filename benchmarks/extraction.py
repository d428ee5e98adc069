"""Extraction beside a plain loop, beside its own networks, and beside the decoder alone."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from threading import Event
from typing import Any

import joblib
import numpy as np
import plain
from measure import Bench, Figure, seconds

from mintood.extract import Encoders, Options, extract
from mintood.extract.media.decode import DecodeRequest, Frames, Samples
from mintood.extract.media.speaker import decode_frames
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


def idle(encoders: Encoders) -> Encoders:
    names, copied = encoders.recipe.stored, copy.copy(encoders)
    copied.loaded = {name: Idle(encoders[name], BatchLimit(GPU_BATCH)) for name in names}
    return copied


def whole_job(bench: Bench, source: Path, encoders: Encoders) -> float:
    """Clips a second, into a new store."""
    out, options = bench.folder / f"out{next(_stores)}.h5", Options(preset=encoders.recipe)
    summaries = []
    taken = seconds(lambda: summaries.append(extract(source, out, options, encoders)))
    return summaries[0].clips / taken


def decoded(clips: Sequence[Path], encoders: Encoders) -> dict[str, list[np.ndarray]]:
    """Each encoder's pieces."""
    inputs, frame_format = encoders.recipe.by_input, encoders["video"].frame_format

    def chunks_of(clip: Path) -> list[Frames | Samples]:
        request = DecodeRequest(str(clip), frame_format=frame_format, sound=True)
        return [*decode_frames(request, Options(), Event())]

    pieces: dict[str, list[np.ndarray]] = {name: [] for name in ("video", *inputs["sound"])}
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        for chunks in pool.map(chunks_of, clips):
            pieces["video"] += [
                x for each in chunks if isinstance(each, Frames) for x in each.pixels
            ]
            sounds = [each.signal() for each in chunks if isinstance(each, Samples)]
            for name in inputs["sound"] if sounds else ():
                pieces[name] += encoders[name].windows(np.concatenate(sounds))
    for name in inputs["transcript"]:
        pieces[name] = encoders[name].tokenize(["w1 " * 9] * len(clips))
    return pieces


def encode(pieces: dict[str, list[np.ndarray]], encoders: Encoders) -> None:
    batchers = [Batcher(encoders[name], lambda *_: None) for name in pieces]
    for batcher, each in zip(batchers, pieces.values(), strict=True):
        batcher.add(0, each)
        batcher.start_waiting()
    for batcher in batchers:
        batcher.drain()


def networks_alone(clips: Sequence[Path], encoders: Encoders, repeats: int = 1) -> float:
    """Clips a second through the encoders, already decoded and in memory."""
    return len(clips) / seconds(partial(encode, decoded(clips, encoders), encoders), repeats)


def figures(bench: Bench) -> Iterator[Figure]:
    encoders, is_gpu = bench.encoders, bench.hardware.is_gpu
    source, clips = bench.clips(1024 if is_gpu else 16)
    baseline = plain.extraction(clips[: 64 if is_gpu else 4], bench.hardware.device, fps=4)
    for each in encoders, bench.face_encoders:  # loads and warms them
        networks_alone(clips[: 256 if is_gpu else 1], each)
    alone, ours = networks_alone(clips[:256], encoders), whole_job(bench, source, encoders)
    yield Figure("Extraction", "a plain loop", baseline, ours)
    yield Figure("Extraction", "its networks alone", alone, ours)
    faces = whole_job(bench, source, bench.face_encoders)
    yield Figure("Extraction of faces", "--crop center", ours, faces)
    if is_gpu:
        slower = min(alone, plain.decoding(clips))
        yield Figure("Extraction", "the slower of networks and ffmpeg", slower, ours)
        yield Figure("Extraction of faces", "the slower of networks and ffmpeg", slower, faces)


def idle_figures(bench: Bench) -> Iterator[Figure]:
    source, clips = bench.clips(1024 if bench.hardware.is_gpu else 96)
    decoding = plain.decoding(clips)
    for work, encoders in ("Idle networks", bench.encoders), ("Idle, faces", bench.face_encoders):
        encoders, before = idle(encoders), os.times()
        yield Figure(work, "ffmpeg alone", decoding, whole_job(bench, source, encoders))
        user, system, *children, _ = np.subtract(os.times(), before) / len(clips)
        yield Figure(
            f"{work}: Python",
            "its ffmpeg, each on one core",
            1 / sum(children),
            1 / (user + system),
        )


def swin_figures(bench: Bench) -> Iterator[Figure]:
    _, clips = bench.clips(256 if bench.hardware.is_gpu else 4)
    frames = {"video": decoded(clips, bench.encoders)["video"]}
    baseline = plain.swin(len(frames["video"]) // len(clips), bench.hardware.device)
    ours = len(clips) / seconds(partial(encode, frames, bench.encoders), repeats=3)
    yield Figure("Swin-B alone", "timm's, a clip at a time", baseline, ours)


def length_figures(bench: Bench) -> Iterator[Figure]:
    """Generated clips are all as long, which hides the plan that cuDNN makes for each new shape."""
    count, rng = 256 if bench.hardware.is_gpu else 16, np.random.default_rng(0)
    equal, varied = [48_000] * count, np.linspace(16_000, 80_000, count, dtype=int)
    for name in bench.encoders.recipe.by_input["sound"]:
        rates = []
        for lengths in equal, equal, rng.permutation(varied):  # the first warms up
            pieces = {name: [rng.standard_normal(length, np.float32) for length in lengths]}
            rates.append(count / seconds(partial(encode, pieces, bench.encoders)))
        yield Figure(f"{name.capitalize()}, 1 to 5 s", "clips that all last 3 s", *rates[1:])


def paper_figures(bench: Bench) -> Iterator[Figure]:
    encoders = bench.paper_encoders
    source, clips = bench.clips(256 if bench.hardware.is_gpu else 3)
    baseline = plain.extraction(clips[: 32 if bench.hardware.is_gpu else 1], bench.hardware.device)
    warm_up = bench.folder / "warm.h5"
    extract(clips[0], warm_up, Options(preset=encoders.recipe, text="w1"), encoders)
    ours = whole_job(bench, source, encoders)
    yield Figure("Extraction, paper recipe", "a plain loop on every frame", baseline, ours)
