"""MIntOOD: weighted fusion, trained against pseudo-OOD mixtures with three objectives.

Zhang et al., "Multimodal Classification and Out-of-distribution Detection for Multimodal Intent
Understanding".
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mintood.runtime.hardware import to_device
from mintood.store.features import modality_of
from mintood.train.method import Loss, Method, ModalitySet, Output, Shape
from mintood.train.methods.baseline import Baseline, Fusion
from mintood.train.methods.mag_bert import MAGBert
from mintood.train.methods.mult import MulT
from mintood.train.methods.sdif import SDIF
from mintood.train.networks.fusion import FusionSettings, VectorFusion
from mintood.train.networks.heads import CosineHead, LinearHead, perceptron
from mintood.train.networks.losses import contrastive
from mintood.train.networks.mixing import draw_weights, mix
from mintood.train.sequences import Batch, Inputs, Sequences
from mintood.train.settings import Settings, paper

BASELINES: dict[str, type[Baseline]] = {"mult": MulT, "mag-bert": MAGBert, "sdif": SDIF}
"""The baselines whose network can take the place of the fusion."""


@dataclass(frozen=True, kw_only=True)
class MIntOODSettings(FusionSettings):
    screen: bool = True
    probes: bool = True
    sentence: bool = True
    binary_dropout: float = 0.1
    modality_dropout: float = 0.1

    # Objectives
    binary: bool = True
    cosine: bool = True
    contrast: bool = True
    odds: bool = False
    gamma: float = 16.0
    tau: float = 2.0
    alpha: float = 2.0
    mixtures: float | None = None
    passes: Literal["joint", "alternate"] = "joint"
    views: Literal["feature", "encoder", "redraw"] = "feature"


class MIntOOD(Method):
    settings_type = MIntOODSettings
    presets = paper(
        rate=[3e-5, 4e-6, 3e-6],
        alpha=[2, 0.7, 0.7],
        gamma=[16, 16, 32],
        tau=[2, 1, 0.7],
        weight_decay=[0.01, 0.1, 0.1],
        patience=[8, 3, 3],
        frame_heads=[2, 2, 8],
        gate_dropout=[0.5, 0.5, 0.1],
        binary_dropout=[0.1, 0.2, 0.2],
        batch_size=32,
        monitor="accuracy",
        schedule_epochs=50,
        text_pooling="cls",
        width=768,
        frame_width=None,
        video_layers=2,
        balance=False,
        modality_dropout=0,
        mixtures=1,
        passes="alternate",
        views="encoder",
    )
    settings: MIntOODSettings

    def __init__(self, settings: MIntOODSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.fusion: VectorFusion | Fusion
        if settings.fusion in BASELINES:
            self.fusion = BASELINES[settings.fusion].fusion_at(settings.preset, shape)
        else:
            self.fusion = VectorFusion(settings, shape.widths)
        width, classes = self.fusion.width, len(shape.labels)
        head = partial(CosineHead, gamma=settings.gamma) if settings.cosine else LinearHead
        self.classifier = head(width, classes)
        if settings.binary:
            self.binary = perceptron(width, 256, 256, 2, dropout=settings.binary_dropout)
        if settings.contrast:
            self.projection = nn.Linear(width, classes)

    @classmethod
    def configure(cls, values: Mapping[str, Any]) -> Settings:
        """Under a paper preset, an ablation brings with it what it changes in the authors' code."""
        settings = cast(MIntOODSettings, super().configure(values))
        if not settings.is_published:
            return settings
        implied: dict[str, Any] = {}
        if settings.fusion != "weighted":
            implied["empty_text"] = "encoded"
        if not settings.binary:  # the schedule has as many steps, and an epoch takes half as many
            implied["schedule_epochs"] = 100
        return super().configure({**implied, **values})

    @classmethod
    def needs_under(cls, settings: MIntOODSettings) -> tuple[str, ...]:
        return ("text",) if settings.fusion in BASELINES else cls.needs

    def forward(self, batch: Batch) -> Output:
        features, weights = self._fuse(self.embed(batch))
        return Output(features, self._logits(features), weights)

    def forward_subsets(self, batch: Batch, subsets: Sequence[ModalitySet]) -> list[Output]:
        """Encodes once for all subsets, where hiding a modality changes nothing but the fusing."""
        if isinstance(self.fusion, Fusion) or self.settings.empty_text == "encoded":
            return super().forward_subsets(batch, subsets)
        vectors, present = self.fusion.encode(self.embed(batch), getattr(self, "text", None))
        outputs = []
        for subset in subsets:
            shown = np.array([modality_of(name) in subset for name in batch.inputs])
            features, weights = self.fusion.fuse(
                vectors, present & to_device(shown, present.device)
            )
            outputs.append(Output(features, self._logits(features), weights))
        return outputs

    def features(self, inputs: Inputs) -> Tensor:
        return self._fuse(inputs)[0]

    def passes(self) -> list[Loss]:
        if self.settings.passes == "alternate" and self.settings.binary:
            return [self.coarse_loss, self.loss]
        return [self.loss]

    def coarse_loss(self, batch: Batch) -> Tensor | None:
        """L_bin alone."""
        features = self.features(self._with_outliers(self._real(batch), batch))
        return self._binary_loss(features, len(batch)) if len(features) > len(batch) else None

    def loss(self, batch: Batch) -> Tensor:
        """L_cls + L_con, and in a joint pass L_bin too."""
        settings = self.settings
        real = self._real(batch)
        count = len(batch)
        joint = settings.binary and settings.passes == "joint"
        inputs = self._with_outliers(real, batch) if joint or settings.contrast else real
        first = second = self.features(inputs)
        loss = F.cross_entropy(self._logits(first[:count]), batch.targets)
        if joint and len(first) > count:
            loss = loss + self._binary_loss(first, count)
        if settings.contrast:
            if settings.views == "feature":
                first, second = (F.dropout(first, 0.1, self.training) for _ in range(2))
            else:
                again = inputs if settings.views == "encoder" else self._with_outliers(real, batch)
                second = self.features(again)
            singletons = -1 - torch.arange(len(first) - count, device=first.device)
            groups = torch.cat([batch.targets, singletons])
            views = self.projection(first), self.projection(second)
            loss = loss + contrastive(*views, groups, settings.tau)
        return loss

    def outliers(self, real: Inputs, batch: Batch) -> Inputs | None:
        share = self.settings.mixtures
        if share is None:  # on text alone they take half as long again, and gain nothing
            share = 0 if list(real) == ["text"] and not self.settings.odds else 0.5
        count = math.ceil(share * len(batch))
        weights = draw_weights(batch.labels, count, self.settings.alpha, self.rng)
        return mix(real, weights) if len(weights) else None

    def _fuse(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        """z, and the modalities' weights if there are any."""
        if isinstance(self.fusion, Fusion):
            return self.fusion(inputs, self.text).float(), None
        return self.fusion.fuse(*self.fusion.encode(inputs, getattr(self, "text", None)))

    def _real(self, batch: Batch) -> Inputs:
        """The batch's clips, some with modalities hidden but never all of them."""
        inputs = self.embed(batch)
        if len(inputs) == 1 or not (self.training and self.settings.modality_dropout):
            return inputs
        present = np.array([seq.lengths > 0 for seq in inputs.values()])
        kept = self.rng.random(present.shape) >= self.settings.modality_dropout
        kept |= ~(kept & present).any(0)
        return {
            name: seq.only(clips) for (name, seq), clips in zip(inputs.items(), kept, strict=True)
        }

    def _with_outliers(self, real: Inputs, batch: Batch) -> Inputs:
        if not (outliers := self.outliers(real, batch)):
            return real
        return {name: Sequences.join([real[name], outliers[name]]) for name in real}

    def _binary_loss(self, features: Tensor, real: int) -> Tensor:
        is_real = torch.arange(len(features), device=features.device) < real
        return F.cross_entropy(self.binary(features).float(), is_real.long())

    def _logits(self, features: Tensor) -> Tensor:
        # The paper's odds factor would cancel under the cosine head.
        if self.settings.odds and self.settings.binary and not self.settings.cosine:
            known = self.binary(features).float().softmax(1)[:, 1:].detach()
            features = features * known / (1 - known + 1e-6)
        return self.classifier(features)


class TextOnly(MIntOOD):
    """MIntOOD (T)."""

    presets = {name: {**own, "empty_text": "encoded"} for name, own in MIntOOD.presets.items()}  # noqa: RUF012
    reads = needs = ("text",)


class RealOutliers(MIntOOD):
    """MIntOOD (R): clips from another store stand in for the mixtures."""

    uses_real_ood = True

    def outliers(self, real: Inputs, batch: Batch) -> Inputs | None:
        return self.embed(batch.outliers) if batch.outliers else None
