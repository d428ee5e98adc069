"""What is known of a clip, apart from its features."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mintood.runtime.labels import label_words
from mintood.store.features import FEATURES
from mintood.store.recipe import Recipe, key_of


class Record(NamedTuple):
    """A row of the clip table."""

    id: str
    file: str | None = None
    content: str | None = None
    """A digest of the media file."""
    start: float | None = None
    end: float | None = None
    transcript: str | None = None
    transcribed: bool = False
    label: str | None = None
    split: str | None = None
    columns: Mapping[str, str] = {}
    channel: int | None = None

    @property
    def media(self) -> str:
        """Identifies its frames and sound: the file's digest, the span and any channel."""
        return media_id(self.content, self.start, self.end, self.channel)

    def sound_key(self, recipe: Recipe) -> bytes:
        """The key of what is found in its sound with no model: its pauses, or that it is silent."""
        return key_of(f"pauses {self.media}{recipe.downmix_tag}")

    def feature_key(self, recipe: Recipe, name: str) -> bytes:
        """The key of one of its features. Empty if it lacks that feature's input."""
        if FEATURES[name].input == "transcript":
            return recipe.key(name, self.transcript) if self.transcript else b""
        return recipe.key(name, self.media) if self.content else b""


def media_id(
    content: str | None, start: float | None, end: float | None, channel: int | None
) -> str:
    span = f"{content} {start or 0:.3f} {end or 0:.3f}"
    return span if channel is None else f"{span} {channel}"


def array_keys(recipe: Recipe, records: Sequence[Record]) -> dict[str, list[bytes]]:
    """For each array that the recipe stores, each clip's key."""
    keys: dict[str, list[bytes]] = {}
    for name in recipe.stored:
        own = [record.feature_key(recipe, name) for record in records]
        keys |= dict.fromkeys(recipe.arrays(name), own)
        if extras := recipe.extras(name):
            labels = {record.label for record in records}
            by_label = {label: recipe.key(name, label_words(label or "")) for label in labels}
            keys[extras.label] = [by_label[record.label] for record in records]
    return keys


def span_of(start: float | None, end: float | None) -> tuple[float, float]:
    """A clip's times in seconds, with a whole file's running from 0 to infinity."""
    return start or 0, end or math.inf


def overlaps(first: Any, second: tuple[float, float]) -> Any:
    """Whether two spans share any time. `first` may hold arrays, of starts and of ends."""
    return (first[0] < second[1]) & (second[0] < first[1])
