"""Breaking the loops that greedy decoding falls into, so that the words after them are not lost."""

import torch
from torch import Tensor

LONGEST_PHRASE, MIN_REPEATED = 32, 10
"""In tokens. A short phrase, such as a digit, may go on until it has repeated so many."""


class Repeats:
    """Follows a batch's tokens, and forbids a phrase that has come `most` times in a row."""

    def __init__(self, pieces: int, most: int, device: torch.device) -> None:
        lengths = torch.arange(1, LONGEST_PHRASE + 1, device=device)
        self.limits = ((most - 1) * lengths).clamp(min=MIN_REPEATED)
        self.recent = torch.zeros((pieces, LONGEST_PHRASE), dtype=torch.long, device=device)
        """The latest first."""
        self.runs = torch.zeros_like(self.recent)
        """For each length of phrase, how many tokens in a row were those a phrase before."""

    def forbid(self, logits: Tensor) -> Tensor:
        return logits.scatter_add(
            1, self.recent, torch.where(self.runs < self.limits, 0, -torch.inf)
        )

    def add(self, tokens: Tensor) -> None:
        self.runs = (self.runs + 1) * (self.recent == tokens[:, None])
        self.recent = torch.cat([tokens[:, None], self.recent[:, :-1]], 1)

    def keep(self, rows: Tensor) -> None:
        self.recent, self.runs = self.recent[rows], self.runs[rows]
