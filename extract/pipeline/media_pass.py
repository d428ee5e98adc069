"""The pass over media: a pool of ffmpeg processes decodes, while one thread runs the networks."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np

from mintood.extract.encoders import Encoders
from mintood.extract.media.decode import (
    SAMPLE_RATE,
    DecodeRequest,
    FrameFormat,
    Frames,
    Media,
    Samples,
    decode,
    divide_cores,
)
from mintood.extract.media.downmix import downmix, is_silent, power
from mintood.extract.media.ffmpeg_process import ClipError
from mintood.extract.media.speaker import decode_frames
from mintood.extract.options import Options
from mintood.extract.pipeline.batcher import NOT_FINITE, Batcher
from mintood.extract.pipeline.pool import stream
from mintood.runtime.progress import progress
from mintood.store.features import FEATURES
from mintood.store.memory import ArrayCache
from mintood.store.recipe import Recipe
from mintood.store.record import Record
from mintood.store.shards import FLUSH_SECONDS

SILENT = "silent"
"""The cache has an empty array of this name for each clip with no sound."""
GPU_BACKLOG = 1024
"""The chunks of frames and windows of sound, of up to 2 MB, that may wait for a GPU. Its batches
are large, and Whisper's hold up this thread until their last token.
"""


class PendingClip(NamedTuple):
    """A span of some media, and the features that it still needs."""

    media: Media
    record: Record
    features: tuple[str, ...]

    def needing(self, input: str) -> list[str]:
        return [name for name in self.features if FEATURES[name].input == input]


class _Decoded(NamedTuple):
    clip: int
    pieces: Mapping[str, Iterable[np.ndarray]]
    """By feature."""
    is_last: bool
    error: ClipError | None = None
    is_silent: bool = False
    lacks_face: bool = False


def sound_request(media: Media, record: Record, recipe: Recipe) -> DecodeRequest:
    """The request for a clip's sound alone, at 16 kHz."""
    span, all_tracks = (record.start, record.end), recipe.downmix == "voice"
    return DecodeRequest(media, *span, sound=True, channel=record.channel, all_tracks=all_tracks)


def probe_clip(clip: PendingClip, options: Options) -> str | None:
    """Decode just the start of a clip, and return the reason if that already fails."""
    thumbnail = FrameFormat(8, 1.0, "neighbor", None) if clip.needing("frames") else None
    span = clip.record.start, clip.record.end
    request = DecodeRequest(clip.media, *span, thumbnail, sound=bool(clip.needing("sound")))
    try:
        with closing(decode(request, options, Event())) as chunks:
            next(chunks, None)
    except ClipError as error:
        return str(error)
    return None


