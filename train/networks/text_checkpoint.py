"""Filling a `TextNetwork` from a checkpoint of transformers'."""

import logging
from pathlib import Path

import torch
from transformers import AutoConfig, AutoTokenizer

from mintood.runtime.pretrained import load_pretrained, loading
from mintood.train.networks.text import TextNetwork, TextShape

log = logging.getLogger(__name__)

# What each family calls its layers, and in them: query, key, value, out, norm1, up, down, norm2.
_FEED_FORWARD = "intermediate.dense output.dense output.LayerNorm"
_BERT = (
    "encoder.layer attention.self.query attention.self.key attention.self.value "
    f"attention.output.dense attention.output.LayerNorm {_FEED_FORWARD}"
)
_NAMES = dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert"), _BERT) | {
    "mpnet": "encoder.layer attention.attn.q attention.attn.k attention.attn.v attention.attn.o "
    f"attention.LayerNorm {_FEED_FORWARD}",
    "distilbert": "transformer.layer attention.q_lin attention.k_lin attention.v_lin "
    "attention.out_lin sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
}
_POSITIONS_AFTER_PADDING = ("roberta", "xlm-roberta", "camembert", "mpnet")


def read_shape(folder: Path, stored_layer: int) -> TextShape:
    with loading(folder):
        config = AutoConfig.from_pretrained(folder, local_files_only=True)
        tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True)
    family = config.model_type
    activation = getattr(config, "hidden_act", None) or getattr(config, "activation", None)
    if family not in _NAMES or activation != "gelu":
        log.warning(
            "A %s encoder is used frozen, as stored. These can be fine-tuned: %s.",
            family,
            ", ".join(_NAMES),
        )
        return TextShape(config.hidden_size, stored_layer, depth=stored_layer)
    reserved = config.pad_token_id + 1 if family in _POSITIONS_AFTER_PADDING else 0
    return TextShape(
        config.hidden_size,
        stored_layer,
        config.num_hidden_layers,
        config.num_attention_heads,
        inner=config.hidden_dim if family == "distilbert" else config.intermediate_size,
        eps=getattr(config, "layer_norm_eps", 1e-12),
        vocabulary=config.vocab_size,
        positions=config.max_position_embeddings - reserved,
        relative_bias=family == "mpnet",
        cls=tokenizer.cls_token_id or 0,
        sep=tokenizer.sep_token_id or 0,
        mask=tokenizer.mask_token_id or 0,
    )


def tokenize(folder: Path, texts: list[str]) -> list[list[int]]:
    """Word pieces alone, without [CLS] and [SEP]."""
    tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True)
    return tokenizer(texts, add_special_tokens=False)["input_ids"]


@torch.no_grad()
def load_weights(network: TextNetwork, folder: Path) -> None:
    if not network.shape.vocabulary:
        return
    model = load_pretrained(folder, dtype=torch.float32)
    stack, *names = _NAMES[model.config.model_type].split()
    for number, layer in network.layers.items():
        source = model.get_submodule(f"{stack}.{number}")
        query, key, value, *rest = (source.get_submodule(name).state_dict() for name in names)
        joined = {name: torch.cat([query[name], key[name], value[name]]) for name in query}
        pieces = ("qkv", "out", "norm1", "up", "down", "norm2")
        for piece, state in zip(pieces, [joined, *rest], strict=True):
            layer.get_submodule(piece).load_state_dict(state)
    if getattr(model, "pooler", None):
        network.pooler.load_state_dict(model.pooler.dense.state_dict())
    positions = network.shape.positions
    if network.shape.relative_bias:
        bias = model.encoder.compute_position_bias(torch.empty(1, positions))[0]
        network.relative_bias.copy_(torch.cat([bias[:, 1:, 0].flip(1), bias[:, 0]], 1))
    if ours := network.embeddings:
        theirs = model.embeddings
        ours.words.weight.copy_(theirs.word_embeddings.weight)
        ours.positions.copy_(theirs.position_embeddings.weight[-positions:])
        ours.norm.load_state_dict(theirs.LayerNorm.state_dict())
        if hasattr(theirs, "token_type_embeddings"):
            ours.segment.copy_(theirs.token_type_embeddings.weight[0])
