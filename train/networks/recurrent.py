"""LSTMs over padded sequences."""

import numpy as np
import torch
from torch import Tensor, nn

from mintood.runtime.hardware import to_device
from mintood.train.sequences import Sequences


def run_lstm(lstm: nn.Module, values: Tensor) -> Tensor:
    """Every step's state, in fp32: not every processor has an LSTM kernel for bf16."""
    with torch.autocast(values.device.type, enabled=False):
        return lstm(values.float())[0]


def at_steps(values: Tensor, steps: np.ndarray) -> Tensor:
    """From (clips, steps, width), the steps that `steps`, (clips, count), names for each clip."""
    index = to_device(steps.astype(np.int64), values.device)
    return values.gather(1, index[..., None].expand(-1, -1, values.shape[2]))


def last_step(sequences: Sequences) -> Tensor:
    """(clips, width) at each clip's last real step, or its first if it has none."""
    return at_steps(sequences.values, np.maximum(sequences.lengths - 1, 0)[:, None])[:, 0]


class BiLSTM(nn.Module):
    """(clips, 2 * hidden): both directions' final states, or with `mean` their means over time.

    Each clip is reversed within its own length. torch's packed sequences would do the same, but
    they wait for a GPU and are slow on a CPU.
    """

    def __init__(self, width: int, hidden: int, layers: int, dropout: float, mean: bool) -> None:
        super().__init__()
        widths = [width, *[2 * hidden] * (layers - 1)]
        self.onward, self.backward = (
            nn.ModuleList(nn.LSTM(size, hidden, batch_first=True) for size in widths)
            for _ in range(2)
        )
        self.dropout, self.mean = nn.Dropout(dropout), mean

    def forward(self, sequences: Sequences) -> Tensor:
        states = sequences.values
        mirror = np.maximum(sequences.lengths[:, None] - 1 - np.arange(states.shape[1]), 0)
        for number, (onward, backward) in enumerate(zip(self.onward, self.backward, strict=True)):
            states = self.dropout(states) if number else states
            ahead, behind = run_lstm(onward, states), run_lstm(backward, at_steps(states, mirror))
            states = torch.cat([ahead, at_steps(behind, mirror)], 2)
        both = sequences.with_values(torch.cat([ahead, behind], 2))
        return self.dropout(both.mean() if self.mean else last_step(both.zero_padded()))
