"""Importing the tables and pickled features that MIntOOD's authors publish."""

import logging
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.files import file_digest, real_path
from mintood.runtime.progress import progress
from mintood.runtime.tables import read_delimited
from mintood.runtime.weights import Weights
from mintood.store.embeddings import add_embeddings
from mintood.store.features import ordered_modalities
from mintood.store.index import Index, read_stamp
from mintood.store.pickles import load_arrays
from mintood.store.publish import build_index, locked, publish
from mintood.store.reader import Store
from mintood.store.recipe import IMPORTED, Recipe, key_of
from mintood.store.record import Record
from mintood.store.shards import Shards

log = logging.getLogger(__name__)

_PICKLES = {"video": "video_data/swin_feats.pkl", "audio": "audio_data/wavlm_feats.pkl"}
_OOD = "UNK"
_ACTS = {
    "g": "Greeting",
    "q": "Question",
    "ans": "Answer",
    "o": "Statement Opinion",
    "s": "Statement Non Opinion",
    "ap": "Apology",
    "c": "Command",
    "ag": "Agreement",
    "dag": "Disagreement",
    "a": "Acknowledge",
    "b": "Backchannel",
    "oth": _OOD,
}


@dataclass(frozen=True)
class _Corpus:
    name: str
    first_cell: str
    """A pattern that tells its rows from the other corpora's, whatever the folder is called."""
    id_columns: int
    published: tuple[int, int, int, int]
    """Rows of train, dev, test and OOD."""
    codes: Mapping[str, str]


_CORPORA = (
    _Corpus("MIntRec", r"[SV]\d+", 3, (1334, 445, 445, 450), {}),
    _Corpus("MELD-DA", r"\d+", 2, (6561, 937, 1875, 615), _ACTS),
    _Corpus("IEMOCAP-DA", r"Ses.+", 1, (6541, 935, 1870, 70), _ACTS),
)


@dataclass(frozen=True)
class _Clip:
    record: Record
    key: str
    """Its name in the pickles."""
    pickles: Mapping[str, Path]


def import_authors(folder: Path, out: Path, *, text_model: str | None = None) -> Store:
    """Convert one corpus's folder, with the `-OOD` folder beside it, running none of their code.

    The text is stored at layer 0 of `text_model`, by default bert-base-uncased as in the paper.
    """
    out, listed_ns = real_path(out), time.time_ns()
    base = read_stamp(out)
    old = Index.read(out) if base else None
    clips = _with_digests(_list_clips(folder.absolute()))
    records = [clip.record for clip in clips]
    recipe = _recipe({name for clip in clips for name in clip.pickles}, text_model, old)
    if old:
        _check_only_updates(out, old, recipe, records)
    with Shards(out) as shards:
        shards.provenance = f"imported from {folder.absolute().name!a}"
        for modality in _PICKLES:
            _convert(clips, modality, recipe, shards)
        add_embeddings(filter(None, (record.transcript for record in records)), recipe, shards)
    with locked(out):
        publish(out, build_index(shards, recipe, records), listed_ns, base)
    return Store(out)


def _list_clips(folder: Path) -> list[_Clip]:
    tables = next((f for f in (folder / "non_OOD", folder) if (f / "train.tsv").is_file()), None)
    pickles = _pickles_in(folder / "non_OOD") | _pickles_in(folder)
    if not tables or not pickles:
        raise MintoodError(
            f"{folder} lacks {' and '.join(_PICKLES.values()) if tables else 'train.tsv'}. Give the"
            " folder of one corpus, such as MIntRec, as its authors lay it out."
        )
    corpus = _corpus_of(tables / "train.tsv")
    clips: dict[str, _Clip] = {}
    for split in ("train", "dev", "test"):
        for record in _read_records(tables / f"{split}.tsv", corpus, split):
            _keep(clips, _Clip(record, record.id, pickles), tables / f"{split}.tsv")

    stem = folder.name.casefold().removesuffix("-da")
    names = f"{stem}-da-ood", f"{stem}-ood"
    ood = min((f for f in folder.parent.iterdir() if f.name.casefold() in names), default=None)
    if ood:
        own = _pickles_in(ood)
        for record in _read_records(ood / "test.tsv", corpus, None):
            key = record.id
            # With features of its own, the OOD set is free to number its clips anew.
            if own and key in clips and clips[key].pickles is pickles:
                record = record._replace(id=f"OOD_{key}")
            _keep(clips, _Clip(record, key, pickles | own), ood / "test.tsv")
    else:
        log.warning("There is no %s-OOD folder beside %s.", folder.name, folder)

    counts = Counter(_OOD if c.record.label == _OOD else c.record.split for c in clips.values())
    found = tuple(counts[name] for name in ("train", "dev", "test", _OOD))
    if found != corpus.published:
        log.warning(
            "Train, dev, test and OOD have %s rows; the paper's %s has %s.",
            found,
            corpus.name,
            corpus.published,
        )
    return list(clips.values())


def _pickles_in(folder: Path) -> dict[str, Path]:
    paths = {modality: folder / name for modality, name in _PICKLES.items()}
    return {modality: path for modality, path in paths.items() if path.is_file()}


