"""MIntOOD's encoders, and its three simple ways to fuse them."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mintood.train.networks.frames import FrameEncoder
from mintood.train.networks.heads import perceptron
from mintood.train.networks.per_feature import besides_text
from mintood.train.networks.text import TextNetwork
from mintood.train.sequences import Inputs
from mintood.train.settings import Settings


@dataclass(frozen=True, kw_only=True)
class FusionSettings(Settings):
    fusion: Literal["weighted", "add", "concat", "mult", "mag-bert", "sdif"] = "weighted"
    text_pooling: Literal["mean", "cls"] = "mean"
    width: int = 256
    frame_width: int | None = 128
    frame_heads: int = 2
    video_layers: int = 1
    audio_layers: int = 1
    balance: bool = True
    gate_dropout: float = 0.1


class VectorFusion(nn.Module):
    """Encodes each modality to a vector h_m, then fuses them.

    `weighted` is z = sum_m softmax(g)_m h_m, with a gate g_m(h_m) for each modality.
    """

    def __init__(self, settings: FusionSettings, widths: dict[str, int]) -> None:
        super().__init__()
        self.settings = settings
        self.width = widths.get("text", settings.width)
        layers = {"video": settings.video_layers, "audio": settings.audio_layers}
        self.encoders = nn.ModuleDict()
        for name in besides_text(widths):
            shape = widths[name], settings.frame_width, self.width, layers.get(name, 1)
            self.encoders[name] = FrameEncoder(*shape, settings.frame_heads, settings.mask_padding)
        if settings.fusion == "weighted":
            self.gates = nn.ModuleList(
                perceptron(self.width, 256, 1, dropout=settings.gate_dropout) for _ in widths
            )
        elif settings.fusion == "concat":
            self.join = nn.Linear(len(widths) * self.width, self.width)

    def encode(self, inputs: Inputs, text: TextNetwork | None) -> tuple[Tensor, Tensor]:
        """The vectors, (clips, modalities, width), and which of them exist, (clips, modalities)."""
        vectors = []
        for name, sequences in inputs.items():
            if name == "text" and text:
                states = text(sequences)
                is_mean = self.settings.text_pooling == "mean"
                vectors.append(states.mean() if is_mean else states.values[:, 0])
            else:
                vectors.append(self.encoders[name](sequences).float())
        stacked = torch.stack(vectors, 1)
        if self.settings.balance:  # so that a weight is the modality's true share of z
            stacked = F.layer_norm(stacked, [self.width])
        return stacked, torch.stack([sequences.present for sequences in inputs.values()], 1)

    def fuse(self, vectors: Tensor, present: Tensor) -> tuple[Tensor, Tensor | None]:
        """z, and the modalities' weights if there are any."""
        vectors = vectors * present[..., None]
        if self.settings.fusion == "add":
            return vectors.sum(1), None
        if self.settings.fusion == "concat":
            return self.join(vectors.flatten(1)).float(), None
        scores = torch.cat([gate(vectors[:, i]) for i, gate in enumerate(self.gates)], 1)
        weights = scores.float().masked_fill(~present, -1e9).softmax(1)
        return (weights[..., None] * vectors).sum(1), weights
