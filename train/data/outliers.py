"""`--real-ood`: another store's clips, for `mintood-r` to train against."""

from typing import NamedTuple

import numpy as np

from mintood.runtime.errors import MintoodError
from mintood.runtime.labels import normalize_label, normalize_sentence
from mintood.store import Store
from mintood.store.feature_set import check_recipe
from mintood.train.data.dataset import Dataset, presence
from mintood.train.settings import Settings


class Outliers(NamedTuple):
    store: Store
    rows: np.ndarray


def find_outliers(dataset: Dataset, settings: Settings) -> Outliers | None:
    """Its OOD clips, or all if it marks none, less any that `dataset` has too."""
    if not settings.real_ood:
        return None
    data, other = dataset.data, Store(settings.real_ood)
    check_recipe(other, data.recipe, dataset.features("network"), f"{data.name}'s")
    marks = {normalize_label(label) for label in (*settings.ood_label, "UNK", "oth")}
    marked = np.array([normalize_label(label or "") in marks for label in other.column("label")])
    media = set(data.column("content")) - {None}
    sentences = {normalize_sentence(words or "") for words in data.column("transcript")}

    def is_ours(content: str | None, words: str | None) -> bool:
        by_words = dataset.modalities == ("text",) or not content
        return content in media or (by_words and normalize_sentence(words or "") in sentences)

    ours = np.array([*map(is_ours, other.column("content"), other.column("transcript"))], bool)
    # Outliers that lack a modality would teach the binary head to look for that alone.
    complete = presence(other, dataset.modalities, settings).all(1)
    rows = np.flatnonzero((marked | ~marked.any()) & ~ours & complete)
    if not len(rows):
        raise MintoodError(
            f"{other.name} has no OOD clips with {', '.join(dataset.modalities)} that are not also "
            f"in {data.name}. Give --real-ood a store of other clips."
        )
    return Outliers(other, rows)
