"""The pass over transcripts, for one feature."""

import logging
from collections.abc import Sequence

import numpy as np

from mintood.extract.encoders import Encoders
from mintood.extract.pipeline.batcher import NOT_FINITE, Batcher
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.labels import label_words
from mintood.runtime.progress import progress
from mintood.store.features import FEATURES, model_option
from mintood.store.memory import ArrayCache
from mintood.store.record import Record

log = logging.getLogger(__name__)

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_UNREADABLE_SHARE = 0.2


class TextPass:
    """Makes the feature `name`, and leaves it in `cache`."""

    def __init__(self, name: str, encoders: Encoders, cache: ArrayCache) -> None:
        self.name, self.encoders, self.cache = name, encoders, cache
        self._model = encoders.recipe.model(name).name
        self._remedy = f"Use a multilingual encoder, such as {model_option(name)} {MULTILINGUAL}."
        self._checked: set[str] = set()
        self._unreadable: set[str] = set()

    def check_readable(self, records: Sequence[Record]) -> None:
        """Refuse an encoder that cannot read many of these clips' transcripts."""
        if len(found := self._unreadable_among(records)) > MAX_UNREADABLE_SHARE * len(records):
            raise MintoodError(
                f"{self._model} cannot read {len(found):,} of {len(records):,} transcripts, such "
                f"as {min(self._unreadable)[:40]!r}: their letters are unknown to it. "
                f"{self._remedy}"
            )

    def run(self, records: Sequence[Record]) -> dict[str, str]:
        """Encode each record's transcript. Return the reasons for failure, by transcript.

        One that the encoder cannot read gets no steps, as if the clip had no words.
        """
        encoder, feature = self.encoders[self.name], FEATURES[self.name]
        self.cache.provenance = self.encoders.provenance
        transcripts = [record.transcript or "" for record in records]
        unreadable = self._unreadable_among(records)
        tokens: dict[int, np.ndarray] = {}
        failures, truncated = {}, []

        def save(row: int, states: np.ndarray) -> None:
            key = self.encoders.recipe.key(self.name, transcripts[row])
            ids = tokens.pop(row)
            if not np.isfinite(states).all():
                failures[transcripts[row]] = NOT_FINITE.format(self.name)
                return
            arrays = {self.name: states}
            if feature.extras:
                arrays = {self.name: states[:1], feature.extras.last: states[1:]}
            if feature.tokens:
                arrays[feature.tokens] = ids[:, None]
            for array in self.encoders.recipe.clip_arrays[self.name]:
                self.cache.add(array, key, arrays[array])

        batcher = Batcher(encoder, save)
        size = encoder.limit.size
        with progress(self.name.capitalize(), len(records), "transcripts") as advance:
            for start in range(0, len(records), size):
                batch = encoder.tokenize(transcripts[start : start + size])
                for row, ids in enumerate(batch, start):
                    tokens[row] = ids = ids[:0] if transcripts[row] in self._unreadable else ids
                    if len(ids) == encoder.max_tokens:
                        truncated.append(records[row].id)
                    batcher.add(row, [ids] if len(ids) else [])
                    batcher.close(row)
                    advance(1)
            batcher.drain()
        if truncated:
            log.warning(
                "Transcripts cut to %d tokens: %s.", encoder.max_tokens, format_list(truncated)
            )
        if unreadable and not self.encoders.recipe.is_following(self.name):
            log.warning(
                "%s cannot read the script of %s, so those clips count as having no words. %s",
                *(self._model, format_list(unreadable), self._remedy),
            )
        return failures

    def encode_labels(self, records: Sequence[Record]) -> None:
        """Encode the words of their labels, if the feature has an array for that."""
        recipe = self.encoders.recipe
        if not (extras := recipe.extras(self.name)):
            return
        labels = {record.label for record in records if record.label and record.transcript}
        keys = {words: recipe.key(self.name, words) for words in sorted(map(label_words, labels))}
        if not (new := [w for w in keys if w and not self.cache.has(extras.label, keys[w])]):
            return

        def save(row: int, states: np.ndarray) -> None:
            self.cache.add(extras.label, keys[new[row]], states)

        encoder = self.encoders[self.name]
        self.cache.provenance = self.encoders.provenance
        batcher, unreadable = Batcher(encoder, save), encoder.unreadable(new)
        for row, ids in enumerate(encoder.tokenize(new)):
            batcher.add(row, [ids] if len(ids) and new[row] not in unreadable else [])
            batcher.close(row)
        batcher.drain()

    def _unreadable_among(self, records: Sequence[Record]) -> list[str]:
        """Their ids. Each transcript is tested only once."""
        new = {record.transcript or "" for record in records} - self._checked
        self._unreadable |= self.encoders[self.name].unreadable(new)
        self._checked |= new
        return [record.id for record in records if record.transcript in self._unreadable]
