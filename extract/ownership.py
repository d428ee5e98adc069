"""Which of a store's sources a listing is, and which of the store's clips are its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

from mintood.extract.sources.headings import is_predictions
from mintood.extract.sources.rows import sentence_id
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.labels import normalize_label, normalize_sentence
from mintood.store.record import Record, overlaps, span_of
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
        spans[record.content].append(span_of(record.start, record.end))
    sentences = {normalize_sentence(record.transcript or "") for record in records}

    def is_listed(old: Record) -> bool:
        if old.content is None:
            return normalize_sentence(old.transcript or "") in sentences
        return any(overlaps(span, span_of(old.start, old.end)) for span in spans[old.content])

    return [old for old in clips if not is_listed(old)]


def earlier_versions(
    source: Source,
    records: Sequence[Record],
    known: Sequence[Source],
    before: Mapping[str, Record],
    store: Path,
    prune: bool,
) -> list[Source]:
    """The `known` sources that this listing replaces: itself, and any that it contains.

    A source at a new path is recognised by its clips. `before` has the store's clips by id, and
    `store` is its index. With `prune`, a doubtful match is accepted instead of refused.
    """
    if found := [other for other in known if _contains(source, other, store)]:
        return found
    listed = {record.id: record for record in records}
    for other in known:
        clips = [before[id] for id in other.ids]
        is_gone = not other.exists(store)
        if not is_gone and _are_picks(clips) != _are_picks(records):
            continue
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


def _are_picks(clips: Sequence[Record]) -> bool:
    """Whether they came from `--to-label`, whose table stands beside its pool."""
    return bool(clips) and is_predictions(clips[0].columns)


def _is_most(some: Sequence[Record], whole: Sequence[Record]) -> bool:
    """Whether `some` are over half of `whole`. A repeated sentence counts once."""
    sizes = [len({x.id if x.content else x.transcript for x in clips}) for clips in (some, whole)]
    return 2 * sizes[0] > sizes[1]


def _is_same_row(old: Record, new: Record | None) -> bool:
    """Without media, label and columns must match too: many people may read one script."""
    if new is None or not is_same_clip(old, new):
        return False
    if old.content and new.content:
        return True
    return _label(old) == _label(new) and _columns_agree(old, new)


def _similar(clips: Sequence[Record], records: Sequence[Record]) -> list[Record]:
    """The `clips` that `records` may hold renamed, relabelled, cut anew or with media added."""
    missing = {clip.id for clip in missing_clips(clips, records)}
    by_id = {record.id: record for record in records}
    with_media = {(clip.transcript, _label(clip)): clip for clip in records if clip.content}

    def is_similar(old: Record) -> bool:
        new = by_id.get(old.id) or with_media.get((old.transcript, _label(old)))
        return bool(old.content or (new and _columns_agree(old, new)))

    return [old for old in clips if old.id not in missing and is_similar(old)]


def _columns_agree(old: Record, new: Record) -> bool:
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
    """The records, with ids that clash with none of `others`. `own` are the source's ids so far.

    A row that another source lists identically is the same clip. Of the other clashes, a sentence
    with no id becomes `ID-2`, a row that used to be identical or that only one of them labels
    becomes `ID~2`, and the rest are refused.
    """
    owners = {id: other for other in others for id in other.ids}
    if not owners:
        return list(records)
    taken = {record.id for record in records}
    claimed = []
    former_ids = own | {id.rpartition("~")[0] for id in own}
    clashes: dict[str, Source] = {}

    def is_free(id: str, record: Record) -> bool:
        return id not in owners or _is_identical(before[id], record)

    for record in records:
        if not is_free(record.id, record):
            name = sentence_id(record.transcript or "")
            is_sentence = not record.file and record.id.startswith(name)
            held = before[record.id]
            is_labelling = bool(held.label) != bool(record.label) and is_same_clip(held, record)
            if is_sentence or is_labelling or record.id in former_ids:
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
            f"The store has {format_list([*clashes])} from another source, {other}, as other clips "
            "or with other labels, and is left as it is. Give these rows ids of their own in an id "
            "column, use another store, or first remove that source with `mintood-store drop`."
        )
    return claimed


def _is_identical(old: Record, new: Record) -> bool:
    are_transcribed = old.transcribed and new.transcribed
    has_same_words = are_transcribed or new.transcript in (None, old.transcript)
    cells = [(_label(clip), clip.split, clip.columns) for clip in (old, new)]
    return is_same_clip(old, new) and has_same_words and cells[0] == cells[1]
