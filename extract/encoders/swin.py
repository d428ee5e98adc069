"""timm's Swin blocks, rearranged for inference. They compute the same function."""

import operator
from typing import Any

import torch
from timm.models.swin_transformer import SwinTransformerBlock, window_partition
from torch import Tensor, nn
from torch.nn import functional as F

from mintood.extract.encoders.linear import Linear

KEYS_ALIGNED_TO = 32
"""A window's 49 keys are padded to 64: softmax is twice as fast over whole vector registers."""


def rearrange(model: nn.Module) -> None:
    """Replace the blocks of a model that has its final device and type. Others are left alone."""
    for name, block in [*model.named_modules()]:
        if type(block) is SwinTransformerBlock and _is_regular(block):
            model.set_submodule(name, Block(block))


def _is_regular(block: Any) -> bool:
    """Whether its picture has one size, which whole windows cover."""
    padded = any(map(operator.mod, block.input_resolution, block.window_size))
    return not (padded or block.dynamic_mask)


class Block(nn.Module):
    """Tokens stay in the picture's order. One gather does the shift, the cut into windows and the
    split into heads, and another undoes them.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        attention, device = block.attn, block.norm1.weight.device
        self.norm1, self.norm2, self.scale = block.norm1, block.norm2, attention.scale
        self.qkv, self.out = Linear(attention.qkv), Linear(attention.proj)
        self.up, self.down = Linear(block.mlp.fc1, gelu=True), Linear(block.mlp.fc2)

        heads, area = attention.num_heads, block.window_area
        self.head_width = attention.qkv.out_features // (3 * heads)
        height, width = block.input_resolution
        tokens = torch.arange(height * width, device=device).view(1, height, width, 1)
        tokens = tokens.roll([-shift for shift in block.shift_size], (1, 2))
        windows = window_partition(tokens, block.window_size).view(-1, 1, area)
        head = torch.arange(heads, device=device)[:, None]
        # Each is (windows * heads, tokens): rows of `qkv`'s output, a head wide.
        self.queries = (windows * 3 * heads + head).flatten(0, 1)
        padding = 0, -area % KEYS_ALIGNED_TO
        self.keys, self.values = (F.pad(self.queries + n * heads, padding) for n in (1, 2))
        self.back = (windows * heads + head).flatten().argsort()

        bias = attention._get_rel_pos_bias().detach().expand(len(windows), -1, -1, -1)
        if block.attn_mask is not None:
            bias = bias + block.attn_mask[:, None]
        self.bias = F.pad(bias.flatten(0, 1), padding, value=-torch.inf)

    def forward(self, states: Tensor) -> Tensor:
        """(frames, height, width, channels), which it overwrites."""
        rows = self.qkv(self.norm1(states)).view(len(states), -1, self.head_width)
        query, key, value = (_take(rows, index) for index in (self.queries, self.keys, self.values))
        if states.is_cpu:  # its fused attention is slow on windows this small
            scores = torch.add(self.bias, query @ key.mT, alpha=self.scale)
            attended = scores.softmax(-1) @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value, self.bias[None])
        states += self.out(_take(attended.flatten(1, 2), self.back).view(states.shape))
        states += self.down(self.up(self.norm2(states)))
        return states


def _take(rows: Tensor, index: Tensor) -> Tensor:
    """`rows[:, index]`, copied a row at a time rather than a number at a time."""
    frames, count, width = rows.shape
    starts = torch.arange(0, frames * count, count, device=rows.device)
    every = (starts[:, None] + index.flatten()).flatten()
    return rows.reshape(-1, width).index_select(0, every).view(frames, *index.shape, width)
