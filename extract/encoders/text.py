"""Transcripts to token ids, and to the states after one layer of a BERT-like encoder."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoTokenizer

from mintood.extract.encoders.batching import Pending, in_order, similar_lengths
from mintood.runtime.errors import MintoodError
from mintood.runtime.hardware import BatchLimit, Hardware, to_device, to_host_async
from mintood.runtime.pretrained import load_pretrained, loading
from mintood.store.recipe import Config

MAX_UNKNOWN_SHARE = 0.3
"""The share of a transcript's letters that may be unknown. Past it, sentences look alike."""
CHARACTERS_PER_TOKEN = 200
"""More than any token covers, so that a huge transcript can be cut before it is tokenized."""


class TextEncoder:
    def __init__(self, folder: Path, recipe: Config, hardware: Hardware) -> None:
        with loading(folder):
            self.tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True)
            config = AutoConfig.from_pretrained(folder, local_files_only=True)
        # Without its files, transformers makes a tokenizer to which every word is unknown.
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise MintoodError(f"{folder} has no tokenizer. Save the model's tokenizer there too.")
        if "layer" in recipe:
            config.num_hidden_layers = recipe["layer"]
        self.model = load_pretrained(folder, config=config, dtype=hardware.dtype)
        hardware.move(self.model)
        # RoBERTa and its kin count positions from the one after their padding index.
        reserved = getattr(getattr(self.model, "embeddings", None), "padding_idx", -1) + 1
        positions = getattr(config, "max_position_embeddings", 512) - reserved
        self.max_tokens = min(self.tokenizer.model_max_length, positions)
        self.hardware = hardware
        self.limit = BatchLimit(hardware.batch_size(2048, 512))
        self.batch_tokens = 32768 if hardware.is_gpu else 1024

    def tokenize(self, transcripts: list[str]) -> list[np.ndarray]:
        """Token ids, or none at all for a transcript that has no token of its own."""
        encoded = self._tokenized(transcripts)["input_ids"]
        special = self.tokenizer.num_special_tokens_to_add()
        return [np.array(ids if len(ids) > special else [], np.int32) for ids in encoded]

    def unreadable(self, transcripts: Iterable[str]) -> set[str]:
        """The transcripts in a script that the tokenizer does not know."""
        texts = [text for text in transcripts if not text.isascii()]
        found: set[str] = set()
        if not self.tokenizer.is_fast:  # the others give no offsets
            return found
        for start in range(0, len(texts), self.limit.size):
            batch = texts[start : start + self.limit.size]
            encoded = self._tokenized(batch, return_offsets_mapping=True)
            rows = zip(batch, encoded["input_ids"], encoded["offset_mapping"], strict=True)
            for text, ids, spans in rows:
                if self.tokenizer.unk_token_id in ids and self._is_unknown(text, ids, spans):
                    found.add(text)
        return found

    def _is_unknown(self, text: str, ids: list[int], spans: list[tuple[int, int]]) -> bool:
        pieces = zip(ids, (text[start:end] for start, end in spans), strict=True)
        lost = "".join(piece for id, piece in pieces if id == self.tokenizer.unk_token_id)
        letters = sum(map(str.isalpha, text[: max(end for _, end in spans)]))
        foreign = sum(char.isalpha() and not char.isascii() for char in lost)
        return foreign > MAX_UNKNOWN_SHARE * letters

    def _tokenized(self, transcripts: list[str], **options: bool) -> Any:
        texts = [text[: self.max_tokens * CHARACTERS_PER_TOKEN] for text in transcripts]
        return self.tokenizer(texts, truncation=True, max_length=self.max_tokens, **options)

    @torch.inference_mode()
    def __call__(self, pieces: Sequence[np.ndarray]) -> Pending:
        lengths, groups = [len(ids) for ids in pieces], []
        for group in similar_lengths(lengths, self.batch_tokens):
            mask = np.arange(lengths[group[0]]) < np.array([[lengths[i]] for i in group])
            ids = np.full(mask.shape, self.tokenizer.pad_token_id or 0, np.int64)
            ids[mask] = np.concatenate([pieces[i] for i in group])
            inputs = (to_device(array, self.hardware.device) for array in (ids, mask.astype(int)))
            groups.append((group, to_host_async(self._encode(*inputs).half())))
        return in_order(groups, [*map(self._steps, lengths)])

    def _steps(self, tokens: int) -> int:
        return tokens

    def _encode(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.model(ids, attention_mask=mask).last_hidden_state


class SentenceEncoder(TextEncoder):
    """Two vectors for a transcript: its tokens' mean over the upper two thirds of the layers, which
    keeps what the speaker is doing, and their mean in the last layer, which keeps the topic.
    """

    def _encode(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        _, *layers = self.model(ids, attention_mask=mask, output_hidden_states=True).hidden_states
        upper = torch.stack(layers[len(layers) // 3 :]).mean(0, dtype=torch.float32)
        weights = (mask / mask.sum(1, keepdim=True))[:, None]
        return torch.cat([weights @ upper, weights @ layers[-1].float()], 1)

    def _steps(self, tokens: int) -> int:
        return 2
