"""MAG-BERT: video and audio shift the tokens before the text encoder reads them.

Rahman et al., "Integrating Multimodal Information in Large Pretrained Transformers".
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from mintood.train.method import Shape
from mintood.train.methods.baseline import Baseline, Fusion
from mintood.train.networks.alignment import AdaptationGate
from mintood.train.networks.text import TextNetwork
from mintood.train.sequences import Inputs, Sequences
from mintood.train.settings import Settings, paper


@dataclass(frozen=True, kw_only=True)
class MAGSettings(Settings):
    aligned_steps: int = 8
    beta: float = 0.5
    gate_dropout: float = 0.1


class MAGFusion(Fusion):
    def __init__(self, settings: MAGSettings, shape: Shape) -> None:
        super().__init__()
        self.width = shape.widths["text"]
        self.gate = AdaptationGate(
            shape.widths, settings.aligned_steps, settings.beta, settings.gate_dropout
        )
        self.blank = nn.Parameter(torch.randn(self.width))
        """The one token of a clip with no text, without which there would be nothing to shift."""

    def forward(self, inputs: Inputs, text: TextNetwork) -> Tensor:
        words = inputs["text"]
        values = torch.where(words.present[:, None, None], words.values, self.blank)
        return text.pool(text(self.gate(Sequences(values, np.maximum(words.lengths, 1)), inputs)))


class MAGBert(Baseline):
    settings_type, fusion_type = MAGSettings, MAGFusion
    classifier_dropout = 0.1
    presets = paper(
        rate=[2e-5, 4e-5, 2e-5],
        weight_decay=[0.03, 0.06, 0.03],
        warmup=[0.1, 0.3, 0.1],
        empty_text="encoded",
        aligned_steps=[30, 70, 44],
        beta=[0.006, 0.04, 0.005],
        gate_dropout=[0.4, 0.4, 0.5],
    )
