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


class DecoderLayer:
    def __init__(self, layer: Any) -> None:
        own, cross = layer.self_attn, layer.encoder_attn
        self.heads = own.num_heads
        self.norms = (
            layer.self_attn_layer_norm,
            layer.encoder_attn_layer_norm,
            layer.final_layer_norm,
        )
        self.qkv, self.own_out = (
            _per_token(own.q_proj, own.k_proj, own.v_proj),
            _per_token(own.out_proj),
        )
        self.query, self.cross_out = _per_token(cross.q_proj), _per_token(cross.out_proj)
        self.key_value = Linear(cross.k_proj, cross.v_proj)
        self.up, self.down = _per_token(layer.fc1, gelu=True), _per_token(layer.fc2)

    def by_head(self, values: Tensor, parts: int) -> Tensor:
        """From (pieces, steps, parts x width) to (parts, pieces, heads, steps, head's width)."""
        return values.unflatten(2, (parts, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def __call__(self, states: Tensor, past: Tensor, sound: Tensor, mask: Tensor | None) -> Tensor:
        """`past` has the keys and values of all tokens, and the end of it is filled in here."""
        qkv = self.by_head(self.qkv(self.norms[0](states)), 3)
        past[..., -states.shape[1] :, :] = qkv[1:]
        states += self.own_out(_attend(qkv[0], past, mask))
        query = self.by_head(self.query(self.norms[1](states)), 1)[0]
        states += self.cross_out(_attend(query, sound, None))
        states += self.down(self.up(self.norms[2](states)))
        return states


def _attend(query: Tensor, keys_values: Tensor, mask: Tensor | None) -> Tensor:
    attended = F.scaled_dot_product_attention(query, keys_values[0], keys_values[1], mask)
    return attended.transpose(1, 2).flatten(2)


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
        self.decoder, self.length = decoder, 0
        self.sounds = [x.by_head(x.key_value(encoded), 2).contiguous() for x in decoder.layers]
        *batch, _, width = self.sounds[0].shape
        self.pasts = [encoded.new_empty(*batch, max_tokens, width) for _ in decoder.layers]

    def __call__(self, tokens: Tensor) -> Tensor:
        """The logits that follow `tokens`, which are (pieces, new tokens)."""
        decoder, start = self.decoder, self.length
        self.length += tokens.shape[1]
        mask = None
        if tokens.shape[1] > 1:
            places = torch.arange(self.length, device=tokens.device)
            mask = places[start:, None] >= places
        states = decoder.tokens(tokens) + decoder.positions[start : self.length]
        for layer, past, sound in zip(decoder.layers, self.pasts, self.sounds, strict=True):
            states = layer(states, past[..., : self.length, :], sound, mask)
        return decoder.logits(decoder.norm(states[:, -1])).float()

    def keep(self, rows: Tensor) -> None:
        """Go on with these pieces alone."""
        self.sounds, self.pasts = (
            [each.index_select(1, rows) for each in cache] for cache in (self.sounds, self.pasts)
        )