def _corpus_of(path: Path) -> _Corpus:
    for _, cells in read_delimited(path).rows[:1]:
        for corpus in _CORPORA:
            if re.fullmatch(corpus.first_cell, cells[0]):
                return corpus
    raise MintoodError(
        f"{path} does not begin with a row of MIntRec, MELD-DA or IEMOCAP-DA. Other tables are for"
        " mintood-extract."
    )


def _read_records(path: Path, corpus: _Corpus, split: str | None) -> list[Record]:
    """Read by position, as the authors do. No split means an OOD table, whose labels are unread."""
    table, at = read_delimited(path), corpus.id_columns
    if len(table.header) < at + (2 if split else 1):
        raise MintoodError(
            f"{path} has {len(table.header)} columns, and {corpus.name}'s tables have {at} for the"
            " id, then the text and the label. Restore the authors' file."
        )
    if re.fullmatch(corpus.first_cell, table.header[0]):
        raise MintoodError(f"{path} begins with a clip. Add a header row.")
    records = []
    for line, cells in table.rows:
        label = corpus.codes.get(cells[at + 1], cells[at + 1]) if split else _OOD
        if corpus.codes and label not in corpus.codes.values():
            raise MintoodError(
                f"{path}, line {line}: {label!r} is not a label of {corpus.name}. Use one of"
                f" {', '.join(corpus.codes)}."
            )
        own = "test" if label == _OOD else split
        record = Record("_".join(cells[:at]), transcript=cells[at], label=label or None, split=own)
        records.append(record)
    return records


def _keep(clips: dict[str, _Clip], clip: _Clip, table: Path) -> None:
    first = clips.setdefault(clip.record.id, clip)
    # A row labelled `oth` may be in both a split's table and the OOD table.
    if first is not clip and (first != clip or clip.record.label != _OOD):
        raise MintoodError(f"{table} repeats the clip {clip.key}. Remove one of its rows.")


def _with_digests(clips: Sequence[_Clip]) -> list[_Clip]:
    """Set each record's `content`. Its pickles take the place of a media file."""
    digest = cache(file_digest)

    def content(clip: _Clip) -> str:
        files = [digest(clip.pickles[name]).hex() for name in sorted(clip.pickles)]
        return key_of(" ".join([*files, clip.key])).hex()

    return [replace(clip, record=clip.record._replace(content=content(clip))) for clip in clips]


def _recipe(media: set[str], text_model: str | None, old: Index | None) -> Recipe:
    recipe = Recipe.preset("paper")
    model = Weights(text_model) if text_model else (old.recipe if old else recipe).model("text")
    features = {name: {**recipe[name], "model": IMPORTED} for name in _PICKLES}
    features["text"] = {"model": model.pinned("--text-model"), "layer": 0}
    return Recipe(features, ordered_modalities(["text", *media]))


def _check_only_updates(out: Path, old: Index, recipe: Recipe, records: Sequence[Record]) -> None:
    if not (
        all(old.recipe.model(name) == IMPORTED for name in _PICKLES)
        and set(old.recipe.modalities) <= set(recipe.modalities)
        and set(old.table["id"]) <= {record.id for record in records}
    ):
        raise MintoodError(
            f"{out} holds clips or features that this import would drop. Name a new store."
        )


def _convert(clips: Sequence[_Clip], modality: str, recipe: Recipe, shards: Shards) -> None:
    width = None
    for path in dict.fromkeys(c.pickles[modality] for c in clips if modality in c.pickles):
        keys = {
            clip.key: recipe.key(modality, clip.record.media)
            for clip in clips
            if clip.pickles.get(modality) == path
        }
        features = load_arrays(path)
        missing = [name for name in keys if name not in features]
        if len(missing) == len(keys):
            raise MintoodError(
                f"{path} has none of the tables' clips, such as {missing[0]}; it has "
                f"{format_list(list(features), 3) or 'nothing'}. Use the pickle made for these "
                "tables."
            )
        if missing:
            log.warning("%s lacks %s, kept without %s.", path, format_list(missing), modality)
        with progress(f"Importing {modality}", len(keys)) as advance:
            for name, key in keys.items():
                steps = _as_steps(features.pop(name, []), f"{path}: {name}")
                if len(steps) and steps.shape[1] != (width := width or steps.shape[1]):
                    raise MintoodError(
                        f"{path}: {name} is {steps.shape[1]} wide, and the clips before it are"
                        f" {width}. All of a modality's features must come from one model."
                    )
                if not shards.has(modality, key):
                    shards.add(modality, key, steps)
                advance(1)


def _as_steps(value: Any, where: str) -> np.ndarray:
    """An array-like of (steps, width) or (steps, 1, width), as fp16 (steps, width)."""
    try:
        array = np.asarray(value, np.float32)
    except (TypeError, ValueError) as error:
        raise MintoodError(f"{where} is not an array. Save it as (steps, width).") from error
    if not array.size:
        return np.empty((0, 1), np.float16)
    if array.ndim < 2 or array.shape[1:-1] not in ((), (1,)):
        raise MintoodError(f"{where} has the shape {array.shape}. Save it as (steps, width).")
    if not np.abs(array).max() <= np.finfo(np.float16).max:
        raise MintoodError(
            f"{where} has values that are not finite or are past 65,504, which half precision"
            " cannot hold. Extract that clip again, or remove its row."
        )
    return np.ascontiguousarray(array.reshape(len(array), -1), np.float16)
