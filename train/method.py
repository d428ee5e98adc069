"""What a method is: a network and its losses. One loop trains them all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from mintood.runtime.errors import UsageError
from mintood.store.features import MODALITIES, modality_of
from mintood.train.networks.frames import Standardiser
from mintood.train.networks.heads import CosineHead, LinearHead
from mintood.train.networks.per_feature import besides_text, per_feature
from mintood.train.networks.text import TextNetwork, TextShape
from mintood.train.sequences import Batch, Inputs
from mintood.train.settings import BEST, QUICK, Settings, paper

ModalitySet = tuple[str, ...]


@dataclass(frozen=True)
class Shape:
    """What a network is built for."""

    labels: tuple[str, ...]
    widths: dict[str, int]
    """The width of each feature that it reads."""
    text: TextShape | None
    uninformative: ModalitySet = ()
    """The modalities that screening left out."""

    @property
    def modalities(self) -> ModalitySet:
        return tuple(name for name in MODALITIES if name in map(modality_of, self.widths))


class Output(NamedTuple):
    features: Tensor
    """(clips, width): what OOD scores are computed from."""
    logits: Tensor
    weights: Tensor | None = None
    """(clips, inputs), where the method weighs them."""


Loss = Callable[[Batch], Tensor | None]
"""None skips the batch."""


class Method(nn.Module):
    """A subclass sets `classifier` and defines `features`. All else has a default."""

    settings_type: ClassVar[type[Settings]] = Settings
    text_type: ClassVar[Any] = TextNetwork
    """Built from the text's shape and the settings."""
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = paper(rate=2e-5)
    """For each preset, how it differs from the defaults of `settings_type`."""
    reads: ClassVar[tuple[str, ...]] = MODALITIES
    """The modalities that it can use."""
    needs: ClassVar[tuple[str, ...]] = ()
    """The modalities that the store must have. Single clips may still lack them."""
    uses_real_ood: ClassVar[bool] = False
    """Whether training batches carry `outliers`."""

    classifier: CosineHead | LinearHead

    def __init__(self, settings: Any, shape: Shape) -> None:
        super().__init__()
        self.settings = settings
        self.shape = shape
        if shape.text:
            self.text: TextNetwork = type(self).text_type(shape.text, settings)
        scaled = besides_text(shape.widths) if settings.standardise else {}
        self.standardisers = per_feature(scaled, Standardiser)
        self.rng = np.random.default_rng(settings.seed)
        """For random draws on the host. The loop reseeds it in every epoch."""

    @classmethod
    def configure(cls, values: Mapping[str, Any]) -> Settings:
        """The preset that `values` names, changed by its other entries."""
        preset = cls.settings_type.parse(QUICK | {"preset": values.get("preset", "default")}).preset
        default = cls.presets.get("default", {})
        presets = {"default": default, "best": {**default, **BEST}, **cls.presets}
        presets["quick"] = {**default, **QUICK}
        if preset not in presets:
            raise UsageError(f"{cls.__name__} has no preset {preset}, only {', '.join(presets)}.")
        return cls.settings_type.parse({**presets[preset], **values})

    @classmethod
    def needs_under(cls, settings: Any) -> tuple[str, ...]:
        """`needs`, where it depends on the settings."""
        return cls.needs

    def load_pretrained(self, text_model: Path) -> None:
        """Given the text encoder's folder. Called before training, and not when loading a model."""
        from mintood.train.networks.text_checkpoint import load_weights

        load_weights(self.text, text_model)

    def embed(self, batch: Batch) -> Inputs:
        """Each modality as fp32 vectors. Padding is zero, except in text made from token ids."""

        def embedded(name: str) -> Any:
            stored = batch.inputs[name]
            if name == "text":
                return self.text.embed(stored)
            if name in self.standardisers:
                return self.standardisers[name](stored)
            return stored.with_values(stored.values.float())

        return {name: embedded(name) for name in batch.inputs}

    def features(self, inputs: Inputs) -> Tensor:
        """(clips, width), for `classifier`. Padding and batch mates must not change it."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Output:
        features = self.features(self.embed(batch))
        return Output(features, self.classifier(features))

    def forward_subsets(self, batch: Batch, subsets: Sequence[ModalitySet]) -> list[Output]:
        """The output for each subset of the modalities, with the others hidden."""
        return [self(batch.only(subset)) for subset in subsets]

    def loss(self, batch: Batch) -> Tensor | None:
        return F.cross_entropy(self(batch).logits, batch.targets)

    def passes(self) -> list[Loss]:
        """Each epoch makes one shuffled pass over the training clips for each of these."""
        return [self.loss]

    def rate(self, parameter: str) -> float:
        """The peak learning rate of a parameter, given its name."""
        pretrained = parameter.startswith("text.")
        return self.settings.rate if pretrained else self.settings.head_rate or self.settings.rate
