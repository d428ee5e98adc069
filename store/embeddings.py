"""BERT's layer 0, the text of an imported store. It is a table look-up, so it needs no torch."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from safetensors import safe_open
from tokenizers import Tokenizer

from mintood.runtime.errors import MintoodError
from mintood.runtime.weights import read_config
from mintood.store.recipe import Recipe
from mintood.store.shards import Shards


def add_embeddings(transcripts: Iterable[str], recipe: Recipe, shards: Shards) -> None:
    """Store each transcript's token ids and embeddings, as extraction does at layer 0."""
    model = recipe.model("text")
    folder = model.folder("--text-model")
    config = read_config(folder)
    files = [folder / "model.safetensors", folder / "tokenizer.json"]
    if config.get("model_type") != "bert" or not all(map(Path.exists, files)):
        raise MintoodError(
            f"{model.name} is not a BERT with model.safetensors and tokenizer.json. "
            "Give --text-model one that is, such as google-bert/bert-base-uncased."
        )
    with safe_open(files[0], "numpy") as file:
        names = [name for name in file.keys() if "embeddings." in name]  # noqa: SIM118 (not a dict)
        weights = {name.split("embeddings.", 1)[1]: file.get_tensor(name) for name in names}
    # The original checkpoints call LayerNorm's parameters gamma and beta.
    scale = weights.get("LayerNorm.weight", weights.get("LayerNorm.gamma"))
    shift = weights.get("LayerNorm.bias", weights.get("LayerNorm.beta"))
    positions = weights["position_embeddings.weight"] + weights["token_type_embeddings.weight"][0]
    tokenizer = Tokenizer.from_file(str(files[1]))
    tokenizer.no_padding()
    tokenizer.enable_truncation(len(positions))
    for transcript in dict.fromkeys(transcripts):
        key = recipe.key("text", transcript)
        if not shards.has_feature(recipe, "text", key):
            ids = np.array(tokenizer.encode(transcript).ids, np.int32)
            ids = ids if len(ids) > tokenizer.num_special_tokens_to_add(False) else ids[:0]
            summed = weights["word_embeddings.weight"][ids] + positions[: len(ids)]
            spread = np.sqrt(summed.var(1, keepdims=True) + config.get("layer_norm_eps", 1e-12))
            states = (summed - summed.mean(1, keepdims=True)) / spread * scale + shift
            shards.add("tokens", key, ids[:, None])
            shards.add("text", key, states.astype(np.float16))