class MediaPass:
    """Loads the encoders that `clips` need. `run` leaves their features in `cache`."""

    def __init__(
        self, clips: Sequence[PendingClip], encoders: Encoders, cache: ArrayCache, options: Options
    ) -> None:
        self.clips, self.encoders, self.cache, self.options = clips, encoders, cache, options
        self.batchers = {
            name: Batcher(encoders[name], partial(self._save, name))
            for name in sorted({name for clip in clips for name in clip.features})
        }
        cache.provenance = encoders.provenance
        self.decoders, self.threads = divide_cores(len(clips))
        configs = encoders.recipe.features.values()
        self.uses_librosa = any(config.get("resampler") == "librosa" for config in configs)
        self.failures: dict[str, str] = {}

    def run(self) -> dict[str, str]:
        """Return the reasons for failure, by `Record.media`."""
        numbers = range(len(self.clips))
        ahead = GPU_BACKLOG if self.encoders.hardware.is_gpu else 4 * self.decoders
        drained = time.monotonic()
        with (
            progress("Media", len(numbers)) as advance,
            closing(stream(self._decode, numbers, self.decoders, ahead)) as results,
        ):
            for decoded in results:
                if decoded:
                    self._batch(decoded)
                    advance(decoded.is_last)
                # Without this, a rare kind of clip could wait unsaved for its batch to fill.
                if time.monotonic() - drained > FLUSH_SECONDS:
                    self._drain()
                    self.cache.flush()
                    drained = time.monotonic()
            self._drain()
        return self.failures

    def _decode(self, number: int, cancelled: Event) -> Iterator[_Decoded]:
        """Frames as they come, then the sound. Each frame format takes a run of ffmpeg."""
        clip = self.clips[number]
        by_format: dict[FrameFormat | None, list[str]] = defaultdict(list)
        for name in clip.needing("frames"):
            by_format[self.encoders[name].frame_format].append(name)
        request = sound_request(clip.media, clip.record, self.encoders.recipe)
        request = replace(request, native_rate=self.uses_librosa, threads=self.threads)
        sound, faces = [], []
        try:
            for run, frame_format in enumerate([*by_format] or [None]):
                wants_sound = not run and bool(clip.needing("sound"))
                request = replace(request, frame_format=frame_format, sound=wants_sound)
                for chunk in decode_frames(request, self.options, cancelled):
                    if isinstance(chunk, Frames):
                        faces.append(chunk.has_face)
                        frames = dict.fromkeys(by_format[frame_format], chunk.pixels)
                        yield _Decoded(number, frames, is_last=False)
                    else:
                        sound.append(chunk)
            samples = at_16_khz(sound, request.all_tracks)
        except ClipError as error:
            yield _Decoded(number, {}, is_last=True, error=error)
            return
        for name in clip.needing("sound") if len(samples) else []:
            for window in self.encoders[name].windows(samples):
                yield _Decoded(number, {name: [window]}, is_last=False)
        silent = bool(clip.needing("sound")) and is_silent(power(samples))
        lacks_face = bool(faces) and not any(faces)
        yield _Decoded(number, {}, is_last=True, is_silent=silent, lacks_face=lacks_face)

    def _batch(self, decoded: _Decoded) -> None:
        clip, recipe = self.clips[decoded.clip], self.encoders.recipe
        if decoded.is_silent:
            self.cache.add(SILENT, clip.record.sound_key(recipe), np.empty((0, 1)))
        for name in clip.features:
            self.batchers[name].add(decoded.clip, decoded.pieces.get(name, ()))
            if decoded.error:
                self.batchers[name].discard(decoded.clip)
                self.failures[clip.record.media] = str(decoded.error)
            elif decoded.is_last:
                if arrays := recipe.face_arrays(name):
                    mark = np.ones((int(decoded.lacks_face), 1), np.uint8)
                    self.cache.add(arrays.no_face, clip.record.feature_key(recipe, name), mark)
                self.batchers[name].close(decoded.clip)

    def _drain(self) -> None:
        for batcher in self.batchers.values():
            batcher.start_waiting()
        for batcher in self.batchers.values():
            batcher.drain()

    def _save(self, name: str, number: int, values: np.ndarray) -> None:
        record, recipe = self.clips[number].record, self.encoders.recipe
        if not np.isfinite(values).all():
            self.failures[record.media] = NOT_FINITE.format(name)
            return
        key = record.feature_key(recipe, name)
        if arrays := recipe.face_arrays(name):
            halves = np.empty((0, 1))
            if len(values) and (width := self.encoders[name].halves_width):
                halves = values[:, -width:].mean(0, np.float32, keepdims=True).astype(np.float16)
                values = values[:, :-width]
            self.cache.add(arrays.halves, key, halves)
        self.cache.add(name, key, values)


def at_16_khz(chunks: list[Samples], find_voice: bool) -> np.ndarray:
    if not all(np.isfinite(chunk.stereo).all() for chunk in chunks):
        raise ClipError("its sound has samples that are not finite: export it again")
    samples = downmix(chunks, find_voice)
    if chunks and chunks[0].rate != SAMPLE_RATE:
        import librosa

        return librosa.resample(samples, orig_sr=chunks[0].rate, target_sr=SAMPLE_RATE)
    return samples
