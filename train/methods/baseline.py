"""The form of the baselines whose network can also stand in for MIntOOD's fusion."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor, nn

from mintood.train.method import Method, Output, Shape
from mintood.train.networks.heads import LinearHead
from mintood.train.sequences import Batch, Inputs


class Fusion(nn.Module):
    """Called with the inputs and its owner's text network, it gives (clips, `width`)."""

    width: int


class Baseline(Method):
    """A fusion and a linear classifier, trained by cross-entropy."""

    needs = ("text",)
    fusion_type: ClassVar[Callable[..., Fusion]]
    """Built from the settings and the shape."""
    classifier_dropout: ClassVar[float] = 0.0

    def __init__(self, settings: Any, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.fusion = type(self).fusion_type(settings, shape)
        self.dropout = nn.Dropout(self.classifier_dropout)
        self.classifier = LinearHead(self.fusion.width, len(shape.labels))

    @classmethod
    def fusion_at(cls, preset: str, shape: Shape) -> Fusion:
        """The fusion alone, as that preset builds it."""
        return cls.fusion_type(cls.configure({"preset": preset}), shape)

    def features(self, inputs: Inputs) -> Tensor:
        return self.fusion(inputs, self.text).float()

    def forward(self, batch: Batch) -> Output:
        features = self.features(self.embed(batch))
        return Output(features, self.classifier(self.dropout(features)))
