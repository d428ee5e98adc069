"""Whisper's decoder, a few tokens at a time. transformers' own copies its cache at every step, and
cannot drop the pieces that have ended.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mintood.extract.encoders.linear import Linear

_per_token = partial(Linear, few_rows=True)


class SelfAttention:
    def __init__(self, attention: Any) -> None:
        self.heads = attention.num_heads
        self.qkv = _per_token(attention.q_proj, attention.k_proj, attention.v_proj)
        self.out = _per_token(attention.out_proj)

    def __call__(self, states: Tensor, past: Tensor, mask: Tensor | None) -> Tensor:
        """`past` has all tokens' keys and values, as (2, pieces, heads, tokens, head's width). Its
        end is filled in here.
        """
        qkv = self.qkv(states).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        past[..., -states.shape[1] :, :] = qkv[1:]
        attended = F.scaled_dot_product_attention(qkv[0], past[0], past[1], mask)
        return self.out(attended.transpose(1, 2).flatten(2))


class CrossAttention:
    """Attends to the encoder's states E as they are, since q (E K)^T = (q K^T) E^T, and likewise
    for the values. Each layer's keys and values would cost as much to make as 64 tokens do this
    way, and have to be read from memory for every token.
    """

    def __init__(self, attention: Any) -> None:
        by_head, self.scale = (attention.num_heads, -1), attention.head_dim**-0.5
        self.query, self.out = _per_token(attention.q_proj), _per_token(attention.out_proj)
        self.keys = attention.k_proj.weight.detach().unflatten(0, by_head)
        self.values = attention.v_proj.weight.detach().unflatten(0, by_head).mT.contiguous()
        self.value_bias = attention.v_proj.bias.detach().unflatten(0, by_head)[:, None]

    def __call__(self, states: Tensor, encoded: Tensor) -> Tensor:
        """`states` is (pieces, tokens, width), and `encoded` (pieces, 1, steps, width)."""
        heads, head_width, width = self.keys.shape
        queries = self.query(states).view(-1, heads, head_width).transpose(0, 1) @ self.keys
        queries = queries.transpose(0, 1).reshape(len(states), 1, -1, width)
        attended = F.scaled_dot_product_attention(queries, encoded, encoded, scale=self.scale)
        attended = attended.reshape(-1, heads, width).transpose(0, 1)
        values = torch.baddbmm(self.value_bias, attended, self.values)
        return self.out(values.transpose(0, 1).reshape(states.shape))


class DecoderLayer:
    def __init__(self, layer: Any) -> None:
        self.own, self.own_norm = SelfAttention(layer.self_attn), layer.self_attn_layer_norm
        self.cross = CrossAttention(layer.encoder_attn)
        self.cross_norm, self.final_norm = layer.encoder_attn_layer_norm, layer.final_layer_norm
        self.up, self.down = _per_token(layer.fc1, gelu=True), _per_token(layer.fc2)

    def __call__(
        self, states: Tensor, past: Tensor, encoded: Tensor, mask: Tensor | None
    ) -> Tensor:
        states += self.own(self.own_norm(states), past, mask)
        states += self.cross(self.cross_norm(states), encoded)
        states += self.down(self.up(self.final_norm(states)))
        return states


class WhisperDecoder:
    def __init__(self, model: Any) -> None:
        """`model` is transformers', on its final device."""
        decoder = model.model.decoder
        self.tokens, self.positions = decoder.embed_tokens, decoder.embed_positions.weight
        self.layers = [DecoderLayer(layer) for layer in decoder.layers]
        self.norm, self.logits = decoder.layer_norm, _per_token(model.proj_out)


class Decoding:
    """One batch on its way through a decoder. It remembers up to `max_tokens` tokens."""

    def __init__(self, decoder: WhisperDecoder, encoded: Tensor, max_tokens: int) -> None:
        self.decoder, self.length, self.encoded = decoder, 0, encoded[:, None]
        pieces, _, width = encoded.shape
        layers, heads = len(decoder.layers), decoder.layers[0].own.heads
        self.pasts = encoded.new_empty(layers, 2, pieces, heads, max_tokens, width // heads)

    def __call__(self, tokens: Tensor) -> Tensor:
        """The logits that follow `tokens`, which are (pieces, new tokens)."""
        decoder, start = self.decoder, self.length
        self.length += tokens.shape[1]
        mask = None
        if tokens.shape[1] > 1:
            places = torch.arange(self.length, device=tokens.device)
            mask = places[start:, None] >= places
        states = decoder.tokens(tokens) + decoder.positions[start : self.length]
        for layer, past in zip(decoder.layers, self.pasts[..., : self.length, :], strict=True):
            states = layer(states, past, self.encoded, mask)
        return decoder.logits(decoder.norm(states[:, -1])).float()

    def keep(self, rows: Tensor) -> None:
        """Go on with these pieces alone."""
        self.encoded, self.pasts = self.encoded[rows], self.pasts.index_select(2, rows)
