"""Each clip's features about its speaker's mean, which removes much of the voice and the face."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from mintood.store.columns import cells_for
from mintood.store.feature_set import FeatureSet
from mintood.store.features import modality_of, stored_arrays

MIN_CLIPS, MAX_CLIPS = 4, 128
"""That a speaker's mean is taken over."""
NO_SPEAKER = -1


class Speakers:
    def __init__(self, data: FeatureSet, rows: np.ndarray | None = None) -> None:
        """Only `rows` of `data` count towards the means. By default, all do."""
        self.data, self._rows = data, range(len(data)) if rows is None else rows.tolist()
        self._means: dict[tuple[str, int], np.ndarray] = {}
        self.variety: dict[tuple[tuple[str, ...], int], float] = {}
        """For the frozen classifiers to remember, by their views and a speaker's number."""

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The rows of each speaker who has enough: a sample that their order does not change."""
        names, rows = cells_for("speaker", self.data.column("columns")), defaultdict(list)
        for row in self._rows:
            if names[row]:
                rows[names[row]].append(row)
        contents = self.data.column("content")
        return [
            np.array(sorted(own, key=lambda row: contents[row] or ""))
            for own in rows.values()
            if len(own) >= MIN_CLIPS
        ]

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each row's position in `members`, or NO_SPEAKER."""
        numbers = np.full(len(self.data), NO_SPEAKER)
        for number, rows in enumerate(self.members):
            numbers[rows] = number
        return numbers

    def contents(self) -> list[list[str]]:
        """The digests of each speaker's files."""
        contents = self.data.column("content")
        files = ([*filter(None, map(contents.__getitem__, rows))] for rows in self.members)
        return [*filter(None, files)]

    def sample(self, number: int, name: str) -> np.ndarray:
        """Some of a speaker's rows that have the feature `name`."""
        rows = self.members[number]
        rows = rows[self._have(name, rows)]
        count = min(len(rows), MAX_CLIPS)
        return rows[np.arange(count) * len(rows) // max(count, 1)]

    def centred(self, name: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pooled feature less its speaker's mean, for those of `rows` that have both, and
        which those are.
        """
        numbers = np.where(self._have(name, rows), self.numbers[rows], NO_SPEAKER)
        for number in set(numbers.tolist()) - {NO_SPEAKER}:
            if (name, number) in self._means:
                continue
            if len(sample := self.sample(number, name)) < MIN_CLIPS:
                numbers[numbers == number] = NO_SPEAKER
            else:
                self._means[name, number] = self.data.pooled(name, sample).mean(0)
        present = numbers != NO_SPEAKER
        pooled = self.data.pooled(name, rows[present])
        for vector, number in zip(pooled, numbers[present].tolist(), strict=True):
            vector -= self._means[name, number]
        return pooled, present

    def _have(self, name: str, rows: np.ndarray) -> np.ndarray:
        """A picture with no face is not of its speaker."""
        is_picture = modality_of(stored_arrays()[name]) == "video"
        is_faceless = is_picture & (self.data.steps("no_face")[rows] > 0)
        return (self.data.steps(name)[rows] > 0) & ~is_faceless
