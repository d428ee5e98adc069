"""Aligning video or audio to text, and shifting the tokens by it."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mintood.train.networks.heads import perceptron
from mintood.train.networks.per_feature import besides_text, per_feature
from mintood.train.networks.recurrent import run_lstm
from mintood.train.sequences import Inputs, Sequences


class Aligner(nn.Module):
    """Sums a clip's frames into (clips, slots, width).

    An LSTM shares each frame among the slots and a blank, as in CTC, but with no loss of its own.
    """

    def __init__(self, width: int, slots: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, slots + 1, num_layers=2, batch_first=True)

    def forward(self, frames: Sequences) -> Tensor:
        shares = run_lstm(self.lstm, frames.values).softmax(2)[..., 1:] * frames.mask[..., None]
        return shares.transpose(1, 2) @ frames.values


class SimilarityAligner(nn.Module):
    """For each of some guide vectors, a sum of a clip's slots, weighted by likeness to it."""

    def __init__(self, width: int, guide_width: int, slots: int, shared_width: int) -> None:
        super().__init__()
        self.align = Aligner(width, slots)
        self.slot_map = nn.Linear(width, shared_width)
        self.guide_map = nn.Linear(guide_width, shared_width)
        self.log_scale = nn.Parameter(torch.tensor(-math.log(0.07)))
        self.weigh = perceptron(slots, max(round(slots / 2), 1), slots, dropout=0)

    def forward(self, frames: Sequences, guides: Tensor) -> Tensor:
        """From guides of (clips or 1, count, guide width) to (clips, count, width)."""
        slots = self.align(frames)
        keys = F.normalize(self.slot_map(slots), dim=2)
        cosines = F.normalize(self.guide_map(guides), dim=2) @ keys.transpose(1, 2)
        return self.weigh((self.log_scale.exp() * cosines).softmax(2)).sigmoid() @ slots


class AdaptationGate(nn.Module):
    """Shifts each token e by the video and audio aligned to it, by at most `beta` of its length.

        d  = sum_m ReLU(Linear([m; e])) * Linear(m)
        e' = Dropout(LayerNorm(e + min(1, beta |e| / |d|) d))

    Token i reads slot i modulo `slots`, so that text of any length is served.
    """

    def __init__(self, widths: Mapping[str, int], slots: int, beta: float, dropout: float) -> None:
        super().__init__()
        self.slots, self.beta = slots, beta
        text, others = widths["text"], besides_text(widths)
        self.aligners = per_feature(others, lambda width: Aligner(width, slots))
        self.gates = per_feature(others, lambda width: nn.Linear(width + text, text))
        self.shifts = per_feature(others, lambda width: nn.Linear(width, text))
        self.norm, self.dropout = nn.LayerNorm(text), nn.Dropout(dropout)

    def forward(self, text: Sequences, inputs: Inputs) -> Sequences:
        tokens, shift = text.values, torch.zeros_like(text.values)
        slots = torch.arange(tokens.shape[1], device=tokens.device) % self.slots
        for name, align in self.aligners.items():
            aligned = align(inputs[name]).index_select(1, slots)
            gate = self.gates[name](torch.cat([aligned, tokens], 2)).relu().float()
            shift = shift + gate * self.shifts[name](aligned) * inputs[name].present[:, None, None]
        allowed = self.beta * tokens.norm(dim=2, keepdim=True)
        share = (allowed / (shift.norm(dim=2, keepdim=True) + 1e-6)).clamp(max=1)
        return text.with_values(self.dropout(self.norm(tokens + share * shift)))
