"""SPECTRA-style: a transformer over the text and the audio, joined in time.

After Yu et al., "Speech-Text Dialog Pre-training for Spoken Dialog Understanding with Explicit
Cross-Modal Alignment". This is its fusion alone, trained from scratch: without SPECTRA's
pre-trained checkpoint it is no reproduction.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mintood.train.method import Method, Shape
from mintood.train.networks.crossmodal import CrossLayer, never_empty, resize
from mintood.train.networks.heads import LinearHead
from mintood.train.networks.per_feature import per_feature
from mintood.train.networks.transformer import Dropouts
from mintood.train.sequences import Inputs
from mintood.train.settings import Settings, paper


@dataclass(frozen=True, kw_only=True)
class SpectraSettings(Settings):
    width: int = 128
    heads: int = 4
    layers: int = 1


class SpectraStyle(Method):
    settings_type = SpectraSettings
    presets = paper(
        rate=[2e-5, 1e-5, 2e-5], weight_decay=0.03, empty_text="encoded", width=768, heads=12
    )
    reads, needs = ("text", "audio"), ("text",)

    def __init__(self, settings: SpectraSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        width, dropouts = settings.width, Dropouts(attention=0.1, residual=0.1)
        self.resize = per_feature(shape.widths, lambda stored: resize(stored, width))
        self.marks = nn.ParameterDict({name: 0.02 * torch.randn(width) for name in shape.widths})
        self.layers = nn.ModuleList(
            CrossLayer(width, settings.heads, dropouts, pre_norm=False)
            for _ in range(settings.layers)
        )
        self.pooler = nn.Linear(width, width)
        self.classifier = LinearHead(width, len(shape.labels))

    def features(self, inputs: Inputs) -> Tensor:
        inputs = inputs | {"text": never_empty(self.text(inputs["text"]))}
        marked = [self.resize[name](seq.values) + self.marks[name] for name, seq in inputs.items()]
        states = torch.cat(marked, 1)
        mask = torch.cat([seq.mask for seq in inputs.values()], 1)[:, None, None]
        for layer in self.layers:
            # Only the first position is read, so the last layer computes no other.
            states = layer(states[:, :1] if layer is self.layers[-1] else states, mask, states)
        return F.gelu(self.pooler(states[:, 0])).float()
