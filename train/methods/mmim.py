"""MMIM: fusion that keeps the modalities informative of one another and of the fused feature.

Han et al., "Improving Multimodal Fusion with Hierarchical Mutual Information Maximization for
Multimodal Sentiment Analysis".
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from mintood.runtime.errors import UsageError
from mintood.train.method import Loss, Method, Shape
from mintood.train.networks.heads import LinearHead, perceptron
from mintood.train.networks.per_feature import besides_text, per_feature
from mintood.train.networks.recurrent import BiLSTM
from mintood.train.sequences import Batch, Inputs
from mintood.train.settings import Settings, paper

Vectors = dict[str, Tensor]
"""By modality, (clips, width)."""


@dataclass(frozen=True, kw_only=True)
class MMIMSettings(Settings):
    video_lstm_width: int = 64
    audio_lstm_width: int = 64
    lstm_layers: int = 1
    lstm_dropout: float = 0.0
    # Clips begin and end in silence, which is all that an untrained LSTM's final states recall.
    lstm_pooling: Literal["mean", "final"] = "mean"
    frame_width: int = 128
    width: int = 256
    fusion_dropout: float = 0.1
    projection_layers: int = 1
    nce_weight: float = 0.1
    likelihood_weight: float = 0.001
    predictor_rate: float = 1e-3
    passes: Literal["joint", "alternate"] = "joint"


class TextPredictor(nn.Module):
    """How well text predicts a vector y, for each clip: -sum((y - m)^2 / (2 exp(s)))."""

    def __init__(self, text_width: int, width: int) -> None:
        super().__init__()
        self.mean = perceptron(text_width, width, width, dropout=0)
        self.log_variance = perceptron(text_width, width, width, dropout=0)

    def forward(self, text: Tensor, target: Tensor) -> Tensor:
        precision = (-self.log_variance(text).float()).exp()
        return -((target - self.mean(text)).square() * precision).sum(1) / 2


class MMIM(Method):
    settings_type = MMIMSettings
    presets = paper(
        rate=[4e-5, 2e-5, 2e-5],
        head_rate=[1e-4, 2e-5, 2e-5],
        predictor_rate=[1e-3, 1e-3, 3e-3],
        weight_decay=0,
        warmup=0,
        schedule="constant",
        clip_norm=[1, 0.9, 1],
        empty_text="encoded",
        video_lstm_width=[32, 8, 8],
        audio_lstm_width=[32, 4, 32],
        lstm_layers=[1, 2, 1],
        lstm_dropout=[0, 0.2, 0],
        lstm_pooling="final",
        frame_width=[16, 4, 16],
        width=512,
        fusion_dropout=[0.1, 0.2, 0.1],
        projection_layers=[1, 4, 1],
        nce_weight=[0.1, 0.4, 0.1],
        likelihood_weight=[0.5, 0.1, 0.5],
        passes="alternate",
    )
    needs = ("text",)
    settings: MMIMSettings

    def __init__(self, settings: MMIMSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        if not settings.lstm_layers:
            raise UsageError("lstm_layers must be above 0.")
        width, text_width = settings.width, shape.widths["text"]
        others = dict.fromkeys(besides_text(shape.widths), settings.frame_width)
        hidden = dict.fromkeys(others, settings.audio_lstm_width)
        hidden["video"] = settings.video_lstm_width
        lstm = settings.lstm_layers, settings.lstm_dropout, settings.lstm_pooling == "mean"
        self.encoders = nn.ModuleDict()
        for name, out in others.items():
            recurrent = BiLSTM(shape.widths[name], hidden[name], *lstm)
            self.encoders[name] = nn.Sequential(recurrent, nn.Linear(2 * hidden[name], out))
        self.predictors = per_feature(others, partial(TextPredictor, text_width))
        project = partial(_projection, width, layers=settings.projection_layers)
        self.projections = per_feature(shape.widths | others, project)
        self.fusion = nn.Sequential(
            nn.Dropout(settings.fusion_dropout),
            nn.Linear(text_width + sum(others.values()), width),
            nn.Tanh(),
            nn.Linear(width, width),
            nn.Tanh(),
        )
        self.classifier = LinearHead(width, len(shape.labels))

    def encode(self, inputs: Inputs) -> Vectors:
        vectors = {name: encode(inputs[name]).float() for name, encode in self.encoders.items()}
        return {"text": self.text(inputs["text"]).values[:, 0].float(), **vectors}

    def features(self, inputs: Inputs) -> Tensor:
        return self._fuse(self.encode(inputs))

    def passes(self) -> list[Loss]:
        alternates = self.settings.passes == "alternate" and len(self.predictors)
        return [self.predictor_loss, self.loss] if alternates else [self.loss]

    def predictor_loss(self, batch: Batch) -> Tensor:
        """-Q, for the predictors alone."""
        with torch.no_grad():
            inputs = self.embed(batch)
            vectors = self.encode(inputs)
        return -self.likelihood(vectors, inputs, trains="predictors")

    def loss(self, batch: Batch) -> Tensor:
        """CE + a N - b Q for all but the predictors, and in a joint pass -Q for them."""
        settings, inputs = self.settings, self.embed(batch)
        vectors = self.encode(inputs)
        fused = self._fuse(vectors)
        loss = (
            F.cross_entropy(self.classifier(fused), batch.targets)
            + settings.nce_weight * self.nce(vectors, inputs, fused)
            - settings.likelihood_weight * self.likelihood(vectors, inputs, trains="encoders")
        )
        if settings.passes == "joint":
            loss = loss - self.likelihood(vectors, inputs, trains="predictors")
        return loss

    def likelihood(
        self, vectors: Vectors, inputs: Inputs, trains: Literal["predictors", "encoders"]
    ) -> Tensor:
        """Q: the predictors' scores, each averaged over the clips that have both modalities."""
        total = vectors["text"].new_zeros(())
        for name, predictor in self.predictors.items():
            pair = vectors["text"], vectors[name]
            if trains == "predictors":
                scores = predictor(*(vector.detach() for vector in pair))
            else:
                fixed = {key: value.detach() for key, value in predictor.named_parameters()}
                scores = functional_call(predictor, fixed, pair)
            total = total + _mean(scores, inputs["text"].present & inputs[name].present)
        return total

    def nce(self, vectors: Vectors, inputs: Inputs, fused: Tensor) -> Tensor:
        """N: each modality's vector picks its own fused feature, among the clips that have it."""
        total = fused.new_zeros(())
        for name, project in self.projections.items():
            present = inputs[name].present
            cosines = F.normalize(vectors[name]) @ F.normalize(project(fused).float()).T
            log_probs = cosines.float().masked_fill(~present, -1e9).log_softmax(1)
            total = total - _mean(log_probs.diagonal(), present)
        return total

    def rate(self, parameter: str) -> float:
        is_predictor = parameter.startswith("predictors.")
        return self.settings.predictor_rate if is_predictor else super().rate(parameter)

    def _fuse(self, vectors: Vectors) -> Tensor:
        return self.fusion(torch.cat(list(vectors.values()), 1)).float()


def _projection(width: int, out: int, layers: int) -> nn.Sequential:
    further = [nn.Linear(out, out) for _ in range(layers - 1)]
    return nn.Sequential(nn.Linear(width, out), *([nn.Tanh(), *further] if further else []))


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return values.masked_fill(~counted, 0).sum() / counted.sum().clamp(min=1)
