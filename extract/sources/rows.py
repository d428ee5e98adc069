"""What a source holds, as far as can be told without opening any media file."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

AUDIO_SUFFIXES = frozenset(
    {".aac", ".ac3", ".aif", ".aiff", ".amr", ".au", ".caf", ".flac", ".m4a", ".mka", ".mp3"}
    | {".oga", ".ogg", ".opus", ".sph", ".wav", ".wma", ".3ga", ".aifc", ".ape", ".awb", ".m4b"}
    | {".mp2", ".spx", ".w64", ".weba", ".wv", ".alaw", ".g722", ".gsm", ".sln16", ".ulaw"}
)
VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".3g2", ".f4v", ".vob"}
)
"""Files with other suffixes are media if ffmpeg says so."""


@dataclass(slots=True)  # not frozen, which would triple the time to make one
class Row:
    """One clip as the source describes it."""

    id: str
    file: str | None = None
    """The media's name, with forward slashes, relative to the source or the media root."""
    path: str | None = None
    """The media's absolute path. None beside a `file` means that it was not found."""
    start: float | None = None
    end: float | None = None
    """Seconds into the file. None is its beginning or its end."""
    transcript: str | None = None
    """None asks for transcription; an empty string stays empty."""
    label: str | None = None
    split: str | None = None
    """train, dev, test or None."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The table's other columns."""
    channel: int | None = None
    """The only channel to hear, from 0."""


@dataclass(frozen=True)
class Listing:
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    """How the source was understood, a line each."""
    unlisted: list[str] = field(default_factory=list)
    """Media files that no row names."""
    tables: list[Path] = field(default_factory=list)
    """The tables that were read."""
    unused_times: list[str] = field(default_factory=list)
    """The columns that look like times in a recording, and cut no clip."""


def sentence_id(text: str) -> str:
    """Names a row that has neither an id nor a file."""
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def recording_id(id: str) -> str:
    """The name that `span_id` was given."""
    return id.partition("#t=")[0].partition("#channel=")[0]


def span_id(name: str, start: float | None, end: float | None, channel: int | None = None) -> str:
    """`name#t=START,END&channel=N`, to the millisecond; a whole file keeps its name."""
    if start is None and end is None:
        return name if channel is None else f"{name}#channel={channel}"
    times = [start or 0.0] if end is None else [start or 0.0, end]
    span = f"{name}#t=" + ",".join(f"{time:.3f}".rstrip("0").rstrip(".") for time in times)
    return span if channel is None else f"{span}&channel={channel}"
