"""Which of a store's sources a listing is, and which of the store's clips are its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from math import inf
from pathlib import Path

from mintood.extract.sources import sentence_id
from mintood.runtime.errors import MintoodError, some
from mintood.runtime.labels import normalize_label, normalize_sentence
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
    if found := [each for each in known if _contains(source, each, store)]:
        return found
    listed = {record.id: record for record in records}
    for other in known:
        clips = [before[id] for id in other.ids]
        is_gone = not other.exists(store)
        same = [old for old in clips if _is_same_row(old, listed.get(old.id))]
        if _is_most(same, clips):
            if not (is_gone or _is_most(same, records)):
                continue  # a much larger source, which shares these rows
            is_certain = is_gone or not missing_clips(clips, records)
        elif _is_most(similar := _similar(clips, records), clips):
            is_inside = any(map(Path(str(source)).is_relative_to, other.locations(store)))
            is_certain = (is_gone or is_inside) and all(clip.content for clip in similar)
        else:
            continue
        if not (is_certain or prune):
            raise MintoodError(
                f"{source} lists most of the clips of {other}, but not all, or not under the same "
                "ids and labels. If it takes that source's place, pass --prune. If not, extract "
                "that one, or list all clips in one table."
            )
        found.append(other)
    return found


def _is_most(part: Sequence[Record], whole: Sequence[Record]) -> bool:
    """A phrase that fills every day's log counts once."""
    sizes = [len({x.id if x.content else x.transcript for x in clips}) for clips in (part, whole)]
    return 2 * sizes[0] > sizes[1]


def _is_same_row(old: Record, new: Record | None) -> bool:
    """Words alone are too little to go by: many people may read one script."""
    if new is None or not is_same_clip(old, new):
        return False
    return bool(old.content and new.content) or (_label(old) == _label(new) and _agree(old, new))


def _similar(clips: Sequence[Record], records: Sequence[Record]) -> list[Record]:
    """The `clips` that `records` may hold renamed, relabelled, cut anew or with media added."""
    missing = {clip.id for clip in missing_clips(clips, records)}
    by_id = {record.id: record for record in records}
    with_media = {(each.transcript, _label(each)): each for each in records if each.content}

    def is_similar(old: Record) -> bool:
        new = by_id.get(old.id) or with_media.get((old.transcript, _label(old)))
        return bool(old.content or (new and _agree(old, new)))

    return [old for old in clips if old.id not in missing and is_similar(old)]


def _agree(old: Record, new: Record) -> bool:
    """In the other columns that both have, such as the speaker's."""
    return all(new.columns.get(name, cell) == cell for name, cell in old.columns.items())


def _label(record: Record) -> str:
    return normalize_label(record.label or "")


def _contains(source: Source, other: Source, store: Path) -> bool:
    if not source.paths:  # sentences from Python
        return other.name == source.name
    here = Path(source.paths[-1])
    ours = source.table_paths(here)
    for location in other.locations(store):
        theirs = other.table_paths(location)
        if location == here or (theirs and theirs <= ours):
            return True
        are_folders = not (ours or theirs)
        if (ours and ours < theirs) or (are_folders and here.is_relative_to(location)):
            raise MintoodError(
                f"{source} is a part of {location}, which the store follows. Extract that instead."
            )
        if are_folders and location.is_relative_to(here):
            return True
    return False


def claim_ids(
    records: Sequence[Record], own: set[str], others: Sequence[Source], before: Mapping[str, Record]
) -> list[Record]:
    """The records, under ids that take nothing from `others`. `own` are the source's so far.

    A row that another source lists alike is one clip. Otherwise a sentence that is named by its
    words counts as a repeat, a row that the two have shared parts from the other's as `ID~2`, and
    any other id is refused.
    """
    owners = {id: other for other in others for id in other.ids}
    taken, claimed = {record.id for record in records}, []
    once_ours = own | {id.rpartition("~")[0] for id in own}
    clashes: dict[str, Source] = {}

    def is_free(id: str, record: Record) -> bool:
        return id not in owners or _is_alike(before[id], record)

    for record in records:
        if not is_free(record.id, record):
            name = sentence_id(record.transcript or "")
            is_sentence = not record.file and record.id.startswith(name)
            if is_sentence or record.id in once_ours:
                stem = f"{name}-" if is_sentence else f"{record.id}~"
                ids = (f"{stem}{number}" for number in count(2))
                id = next(id for id in ids if id not in taken and is_free(id, record))
                taken.add(id)
                record = record._replace(id=id)
            else:
                clashes[record.id] = owners[record.id]
        # A clip that is shared stays as it is, unless this source adds its media.
        is_shared = record.id in owners and (before[record.id].content or not record.content)
        claimed.append(before[record.id] if is_shared else record)
    if clashes:
        other = next(iter(clashes.values()))
        raise MintoodError(
            f"The store has {some([*clashes])} from another source, {other}, as other clips or "
            "with other labels, and is left as it is. Give these rows ids of their own in an id "
            "column, use another store, or first remove that source with `mintood-store drop`."
        )
    return claimed


def _is_alike(old: Record, new: Record) -> bool:
    are_transcribed = old.transcribed and new.transcribed
    has_same_words = are_transcribed or new.transcript in (None, old.transcript)
    cells = [(_label(each), each.split, each.columns) for each in (old, new)]
    return is_same_clip(old, new) and has_same_words and cells[0] == cells[1]
