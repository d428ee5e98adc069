"""Predicting with a trained model, on a store or on raw clips."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mintood.runtime.errors import MintoodError, UsageError, some
from mintood.runtime.hardware import Hardware
from mintood.store import Store
from mintood.store.index import is_store
from mintood.store.recipe import IMPORTED
from mintood.train.decisions import Prediction
from mintood.train.grouping import find_groups
from mintood.train.model import Model, check_recipe
from mintood.train.settings import DECIDING, Settings, warn_if_unheeded
from mintood.train.task import OOD, UNKNOWN, gets_an_answer, presence

log = logging.getLogger(__name__)


class Predictor:
    """A model folder, loaded. The large networks are loaded when raw input first needs them."""

    def __init__(
        self, model: Model, device: str, precision: str, encoders: Mapping[str, str]
    ) -> None:
        self.model, self._hardware = model, (device, precision)
        self._recipe = replace(model.recipe, modalities=model.modalities, segment=None)
        for part, name in encoders.items():
            if not getattr(self._recipe, part):
                raise UsageError(f"This model uses no {part} encoder.")
            weights = getattr(self._recipe, part).model
            self._recipe = self._recipe.with_part(part, model=weights.moved_to(name))
        self._encoders: Any = None

    @classmethod
    def load(
        cls,
        folder: str | PathLike[str],
        *,
        device: str = "auto",
        precision: str = "auto",
        method: str | None = None,
        encoders: Mapping[str, str] | None = None,
    ) -> "Predictor":
        """`method` is the file of a method of your own. `encoders` says, by modality, where the
        recipe's models are if they have moved.
        """
        model = Model.load(Path(folder), Hardware.choose(device, precision), method)
        return cls(model, device, precision, encoders or {})

    @property
    def labels(self) -> tuple[str, ...]:
        return self.model.labels

    @property
    def modalities(self) -> tuple[str, ...]:
        return self.model.modalities

    def predict(
        self,
        source: Store | str | PathLike[str] | None = None,
        *,
        text: str | Sequence[str] | None = None,
        accept: float | None = None,
        scorer: str | None = None,
        threshold: str | None = None,
        settings: Mapping[str, Any] | None = None,
        group_unknown: bool = False,
        **extraction: Any,
    ) -> list[Prediction]:
        """One prediction for each clip of a store, a folder, a table or a media file.

        `text` is the transcript of the one clip given, or with no source one sentence or several.
        `settings` changes others that decide, such as `threshold_split`. With `group_unknown`,
        rejected clips get a `group`. Other keywords are those of `mintood.extract.Options`.
        """
        given = {"accept": accept, "scorer": scorer, "threshold": threshold}
        changes = {name: value for name, value in given.items() if value is not None}
        rule = self._rule({**(settings or {}), **changes})
        if source is not None and not isinstance(source, Store) and is_store(Path(source)):
            source = Store(source)
        if isinstance(source, Store):
            if text is not None or any(extraction.values()):
                raise UsageError(
                    f"{source.path} is already extracted: it takes no options for that."
                )
            return self._on_store(source, rule, group_unknown)
        if source is None and not text:
            raise UsageError("Give clips to predict on, or a sentence with --text.")
        if source is None and "text" not in self.modalities:
            raise MintoodError(
                f"This model reads {' and '.join(self.modalities)}, not text. Give it a clip."
            )
        with tempfile.TemporaryDirectory(prefix="mintood-") as scratch:
            path = Path(scratch) / "input.h5"
            self._extract(source, path, text, extraction)
            return self._on_store(Store(path), rule, group_unknown)

    def _rule(self, changes: dict[str, Any]) -> Settings:
        trained = self.model.network.settings
        rule = trained.parse(asdict(trained) | changes)
        if fixed := [name for name in changes if name.replace("-", "_") not in DECIDING]:
            raise UsageError(
                f"{fixed[0]} was fixed in training. These can change: {some(DECIDING, 9)}."
            )
        warn_if_unheeded(rule, changes)
        return rule

    def _extract(
        self,
        source: str | PathLike[str] | None,
        out: Path,
        text: str | Sequence[str] | None,
        extraction: dict[str, Any],
    ) -> None:
        from mintood.extract import Encoders, Options, extract

        if source and any(
            getattr(self._recipe, name).model == IMPORTED for name in self.modalities
        ):
            raise MintoodError(
                "This model was trained on imported features, which cannot be made from media. "
                "Give it an imported store, or a sentence with --text."
            )
        self._encoders = self._encoders or Encoders(self._recipe, *self._hardware)
        extraction.setdefault("max_failed", 1.0)  # each is logged, and the rest are still wanted
        options = Options(**extraction, preset=self._recipe, text=text)
        extract(source, out, options, self._encoders)

    def _on_store(self, store: Store, rule: Settings, group: bool) -> list[Prediction]:
        check_recipe(self.model.recipe, store, self.modalities, "the model's is")
        present = presence(store, self.modalities, rule)
        usable = gets_an_answer(store, self.model.offered, rule)
        wanted = " or ".join(self.modalities)
        if not usable.any():
            raise MintoodError(f"No clip in {store.path} has {wanted}, which this model reads.")
        if skipped := [store.column("id")[row] for row in np.flatnonzero(~usable)]:
            log.warning("No prediction for %s: they have no %s.", some(skipped), wanted)
        self.model.warn_if_dev_is_small(present[usable], rule)
        if empty := [store.column("id")[row] for row in np.flatnonzero(usable & ~present.any(1))]:
            log.warning("Unknown for want of %s that the model can read: %s.", wanted, some(empty))
        predictions, rows, features = [], np.flatnonzero(usable), []
        for chunk, examined in self.model.examine(store, rows):
            verdicts = self.model.judge(examined, rule)
            predictions += self.model.predictions(store, chunk, examined.outputs, verdicts)
            if group:
                features.append(examined.outputs.features[verdicts.decisions == OOD])
        rejected = [at for at, each in enumerate(predictions) if each.decision == UNKNOWN]
        if group and rejected:
            views = [np.concatenate(features)]
            if store.steps("sentence")[rows[rejected]].all():
                views.append(np.array([*store.means("sentence", rows[rejected].tolist())]))
            for at, number, cosine in zip(rejected, *find_groups(views), strict=True):
                predictions[at] = replace(
                    predictions[at], group=int(number), typicality=float(cosine)
                )
        return predictions
