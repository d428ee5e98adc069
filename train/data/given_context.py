"""`Predictor.predict`'s `context`: earlier utterances that come beside the clips, as strings."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mintood.runtime.errors import UsageError
from mintood.store.feature_set import FeatureSet
from mintood.train.data.dialogues import ABSENT, Context

USAGE = (
    "context is a list of the utterances before a clip, oldest first. For several clips, it is a "
    "list with one such list for each"
)


class GivenContext:
    def __init__(
        self, given: Any, utterances: int, encode: Callable[[list[str]], Iterable[FeatureSet]]
    ) -> None:
        """At most the latest `utterances` are read. `encode` gives some sentences' features."""
        self.items = [*given] if isinstance(given, list | tuple) else [given]
        self.utterances, self.encode = utterances, encode
        for item in self.items:
            texts = item if isinstance(item, list | tuple) else [item]
            if wrong := [text for text in texts if not isinstance(text, str | None)]:
                raise UsageError(f"{USAGE}. Got {wrong[0]!r:.40}.")

    def of(self, positions: np.ndarray, total: int) -> Context | None:
        """For the clips at `positions` among the input's `total`."""
        is_flat = not any(isinstance(item, list | tuple) for item in self.items)
        items = [self.items] if total == 1 and is_flat else self.items
        if len(items) != total:
            raise UsageError(f"{USAGE}: it has {len(items)}, and there are {total} clips.")
        sentences: dict[str, int] = {}
        earlier = np.full((len(positions), self.utterances), ABSENT)
        for line, position in zip(earlier, positions.tolist(), strict=True):
            item = items[position]
            texts = [
                text.strip()
                for text in (item if isinstance(item, list | tuple) else [item])
                if text
            ]
            for distance, text in enumerate([*filter(None, texts)][::-1][: self.utterances]):
                line[distance] = sentences.setdefault(text, len(sentences))
        if not sentences:
            return None
        (data,) = self.encode([*sentences])
        return Context(data, earlier, np.zeros(len(positions), np.int8))
