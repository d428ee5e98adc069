"""MulT: every modality attends to every other.

Tsai et al., "Multimodal Transformer for Unaligned Multimodal Language Sequences".
"""

from dataclasses import dataclass
from itertools import permutations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mintood.train.method import Shape
from mintood.train.methods.baseline import Baseline, Fusion
from mintood.train.networks.crossmodal import Stack, never_empty
from mintood.train.networks.heads import perceptron
from mintood.train.networks.per_feature import per_feature
from mintood.train.networks.recurrent import last_step
from mintood.train.networks.text import TextNetwork
from mintood.train.networks.transformer import Dropouts
from mintood.train.sequences import Inputs, Sequences
from mintood.train.settings import Settings, paper


@dataclass(frozen=True, kw_only=True)
class MulTSettings(Settings):
    width: int = 64
    heads: int = 2
    cross_layers: int = 1
    self_layers: int = 1
    kernel_size: int = 1
    scale_inputs: bool = False
    text_dropout: float = 0.1
    video_dropout: float = 0.0
    audio_dropout: float = 0.0


class MulTFusion(Fusion):
    def __init__(self, settings: MulTSettings, shape: Shape) -> None:
        super().__init__()
        self.kernel_size, self.text_dropout = settings.kernel_size, settings.text_dropout
        widths = shape.widths | {"text": shape.widths["text"] * settings.kernel_size}
        dropouts = {"video": settings.video_dropout, "audio": settings.audio_dropout}

        def stack(width: int, layers: int, keys: str) -> Stack:
            attention = Dropouts(attention=dropouts.get(keys, 0.0))
            return Stack(width, layers, settings.heads, attention, 0.1, settings.scale_inputs)

        self.narrow = per_feature(widths, lambda w: nn.Linear(w, settings.width, bias=False))
        self.cross = nn.ModuleDict()
        for target, keys in permutations(widths, 2):
            self.cross[f"{target}_from_{keys}"] = stack(settings.width, settings.cross_layers, keys)
        joined = max(len(widths) - 1, 1) * settings.width
        self.memories = nn.ModuleDict({n: stack(joined, settings.self_layers, n) for n in widths})
        self.width = len(widths) * joined
        self.residual = perceptron(self.width, self.width, self.width, dropout=0.2)

    def forward(self, inputs: Inputs, text: TextNetwork) -> Tensor:
        inputs = inputs | {"text": self._windows(text(inputs["text"]))}
        narrowed = {
            name: never_empty(seq.with_values(self.narrow[name](seq.values)))
            for name, seq in inputs.items()
        }
        ends = []
        for target, queries in narrowed.items():
            attended = [
                self.cross[f"{target}_from_{source}"](queries, keys)
                for source, keys in narrowed.items()
                if source != target
            ]
            joined = queries.with_values(torch.cat(attended or [queries.values], 2))
            ends.append(last_step(joined.with_values(self.memories[target](joined))))
        fused = torch.cat(ends, 1)
        return fused + self.residual(fused)

    def _windows(self, states: Sequences) -> Sequences:
        """Each token beside those after it, so that a linear map is a convolution."""
        values = F.dropout(states.values, self.text_dropout, self.training)
        padded = F.pad(values, (0, 0, 0, self.kernel_size - 1))
        return states.with_values(padded.unfold(1, self.kernel_size, 1).flatten(2))


class MulT(Baseline):
    settings_type, fusion_type = MulTSettings, MulTFusion
    presets = paper(
        rate=[3e-5, 3e-5, 2e-5],
        weight_decay=0,
        warmup=0,
        schedule="constant",
        clip_value=0.5,
        empty_text="encoded",
        width=120,
        heads=[8, 8, 12],
        cross_layers=[8, 8, 2],
        self_layers=[8, 8, 3],
        kernel_size=[5, 5, 6],
        scale_inputs=True,
        text_dropout=0.4,
        video_dropout=0.2,
        audio_dropout=[0.2, 0.2, 0.1],
    )
