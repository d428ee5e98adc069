"""Features that never reach a disk."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from mintood.store.feature_set import FeatureSet
from mintood.store.features import stored_arrays
from mintood.store.recipe import Recipe
from mintood.store.record import Record, array_keys


class ArrayCache:
    """Arrays of (steps, width) by name and key, where encoders leave their results.

    No steps means that the clip is known to lack the feature. `Shards` also saves them.
    """

    def __init__(self) -> None:
        self.provenance = ""
        """The device and libraries that make the arrays."""
        self._arrays: dict[str, dict[bytes, np.ndarray]] = defaultdict(dict)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.flush()

    def add(self, name: str, key: bytes, array: np.ndarray) -> None:
        """Arrays of one name share a width and a type."""
        self._arrays[name][key] = array

    def get(self, name: str, key: bytes) -> np.ndarray | None:
        return self._arrays[name].get(key)

    def steps(self, name: str, key: bytes) -> int | None:
        """An array's length, without reading it."""
        array = self._arrays[name].get(key)
        return None if array is None else len(array)

    def has(self, name: str, key: bytes) -> bool:
        return self.steps(name, key) is not None

    def has_feature(self, recipe: Recipe, name: str, key: bytes) -> bool:
        """With its other arrays: they lie in other shards, and a kill may leave only some."""
        return all(self.has(array, key) for array in recipe.clip_arrays[name])

    def flush(self) -> None:
        """Save what was added, if there is anywhere to save it."""


class InMemoryFeatures(FeatureSet):
    """The clips in `records`, with the arrays that `cache` has for them under `recipe`.

    Where they are a chunk of some input, `positions` are those of their rows among its `total`.
    """

    def __init__(
        self,
        recipe: Recipe,
        records: Sequence[Record],
        cache: ArrayCache,
        positions: Sequence[int] | None = None,
        total: int | None = None,
    ) -> None:
        self.positions = np.array(positions or range(len(records)))
        self.total = total or len(records)
        self.name = "the input"
        self.recipe = recipe
        self._columns = {name: [getattr(r, name) for r in records] for name in Record._fields}
        keys = array_keys(recipe, records)
        self._arrays = {
            array: [cache.get(array, key) for key in keys.get(array, [b""] * len(records))]
            for array in stored_arrays()
        }
        self._steps = {
            name: np.array([0 if array is None else len(array) for array in arrays], np.int32)
            for name, arrays in self._arrays.items()
        }

    def column(self, name: str) -> list[Any]:
        return self._columns[name]

    def steps(self, name: str) -> np.ndarray:
        return self._steps[name]

    def read(self, name: str, row: int) -> np.ndarray | None:
        return self._arrays[name][row] if self._steps[name][row] else None
