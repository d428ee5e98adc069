"""Each clip's split: the given one, or one made so that nothing held out is known from training."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mintood.runtime.errors import MintoodError, format_list
from mintood.train.data.draw import complete_splits, inherit_splits
from mintood.train.data.groups import GroupKeys, Keys

log = logging.getLogger(__name__)

MIN_SPEAKERS = 5
MIN_HELD_OUT = 0.05
"""The least share of the clips in each split that is made."""
MIN_COVERAGE = 0.75
"""Each made split must have the classes of this share of the clips."""
LEFT_OUT = ""


class _Attempt(NamedTuple):
    splits: list[str]
    kept_whole: list[str]


def assign_splits(
    keys: GroupKeys, unknown: np.ndarray, group_by: str | None, learn_unknown: bool
) -> np.ndarray:
    """`train`, `dev`, `test` or `LEFT_OUT` for each of the store's clips.

    `unknown` marks those of no class, which move no other clip. Without `learn_unknown` they are
    only tested.
    """
    rows = [row for row, label in enumerate(keys.labels) if label]
    groups, given = keys.groups(group_by), keys.data.column("split")
    if group_by:
        _refuse_divided_groups(keys, groups, rows, group_by)
    splits = np.full(len(given), LEFT_OUT, "U5")
    named = {given[row] for row in rows}
    if None not in named and {"dev", "test"} <= named:
        splits[rows] = [given[row] for row in rows]
    elif rows:
        splits[rows] = _SplitMaker(keys, groups, rows).make(group_by)

    splits[unknown] = "test"
    if unknown.any():
        if learn_unknown:
            made = [name for name in ("dev", "test") if name not in named]
            splits[unknown] = _unknown_splits(keys, groups, splits, unknown, made)
        # Where the user gave the test, every row that they put in it stays.
        is_fixed = (np.array(given) == "test") & ("test" in named and not group_by)
        seen = _is_seen([*keys.recordings, groups], splits, unknown) & unknown & ~is_fixed
        seen &= splits == "test"
        splits[seen] = LEFT_OUT
        if seen.any():
            log.info(
                "Left out %s unknown clips of the recordings or speakers in train and dev: the "
                "known test clips are of others.",
                f"{seen.sum():,}",
            )
    return splits


def _unknown_splits(
    keys: GroupKeys, groups: Keys, splits: np.ndarray, unknown: np.ndarray, made: list[str]
) -> list[str]:
    """An unknown clip keeps its given split, or joins the known clips of its recording or speaker,
    or is drawn as a class is. `made` are the splits that no known clip was given.
    """
    rows, known = np.flatnonzero(unknown).tolist(), np.flatnonzero(~unknown & (splits != LEFT_OUT))
    given = keys.data.column("split")
    has_given_test = "test" not in made or any(given[row] == "test" for row in rows)
    settled = {
        row: given[row] for row in rows if given[row] and (has_given_test or given[row] == "dev")
    }
    apart = []
    for column in (*keys.recordings, groups):
        if is_apart(column, known[splits[known] == "train"], known[splits[known] == "test"]):
            apart.append(column)
            split_of = {column[row]: splits[row] for row in known.tolist() if column[row]}
            settled = {r: split_of[column[r]] for r in rows if column[r] in split_of} | settled
    if "test" not in made and "train" not in given:  # the rest is meant for training
        return [settled.get(row, "train") for row in rows]
    if free := [row for row in rows if row not in settled]:
        groupings, names = (
            [[column[row] for row in free] for column in columns]
            for columns in ([*apart, keys.sentences], keys.hash_keys)
        )
        drawn = complete_splits([None] * len(free), [0] * len(free), groupings, names)
        settled |= dict(zip(free, drawn, strict=True))
    return [settled[row] for row in rows]


def is_apart(keys: Keys, first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two sets of rows have no key in common."""
    return not ({keys[row] for row in first.tolist()} - {None}) & {keys[r] for r in second.tolist()}


def _refuse_divided_groups(keys: GroupKeys, groups: Keys, rows: list[int], column: str) -> None:
    given, splits_of = keys.data.column("split"), defaultdict(set)
    for row in rows:
        if groups[row] and given[row]:
            splits_of[groups[row]].add(given[row])
    if divided := [group for group, splits in splits_of.items() if len(splits) > 1]:
        raise MintoodError(
            f"The given splits of {keys.data.name} divide {len(divided):,} of the "
            f"{len(splits_of):,} groups in {column} ({format_list(divided)}). To have splits made "
            "by group, extract again with --column split=; to keep the given ones, leave out "
            "--group-by."
        )


