"""From ELAN's tiers to rows: which hold the words and the labels, and which spans go together."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mintood.extract.sources.formats.elan import Annotation, Document, read_documents
from mintood.extract.sources.headings import REMARKS, are_words, heading_key, role_of
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.tables import Table, spell

OVERLAPPING = 8
"""How many earlier spans are tried for one that holds an annotation."""


def read_tiers(paths: Sequence[Path], chosen: Mapping[str, str]) -> list[Table]:
    """A table for each file, with a row for each span. Which tiers hold words and which labels is
    settled over all of them, unless `--column` has `chosen`.
    """
    files = {path: read_documents(path) for path in paths}
    roles, notes = _choose_tiers([one for own in files.values() for one in own], chosen)
    headings = {
        role: chosen.get(role) or role for role in ("label", "text") if role in roles.values()
    }
    return [
        Table(
            path,
            ["file", "start", "end", "speaker", *headings.values()],
            [*enumerate((row for one in own for row in _rows(one, roles, [*headings])), 1)],
            notes + own[0].notes,
        )
        for path, own in files.items()
    ]


def _choose_tiers(
    documents: Sequence[Document], chosen: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """The role of each tier that has one: by `chosen`, by its name, or by what it holds."""
    values = defaultdict(list)
    for annotation in (one for document in documents for one in document.annotations):
        values[annotation.tier].append(annotation.value)
    roles: dict[str, str] = {}
    for role in ("label", "text"):
        if name := chosen.get(role):
            if not (found := [t for t in values if heading_key(t) == heading_key(name)]):
                raise MintoodError(
                    f"{documents[0].path} has no tier {name} for --column {role}={name}. Choose "
                    f"among {format_list([*values], 20)}."
                )
            roles |= dict.fromkeys(found, role)
    free = [t for t in values if t not in roles and any(values[t]) and not REMARKS.search(t)]
    unnamed = [tier for tier in free if role_of(tier) not in ("label", "text")]
    spoken = [tier for tier in unnamed if are_words(values[tier])]
    # A speaker who only ever says "yes" has spans of their own, where a label's hold words.
    spoken += [
        t for t in unnamed if t not in spoken and spoken and not _holds(documents, t, spoken)
    ]
    guessed = {"text": spoken, "label": [tier for tier in unnamed if tier not in spoken]}
    for role in sorted({"label", "text"} - chosen.keys()):
        found = [tier for tier in free if role_of(tier) == role] or guessed[role]
        if len(found) > 1 and any(_are_rivals(document, found, role) for document in documents):
            raise MintoodError(
                f"{documents[0].path}: the tiers {format_list(found)} could each hold the {role}. "
                f"Choose one with --column {role}=TIER."
            )
        roles |= dict.fromkeys(found, role)
    used = ", ".join(f"{tier} as the {role}" for tier, role in sorted(roles.items())[:9])
    unused = [tier for tier in values if tier not in roles]
    notes = [
        f"ELAN's tiers: {used or 'spans alone'}; --column label=TIER or text=TIER chooses others"
    ]
    if roles and unused:
        notes.append(f"tiers not read: {format_list(unused)}")
    return roles or dict.fromkeys(values, "span"), notes


def _are_rivals(document: Document, tiers: list[str], role: str) -> bool:
    """Speakers' own tiers are not."""
    own = [one for one in document.annotations if one.tier in tiers]
    if role == "label":
        return len({(one.participant, one.tier) for one in own}) > len(
            {one.participant for one in own}
        )
    return len({(one.participant, one.start, one.end) for one in own}) < 0.8 * len(own)


def _holds(documents: Sequence[Document], tier: str, spoken: list[str]) -> bool:
    """Whether half of a tier's spans or more have the middle of some words in them."""
    held = []
    for document in documents:
        middles = sorted((x.start + x.end) / 2 for x in document.annotations if x.tier in spoken)
        own = (one for one in document.annotations if one.tier == tier)
        held += [bisect_right(middles, x.start) < bisect_right(middles, x.end) for x in own]
    return 2 * sum(held) >= len(held)


def _rows(document: Document, roles: Mapping[str, str], filled: list[str]) -> Iterator[list[str]]:
    """A label's span takes the words whose middle lies in it. Other words are rows of their own."""
    annotations = sorted(document.annotations, key=lambda one: (one.start, one.end))
    labelled, spoken, bare = (
        [one for one in annotations if roles.get(one.tier) == role]
        for role in ("label", "text", "span")
    )
    if participants := {one.participant for one in spoken}:  # a label tier's may be its coder
        labelled = [
            x if x.participant in participants else x._replace(participant="") for x in labelled
        ]
    starts, parts = [one.start for one in labelled], defaultdict(list)
    spans: list[tuple[Annotation, str, list[Annotation]]] = []
    for one in spoken:
        middle = (one.start + one.end) / 2
        last = bisect_right(starts, middle)
        holders = [
            at
            for at in range(max(last - OVERLAPPING, 0), last)
            if middle < labelled[at].end and labelled[at].participant in ("", one.participant)
        ] or [
            at
            for at in range(max(last - 1, 0), last)
            if middle < labelled[at].end and not one.participant
        ]
        if holders:
            parts[holders[-1]].append(one)
        else:
            spans.append((one, "", [one]))
    spans += [(one, one.value, parts[at]) for at, one in enumerate(labelled)]
    spans += [(one, "", []) for one in bare]
    names_speakers = len({one.tier for one in spoken}) > 1
    for span, label, words in sorted(spans, key=lambda x: (x[0].start, x[0].end)):
        speakers = {one.participant or (one.tier if names_speakers else "") for one in words}
        speaker = span.participant or (speakers.pop() if len(speakers) == 1 else "")
        cells = {"label": label, "text": " ".join(one.value for one in words if one.value)}
        yield [
            document.media,
            spell(span.start),
            spell(span.end),
            speaker,
            *map(cells.__getitem__, filled),
        ]
