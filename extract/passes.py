"""The two passes through the networks: one over media, one over transcripts."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np

from mintood.extract.decode import SAMPLE_RATE, Frames, Picture, Request, Sound, decode, share_cores
from mintood.extract.encoders import Encoders
from mintood.extract.ffmpeg_process import ClipError
from mintood.extract.lanes import Lane
from mintood.extract.options import Options
from mintood.extract.pool import stream
from mintood.runtime.errors import MintoodError, some
from mintood.runtime.progress import progress
from mintood.store.index import Record
from mintood.store.recipe import MODEL_OPTIONS
from mintood.store.shards import FLUSH_SECONDS, Shards

log = logging.getLogger(__name__)

NOT_FINITE = "its {} features are not finite: if half precision overflowed, use --precision fp32"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_UNREADABLE_SHARE = 0.2


class Task(NamedTuple):
    """A span of a file, and which of `video`, `audio` and `speech` it still needs."""

    path: str
    record: Record
    parts: tuple[str, ...]


def glimpse(task: Task, options: Options) -> str | None:
    """Decode just the start of a clip, and return the reason if that already fails."""
    path, record, parts = task
    picture = Picture(8, 1.0, "neighbor", None) if "video" in parts else None
    request = Request(path, record.start, record.end, picture, sound=parts != ("video",))
    try:
        with closing(decode(request, options, Event())) as chunks:
            next(chunks, None)
    except ClipError as error:
        return str(error)
    return None


class MediaPass:
    """Decodes clips in a pool of ffmpeg processes while this thread runs the networks."""

    def __init__(
        self, tasks: Sequence[Task], encoders: Encoders, shards: Shards, options: Options
    ) -> None:
        self.tasks, self.encoders, self.shards, self.options = tasks, encoders, shards, options
        self.lanes = {
            part: Lane(getattr(encoders, part), partial(self._save, part))
            for part in sorted({part for task in tasks for part in task.parts})
        }
        if tasks:
            shards.provenance = encoders.provenance
        self.decoders, self.threads = share_cores(len(tasks))
        self.failures: dict[str, str] = {}

    def run(self) -> dict[str, str]:
        """Return the reasons for failure, by `Record.media`."""
        clips, drained = range(len(self.tasks)), time.monotonic()
        with (
            progress("Media", len(clips)) as advance,
            closing(stream(self._decode, clips, self.decoders, 4 * self.decoders)) as events,
        ):
            for event in events:
                if event:
                    advance(self._take(*event))
                # Without this, a rare kind of clip could wait unsaved for its batch to fill.
                if time.monotonic() - drained > FLUSH_SECONDS:
                    self._drain()
                    self.shards.flush()
                    drained = time.monotonic()
            self._drain()
        return self.failures

    def _decode(self, clip: int, cancelled: Event) -> Iterator[tuple[int, object]]:
        """Yield chunks of frames, then the whole sound's windows by part, or else the error."""
        path, record, parts = self.tasks[clip]
        request = Request(
            path,
            record.start,
            record.end,
            picture=self.encoders.video.picture if "video" in parts else None,
            sound=parts != ("video",),
            native_rate=self.encoders.recipe.audio.resampler == "librosa",
            threads=self.threads,
        )
        sounds = []
        try:
            for chunk in decode(request, self.options, cancelled):
                if isinstance(chunk, Frames):
                    yield clip, chunk
                else:
                    sounds.append(chunk)
            samples = _joined(sounds)
        except ClipError as error:
            yield clip, error
            return
        listening = [part for part in parts if part != "video" and len(samples)]
        yield clip, {part: getattr(self.encoders, part).windows(samples) for part in listening}

    def _take(self, clip: int, event: object) -> bool:
        """Return whether the clip has ended."""
        task = self.tasks[clip]
        if isinstance(event, Frames):
            self.lanes["video"].add(clip, event.pixels)
            return False
        for part in task.parts:
            if isinstance(event, dict):
                self.lanes[part].add(clip, event.get(part, ()))
                self.lanes[part].close(clip)
            else:
                self.lanes[part].discard(clip)
                self.failures[task.record.media] = str(event)
        return True

    def _drain(self) -> None:
        for lane in self.lanes.values():
            lane.start_the_rest()
        for lane in self.lanes.values():
            lane.drain()

    def _save(self, part: str, clip: int, values: np.ndarray) -> None:
        media = self.tasks[clip].record.media
        if np.isfinite(values).all():
            self.shards.add(part, self.encoders.recipe.key(part, media), values)
        else:
            self.failures[media] = NOT_FINITE.format(part)


def _joined(sounds: list[Sound]) -> np.ndarray:
    samples = np.concatenate([np.empty(0, np.float32), *(sound.samples for sound in sounds)])
    if not np.isfinite(samples).all():
        raise ClipError("its sound has samples that are not finite: export it again")
    if sounds and sounds[0].rate != SAMPLE_RATE:
        import librosa

        return librosa.resample(samples, orig_sr=sounds[0].rate, target_sr=SAMPLE_RATE)
    return samples


def check_readable(records: Sequence[Record], encoders: Encoders, part: str) -> None:
    """Refuse an encoder that cannot read a good share of these clips' transcripts."""
    unreadable = getattr(encoders, part).unreadable({each.transcript or "" for each in records})
    count = sum(record.transcript in unreadable for record in records)
    if count > MAX_UNREADABLE_SHARE * len(records):
        raise MintoodError(
            f"{getattr(encoders.recipe, part).model.name} cannot read {count:,} of "
            f"{len(records):,} transcripts, such as {min(unreadable)[:40]!r}: their letters are "
            f"unknown to it. {_needs_multilingual(part)}"
        )


def _needs_multilingual(part: str) -> str:
    return f"A multilingual encoder is needed, such as {MODEL_OPTIONS[part]} {MULTILINGUAL}."


def encode_text(
    records: Sequence[Record], encoders: Encoders, shards: Shards, part: str = "text"
) -> dict[str, str]:
    """Encode each record's transcript. Return the reasons for failure, by transcript.

    One that the encoder cannot read gets no steps, as if the clip had no words.
    """
    encoder, failures, cut = getattr(encoders, part), {}, []
    shards.provenance = encoders.provenance
    transcripts = [record.transcript or "" for record in records]
    unreadable = encoder.unreadable(transcripts)

    def save(row: int, states: np.ndarray) -> None:
        key, ids = encoders.recipe.key(part, transcripts[row]), tokens.pop(row)
        if not np.isfinite(states).all():
            failures[transcripts[row]] = NOT_FINITE.format(part)
            return
        if part == "text":
            shards.add("tokens", key, ids[:, None])
        shards.add(part, key, states)

    tokens: dict[int, np.ndarray] = {}
    lane, size = Lane(encoder, save), encoder.limit.most
    with progress(part.capitalize(), len(records), "transcripts") as advance:
        for start in range(0, len(records), size):
            for row, ids in enumerate(encoder.tokenize(transcripts[start : start + size]), start):
                tokens[row] = ids = ids[:0] if transcripts[row] in unreadable else ids
                if len(ids) == encoder.most_tokens:
                    cut.append(records[row].id)
                lane.add(row, [ids] if len(ids) else [])
                lane.close(row)
                advance(1)
        lane.drain()
    if cut:
        log.warning("Transcripts cut to %d tokens: %s.", encoder.most_tokens, some(cut))
    if unreadable:
        log.warning(
            "%s cannot read the script of %s, so those clips count as having no words. %s",
            getattr(encoders.recipe, part).model.name,
            some([record.id for record in records if record.transcript in unreadable]),
            _needs_multilingual(part),
        )
    return failures