def _is_seen(groupings: Sequence[Keys], splits: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Whether a clip is grouped with train or dev, by a key that known test clips never share."""
    seen = np.zeros(len(splits), bool)
    for keys in groupings:
        train, dev, test = (
            {keys[row] for row in np.flatnonzero((splits == name) & ~unknown).tolist()} - {None}
            for name in ("train", "dev", "test")
        )
        if not train & test:
            fitted = train | (dev - test)
            seen |= [key in fitted for key in keys]
    return seen


class _SplitMaker:
    """Makes the missing splits of some rows, keeping as much whole as the clips allow."""

    def __init__(self, keys: GroupKeys, groups: Keys, rows: list[int]) -> None:
        def of_rows(column: Keys) -> list[str | None]:
            return [column[row] for row in rows]

        self.given, self.labels = of_rows(keys.data.column("split")), of_rows(keys.labels)
        self.groups, self.sentences = of_rows(groups), of_rows(keys.sentences_to_keep_whole)
        self.recordings = [*map(of_rows, keys.recordings)]
        self.always_whole = ["recording", *["dialogue"] * any(keys.whole_dialogues)]
        self.names = [*map(of_rows, keys.hash_keys)]
        self.lacking = [name for name in ("dev", "test") if name not in self.given]

    def make(self, group_by: str | None) -> list[str]:
        groups = self.groups
        if not group_by and "train" not in self.given:
            # A test speaker's unassigned clips are still meant for training.
            groups = [None if split else key for key, split in zip(groups, self.given, strict=True)]
        speakers = len(set(groups) - {None})
        if group_by:
            chosen = self._best(groups, [group_by])
        else:
            by_speaker = self._attempts(groups, ["speaker"]) if speakers >= MIN_SPEAKERS else ()
            chosen = next(filter(self._is_usable, by_speaker), None) or self._best(None, [])
        log.info("Made the missing splits, by %s.", ", ".join(chosen.kept_whole))
        if left_out := chosen.splits.count(LEFT_OUT):
            log.info(
                "Left out %s held-out clips whose sentence is in another split.", f"{left_out:,}"
            )
        return chosen.splits

    def _attempts(self, groups: Keys | None, kinds: list[str]) -> Iterator[_Attempt]:
        whole = [*kinds, *self.always_whole, *["sentence"] * any(self.sentences)]
        yield _Attempt(self._draw(groups, self.sentences), whole)
        if any(self.sentences):
            # A few phrases that everyone says can join all speakers or recordings into one.
            yield _Attempt(self._without_copies(self._draw(groups, None)), whole)

    def _best(self, groups: Keys | None, kinds: list[str]) -> _Attempt:
        """The first usable attempt. Failing that, sentences are divided if that fills a split."""
        tried = []
        for attempt in self._attempts(groups, kinds):
            if self._is_usable(attempt):
                return attempt
            tried.append(attempt)
        tried.append(_Attempt(self._draw(groups, None), [*kinds, *self.always_whole]))
        return max(tried, key=lambda attempt: self._filled(attempt.splits))

    def _draw(self, groups: Keys | None, sentences: Keys | None) -> list[str]:
        groupings = [*self.recordings, groups] if groups else self.recordings
        given = inherit_splits(self.given, groupings)  # before a common phrase joins everything
        # Named by its speaker, a group stays put as the speaker gains clips.
        names = [groups, *self.names] if groups else self.names
        groupings = [*groupings, sentences] if sentences else groupings
        return complete_splits(given, self.labels, groupings, names)

    def _without_copies(self, splits: list[str]) -> list[str]:
        sentences_in = defaultdict(set)
        for sentence, split in zip(self.sentences, splits, strict=True):
            sentences_in[split].add(sentence)
        train, dev = sentences_in["train"], sentences_in["dev"]
        earlier = {"train": set(), "dev": train, "test": train | dev}
        return [
            LEFT_OUT if sentence and split != given and sentence in earlier[split] else split
            for sentence, split, given in zip(self.sentences, splits, self.given, strict=True)
        ]

    def _filled(self, splits: list[str]) -> int:
        """How many of the made splits have enough clips, of enough classes. Any dev beats none."""
        sizes = Counter(self.labels)
        filled, clips = 0, len(splits)
        for name in self.lacking:
            held = [label for label, x in zip(self.labels, splits, strict=True) if x == name]
            covered = sum(sizes[label] for label in set(held))
            filled += len(held) >= MIN_HELD_OUT * clips and covered >= MIN_COVERAGE * clips
        return filled if "dev" in splits else -1

    def _is_usable(self, attempt: _Attempt) -> bool:
        return self._filled(attempt.splits) == len(self.lacking)
