"""SDIF: text attends to video and audio, then one layer mixes summaries of them all.

Huang et al., "SDIF-DA: A Shallow-to-Deep Interaction Framework with Data Augmentation for
Multi-modal Intent Detection", without its augmentation.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from mintood.train.method import Shape
from mintood.train.methods.baseline import Baseline, Fusion
from mintood.train.networks.crossmodal import CrossLayer, never_empty, resize
from mintood.train.networks.per_feature import besides_text, per_feature
from mintood.train.networks.text import TextNetwork
from mintood.train.networks.transformer import Dropouts, check_heads
from mintood.train.sequences import Inputs
from mintood.train.settings import Settings, paper


@dataclass(frozen=True, kw_only=True)
class SDIFSettings(Settings):
    width: int = 128
    inner_width: int = 256
    cross_heads: int = 4
    self_heads: int = 4
    cross_dropout: float = 0.1
    fusion_dropout: float = 0.2


class SDIFFusion(Fusion):
    def __init__(self, settings: SDIFSettings, shape: Shape) -> None:
        super().__init__()
        width, dropout = settings.width, settings.fusion_dropout
        check_heads(width, settings.self_heads)
        self.resize = per_feature(shape.widths, lambda stored: resize(stored, width))
        dropouts = Dropouts(attention=settings.cross_dropout, residual=settings.cross_dropout)
        layer = partial(CrossLayer, width, settings.cross_heads, dropouts, pre_norm=False)
        self.cross = per_feature(besides_text(shape.widths), lambda _: layer())
        self.shallow = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout), nn.GELU())
        self.deep = nn.TransformerEncoderLayer(width, settings.self_heads, settings.inner_width)
        self.width = len(shape.widths) * width
        self.join = nn.Sequential(
            nn.Linear(2 * self.width, self.width), nn.Dropout(dropout), nn.ReLU()
        )

    def forward(self, inputs: Inputs, text: TextNetwork) -> Tensor:
        states = text(inputs["text"])
        views = [self.resize["text"](states.values)]
        summaries = [self.resize["text"](text.pool(states))]
        for name, layer in self.cross.items():
            frames = never_empty(inputs[name].with_values(self.resize[name](inputs[name].values)))
            views.append(layer(views[0], frames.mask[:, None, None], frames.values))
            summaries += [frames.mean(), states.with_values(views[-1]).mean()]
        # The views are equally long, so this is the mean of them joined in time.
        summaries.append(states.with_values(self.shallow(torch.stack(views)).mean(0)).mean())
        mixed = self.deep(torch.stack([summary.float() for summary in summaries]))
        return self.join(mixed.transpose(0, 1).flatten(1))


class SDIF(Baseline):
    settings_type, fusion_type = SDIFSettings, SDIFFusion
    presets = paper(
        rate=9e-6,
        warmup=0,
        schedule="constant",
        clip_value=7,
        empty_text="encoded",
        width=768,
        inner_width=2048,
        cross_heads=12,
        self_heads=8,
        cross_dropout=0.3,
    )
