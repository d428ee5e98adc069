"""Cross-validation's folds. They keep together what made splits do, and ignore given ones."""

import logging
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mintood.runtime.components import components
from mintood.runtime.errors import MintoodError
from mintood.train.data.draw import complete_splits
from mintood.train.data.groups import GroupKeys, Keys
from mintood.train.data.splits import LEFT_OUT, MIN_COVERAGE, MIN_SPEAKERS

log = logging.getLogger(__name__)

NO_FOLD = -1


@dataclass(frozen=True)
class Folds:
    """Its sequences have an entry for each of `rows`, the labelled clips."""

    keys: GroupKeys
    rows: np.ndarray
    numbers: np.ndarray
    groupings: list[Keys]
    """The keys that no fold divides. Any speaker's come first."""
    by_speaker: bool
    copies: Keys | None
    """Sentences that are in several folds, and that each fold's training goes without."""

    @classmethod
    def make(cls, keys: GroupKeys, unknown: np.ndarray, count: int, group_by: str | None) -> Self:
        """`unknown` marks the labelled unknowns, which are divided as a class is."""
        rows = np.flatnonzero(np.array([*map(bool, keys.labels)]) | unknown)
        names = _of(keys.data.column("id"), rows)
        tried = []
        for groupings, by_speaker, copies in _attempts(keys, rows, unknown, group_by):
            numbers = _assign(components(groupings), _of(keys.labels, rows), names, count)
            tried.append(folds := cls(keys, rows, numbers, groupings, by_speaker, copies))
            if folds._is_usable(count):
                break
        else:
            filled = [x for x in tried if len(set(x.numbers)) == count and not x.copies]
            if not filled:
                raise MintoodError(
                    f"{keys.data.name} has {len(set(folds.numbers))} separate "
                    f"{f'groups in {group_by}' if group_by else 'recordings or dialogues'}, which "
                    f"are too few for {count} folds. Lower --folds."
                )
            folds = filled[-1]
        log.info("Made %d folds%s.", count, f", by {group_by or 'speaker'}" * folds.by_speaker)
        return folds

    def splits(self, number: int | None, unknown: np.ndarray, learn_unknown: bool) -> np.ndarray:
        """Every clip's split when one fold is the test, or with None when nothing is."""
        own = np.where(self.numbers == number, "test", "train").astype("U5")
        if number is not None:
            own[self._copies_of(number)] = LEFT_OUT
        if not learn_unknown:
            own[unknown[self.rows] & (own == "train")] = LEFT_OUT
        rest = np.flatnonzero(own == "train")
        labels, names = _of(self.keys.labels, self.rows[rest]), self.keys.hash_keys
        groupings, names = (
            [_of(x, rest) for x in self.groupings],
            [_of(x, self.rows[rest]) for x in names],
        )
        # Dev may share speakers with train, if too few are left to spare one.
        for kept in (groupings, groupings[self.by_speaker :], groupings[self.by_speaker :][:3]):
            drawn = np.array(complete_splits([None] * len(rest), labels, kept, names, ("dev",)))
            if any(label for label, split in zip(labels, drawn, strict=True) if split == "dev"):
                break
        own[rest] = drawn
        splits = np.full(len(unknown), LEFT_OUT, "U5")
        splits[self.rows] = own
        return splits

    def _copies_of(self, number: int) -> np.ndarray:
        """The clips of other folds that have one of this fold's sentences."""
        inside = self.numbers == number
        if not self.copies:
            return np.zeros(len(inside), bool)
        tested = {self.copies[at] for at in np.flatnonzero(inside).tolist()} - {None}
        return ~inside & [sentence in tested for sentence in self.copies]

    def _is_usable(self, count: int) -> bool:
        """Whether the folds are of like size, and their classes are mostly taught by the others."""
        sizes = np.bincount(self.numbers, minlength=count)
        if sizes.min() < sizes.mean() / 4 or sizes.max() > min(
            2.5 * sizes.mean(), 0.85 * sizes.sum()
        ):
            return False
        labels = np.unique(
            [label or "" for label in _of(self.keys.labels, self.rows)], False, True
        )[1]
        taught = 0
        for number in range(count):
            rest = (self.numbers != number) & ~self._copies_of(number)
            if 2 * rest.sum() < len(rest) - sizes[number]:
                return False
            taught += np.isin(labels[self.numbers == number], labels[rest]).sum()
        return taught >= MIN_COVERAGE * len(labels)


def _of(column: Keys, rows: np.ndarray) -> list[str | None]:
    return [column[row] for row in rows.tolist()]


def _attempts(
    keys: GroupKeys, rows: np.ndarray, unknown: np.ndarray, group_by: str | None
) -> Iterator[tuple[list[Keys], bool, Keys | None]]:
    """`groupings`, `by_speaker` and `copies`, from the most that could be kept whole."""
    recordings: list[Keys] = [_of(column, rows) for column in keys.recordings]
    sentences = [
        (keys.sentences if unknown[row] else keys.sentences_to_keep_whole)[row]
        for row in rows.tolist()
    ]
    groups = _of(keys.groups(group_by), rows)
    has_speakers = bool(group_by) or len(set(groups) - {None}) >= MIN_SPEAKERS
    for by_speaker in [True] * has_speakers + [False] * (not group_by):
        whole = [groups, *recordings] if by_speaker else recordings
        yield [*whole, sentences], by_speaker, None
        yield whole, by_speaker, sentences  # a phrase that everyone says can join all into one
    yield whole, by_speaker, None


def _assign(
    groups: list[list[int]], labels: Keys, names: Sequence[str | None], count: int
) -> np.ndarray:
    """Each group, from the largest, goes to the fold that has the least of its classes."""
    totals, sizes = Counter(labels), [0] * count
    held: dict[str | None, list[int]] = defaultdict(lambda: [0] * count)
    numbers = np.empty(len(labels), int)

    def order(rows: list[int]) -> tuple[int, int]:
        return -len(rows), min(zlib.crc32(ascii(names[row]).encode()) for row in rows)

    for rows in sorted(groups, key=order):
        classes = Counter(labels[row] for row in rows).items()
        crowding = [sum(n * held[x][fold] / totals[x] for x, n in classes) for fold in range(count)]
        numbers[rows] = fold = min(range(count), key=lambda at: (crowding[at], sizes[at]))
        sizes[fold] += len(rows)
        for label, clips in classes:
            held[label][fold] += clips
    return numbers
