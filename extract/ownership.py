"""Which of a store's sources a listing is, and which of the store's clips are its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf
from pathlib import Path

from mintood.extract.sources import sentence_id
from mintood.runtime.errors import MintoodError, some
from mintood.runtime.labels import normalize_sentence
from mintood.store.index import Record
from mintood.store.sources import Source


def is_same_clip(old: Record, new: Record) -> bool:
    """By their media if both have some, and else by their words."""
    if old.content and new.content:
        return old.media == new.media
    if not (old.transcript and new.transcript):
        return False
    words = old.transcript, new.transcript
    return words[0] == words[1] or normalize_sentence(words[0]) == normalize_sentence(words[1])


def missing_clips(clips: Sequence[Record], records: Sequence[Record]) -> list[Record]:
    """The `clips` that `records` do not hold, even under another id or cut anew."""
    by_id = {record.id: record for record in records}
    clips = [old for old in clips if not (old.id in by_id and is_same_clip(old, by_id[old.id]))]
    if not clips:
        return []
    spans = defaultdict(list)
    for record in records:
        spans[record.content].append((record.start or 0, record.end or inf))
    sentences = {normalize_sentence(record.transcript or "") for record in records}

    def is_held(old: Record) -> bool:
        if old.content is None:
            return normalize_sentence(old.transcript or "") in sentences
        return any(
            start < (old.end or inf) and (old.start or 0) < end for start, end in spans[old.content]
        )

    return [old for old in clips if not is_held(old)]


def earlier_versions(
    source: Source,
    records: Sequence[Record],
    known: Sequence[Source],
    before: Mapping[str, Record],
    store: Path,
    prune: bool,
) -> list[Source]:
    """The `known` sources that this listing replaces: itself, and any that it contains.

    A source at a new place is told by its clips. `before` has the store's, by id.
    """
    unplaced = [each for each in known if not each.paths and (prune or each.name == source.name)]
    if found := [each for each in known if _contains(source, each, store)]:
        return found + unplaced
    for other in known:
        missing = missing_clips([before[id] for id in other.ids], records)
        shared = len(other.ids) - len(missing)
        if 2 * shared <= len(other.ids):
            continue
        if any(map(Path.exists, other.locations(store))):  # a copy, unless it is much the larger
            if 2 * shared <= len(records):
                continue
            if missing and not prune:
                raise MintoodError(
                    f"{source} lists most of the clips of {other}, but not "
                    f"{some([clip.id for clip in missing])}. If it takes that source's place, "
                    "pass --prune. If not, extract that one, or list all clips in one table."
                )
        found.append(other)
    return found + unplaced


def _contains(source: Source, other: Source, store: Path) -> bool:
    if not source.paths:
        return False
    here = Path(source.paths[-1])
    ours = source.table_paths(here)
    for location in other.locations(store):
        theirs = other.table_paths(location)
        if location == here or (theirs and theirs <= ours):
            return True
        if ours and ours < theirs:
            raise MintoodError(
                f"{source} is a part of {location}, which the store follows. Extract that instead."
            )
        if not ours and not theirs and location.is_relative_to(here):
            return True
    return False


def claim_ids(
    records: Sequence[Record], own: set[str], others: Sequence[Source], before: Mapping[str, Record]
) -> list[Record]:
    """The records, under ids that take nothing from `others`. `own` are the source's so far.

    A row that another source lists alike is one clip. Otherwise a sentence that is named by its
    words counts as a repeat, and any other id is refused.
    """
    owners = {id: other for other in others for id in other.ids}
    taken, claimed = {record.id for record in records}, []
    clashes: dict[str, Source] = {}

    def clashes_as(id: str, record: Record) -> bool:
        if id not in owners:
            return False
        old = before[id]
        is_alike = (old.label, old.split, old.columns) == (
            record.label,
            record.split,
            record.columns,
        )
        return not (is_alike and is_same_clip(old, record))

    for record in records:
        if clashes_as(record.id, record):
            name, repeat = sentence_id(record.transcript or ""), 2
            if not record.file and record.id.startswith(name):
                while (id := f"{name}-{repeat}") in taken or clashes_as(id, record):
                    repeat += 1
                taken.add(id)
                record = record._replace(id=id)
            elif record.id not in own:
                clashes[record.id] = owners[record.id]
        claimed.append(record)
    if clashes:
        other = next(iter(clashes.values()))
        raise MintoodError(
            f"The store has {some([*clashes])} from another source, {other}, as other clips or "
            "with other labels, and is left as it is. Give these rows ids of their own in an id "
            "column, use another store, or first remove that source with `mintood-store drop`."
        )
    return claimed
