"""Losses that torch does not have."""

import torch
from torch import Tensor
from torch.nn import functional as F


def contrastive(first: Tensor, second: Tensor, groups: Tensor, tau: float) -> Tensor:
    """Supervised contrastive loss (Khosla et al., 2020) over two views of (clips, width).

    An anchor's positives are all other vectors of its group, so a clip alone in its group has
    only its twin:  l_i = -mean_p log(exp(u_i.u_p / tau) / sum_{j != i} exp(u_i.u_j / tau)).
    """
    with torch.autocast(first.device.type, enabled=False):
        vectors, groups = F.normalize(torch.cat([first, second]).float()), groups.repeat(2)
        itself = torch.eye(len(vectors), dtype=torch.bool, device=vectors.device)
        log_probs = (vectors @ vectors.T / tau).masked_fill(itself, -torch.inf).log_softmax(1)
        positives = (groups[:, None] == groups) & ~itself
        return -(log_probs.masked_fill(~positives, 0).sum(1) / positives.sum(1)).mean()
