"""One walk over a folder, sorting its files by kind. Names are strings: Paths cost too much."""

import math
import os
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from mintood.extract.sources.rows import AUDIO_SUFFIXES, VIDEO_SUFFIXES

MEDIA_SUFFIXES = AUDIO_SUFFIXES | VIDEO_SUFFIXES
SUBTITLE_SUFFIXES = (".srt", ".vtt", ".sbv")
CAPTION_SUFFIXES = (".txt", *SUBTITLE_SUFFIXES)
TABLE_SUFFIXES = frozenset({".csv", ".jsonl", ".ndjson", ".tsv", ".xlsm", ".xlsx"})
UNREAD_TABLE_SUFFIXES = frozenset({".numbers", ".ods", ".xls"})
ALL_TABLE_SUFFIXES = TABLE_SUFFIXES | UNREAD_TABLE_SUFFIXES | {".eaf", ".json", ".parquet"}
_SYSTEM_FOLDERS = {"$RECYCLE.BIN", "@eaDir", "System Volume Information", "__MACOSX", "lost+found"}


@dataclass(frozen=True)
class Tree:
    root: Path
    media: dict[str, str] = field(default_factory=dict)
    """Portable names under the root, in order, and their absolute paths."""
    tables: list[str] = field(default_factory=list)
    """Names under the root, in order."""
    captions: list[str] = field(default_factory=list)
    """Absolute paths of transcripts and subtitles."""
    others: dict[str, str] = field(default_factory=dict)
    """As `media`, for files of any other suffix."""
    unreadable: list[str] = field(default_factory=list)
    """Folders that could not be listed, each with the reason."""


def cut_suffix(name: str) -> tuple[str, str]:
    """A name without its suffix, and the suffix in lower case."""
    dot = name.rfind(".")
    return (name[:dot], name[dot:].lower()) if dot > name.rfind("/") else (name, "")


def portable(name: str) -> str:
    """A name that is valid UTF-8, and the same on file systems that decompose accents."""
    if name.isascii():
        return name
    raw = name.encode(errors="surrogateescape")
    return unicodedata.normalize("NFC", raw.decode(errors="backslashreplace"))


def walk(root: Path, depth: float = math.inf) -> Tree:
    """List an absolute folder, following links except those that lead back up.

    With a `depth`, no more than so many folders down.
    """
    tree = Tree(root)
    media: list[tuple[str, str]] = []
    real = root.resolve()
    pending = [(str(root), "", frozenset(map(_identity, real.parents)))]
    while pending:
        folder, prefix, above = pending.pop()
        try:
            identity = _identity(Path(folder))
            if identity in above:
                continue
            with os.scandir(folder) as scan:
                entries = [entry for entry in scan if not entry.name.startswith((".", "~$"))]
        except OSError as error:
            tree.unreadable.append(f"{portable(prefix) or '.'} ({error.strerror})")
            continue
        above |= {identity}
        for entry in entries:
            name = prefix + entry.name
            suffix = cut_suffix(entry.name)[1]
            # A link with a clip's name is a clip: following it would cost a call for each.
            if suffix in MEDIA_SUFFIXES and not entry.is_dir(follow_symlinks=False):
                media.append((portable(name), entry.path))
            elif _is_folder(entry):
                is_skipped = suffix == ".shards" or entry.name in _SYSTEM_FOLDERS
                if not is_skipped and prefix.count("/") < depth:
                    pending.append((entry.path, name + "/", above))
            elif suffix in CAPTION_SUFFIXES:
                tree.captions.append(entry.path)
            elif suffix in ALL_TABLE_SUFFIXES:
                tree.tables.append(name)
            else:
                tree.others[portable(name)] = entry.path
    for name, path in sorted(media):
        # Two names that differ only in Unicode form must stay two clips.
        tree.media[ascii(name)[1:-1] if name in tree.media else name] = path
    tree.tables.sort()
    tree.unreadable.sort()
    return tree


def _identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that points at itself.
        return False
