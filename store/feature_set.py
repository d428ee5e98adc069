"""What training and prediction read features through. `Store` and `InMemoryFeatures` meet it."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from mintood.runtime.errors import MintoodError
from mintood.store.features import MODALITIES, modality_of
from mintood.store.recipe import Recipe
from mintood.store.record import media_id


@runtime_checkable
class FeatureSet(Protocol):
    """A table of clips, each with arrays of (steps, width) by name. A row is a clip's position."""

    name: str
    """For messages: a store's path."""
    recipe: Recipe

    def column(self, name: str) -> Sequence[Any]:
        """One field of `Record`, for every clip."""

    def steps(self, name: str) -> np.ndarray:
        """The length of every clip's array, 0 where it lacks it."""

    def read(self, name: str, row: int) -> np.ndarray | None:
        """One clip's array."""

    def __len__(self) -> int:
        return len(self.column("id"))

    @property
    def modalities(self) -> tuple[str, ...]:
        """The modalities that at least one clip has."""
        return tuple(name for name in MODALITIES if self.steps(name).any())

    def width(self, name: str) -> int:
        longest = self.read(name, int(self.steps(name).argmax()))
        return 0 if longest is None else longest.shape[1]

    def read_batch(self, name: str, rows: np.ndarray, out: np.ndarray) -> None:
        """Fill the start of each line of `out`, (clips, steps, width). Longer clips are skipped."""
        for line, row in zip(out, rows.tolist(), strict=True):
            if (array := self.read(name, row)) is not None and len(array) <= len(line):
                line[: len(array)] = array

    def pooled(self, name: str, rows: np.ndarray) -> np.ndarray:
        """(rows, width): each clip's mean over time in fp32, and NaN where it lacks the array."""
        means = np.full((len(rows), self.width(name)), np.nan, np.float32)
        for mean, row in zip(means, rows.tolist(), strict=True):
            if (array := self.read(name, row)) is not None:
                mean[:] = array.mean(0, np.float32)
        return means


def media_ids(data: FeatureSet, rows: np.ndarray) -> list[str]:
    """Each one's `Record.media`, or "" for a clip that has none."""
    content, start, end, channel = map(data.column, ("content", "start", "end", "channel"))
    return [
        media_id(content[row], start[row], end[row], channel[row]) if content[row] else ""
        for row in rows.tolist()
    ]


def check_recipe(data: FeatureSet, wanted: Recipe, names: Iterable[str], whose: str) -> None:
    """Refuse `data` if any of these features, of a modality that it has, is not as `wanted`."""
    names = [name for name in names if modality_of(name) in data.modalities]
    differences = [
        f"its {name} is {data.recipe.describe(name)}, and {whose} is {wanted.describe(name)}"
        for name in names
        if data.recipe.identities.get(name) != wanted.identities[name]
    ] or [
        f"it has no {extras.last}"
        for name in names
        if (extras := wanted.extras(name)) and not data.recipe.extras(name)
    ]
    if differences:
        raise MintoodError(
            f"{data.name} was made with another recipe: {'; '.join(differences)}. Extract its "
            "clips with the same options, or with --like MODEL."
        )
