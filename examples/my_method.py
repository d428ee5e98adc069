"""A method in one file: average each modality over time, join the averages, and classify.

mintood-train clips.h5 --method examples/my_method.py --set width=128 --out mine
mintood-predict mine new_clips/ --method examples/my_method.py
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mintood.train.method import Method, Shape
from mintood.train.networks.heads import LinearHead
from mintood.train.sequences import Inputs
from mintood.train.settings import Settings


@dataclass(frozen=True, kw_only=True)
class MeanSettings(Settings):
    width: int = 256
    dropout: float = 0.1


class Means(Method):
    settings_type = MeanSettings

    def __init__(self, settings: MeanSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        joined = sum(shape.widths.values())
        self.mix = nn.Sequential(
            nn.Dropout(settings.dropout), nn.Linear(joined, settings.width), nn.GELU()
        )
        self.classifier = LinearHead(settings.width, len(shape.labels))

    def features(self, inputs: Inputs) -> Tensor:
        if "text" in inputs:
            inputs = inputs | {"text": self.text(inputs["text"])}
        return self.mix(torch.cat([sequences.mean() for sequences in inputs.values()], 1))
