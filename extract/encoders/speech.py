"""Sound to words, through Whisper."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from mintood.extract.encoders.batching import Pending
from mintood.extract.media.decode import SAMPLE_RATE
from mintood.runtime.errors import UsageError
from mintood.runtime.hardware import BatchLimit, Hardware
from mintood.runtime.pretrained import load_pretrained, loading
from mintood.store.recipe import Config

WINDOW = 30 * SAMPLE_RATE
STEP = SAMPLE_RATE // 20
NO_SPEECH = 0.6
"""Past this probability, as in Whisper's own transcriber, a window holds no speech."""
TOKENS_PER_SECOND = 15
"""More than anyone speaks. It ends the loops that Whisper falls into."""
HEAD_START = 6.0
"""In log-odds, for the store's usual language, over a window of a second. A longer one tells more,
and has this divided by its seconds.
"""


class Transcriber:
    def __init__(self, folder: Path, recipe: Config, hardware: Hardware) -> None:
        with loading(folder):
            self.processor = WhisperProcessor.from_pretrained(folder, local_files_only=True)
        self.model = load_pretrained(folder, WhisperForConditionalGeneration, dtype=hardware.dtype)
        hardware.move(self.model)
        self.config = self.model.generation_config
        self.languages = getattr(self.config, "lang_to_id", {})
        if not getattr(self.config, "is_multilingual", False):
            self.languages = {}
        if (language := recipe["language"]) and self.languages:
            code = TO_LANGUAGE_CODE.get(language.lower(), language.lower())
            if (token := f"<|{code}|>") not in self.languages:
                raise UsageError(f"Whisper has no language {language!r}. Try en, de or zh.")
            self.languages = {token: self.languages[token]}
        usual = f"<|{recipe.get('usual_language')}|>"
        self.is_usual = [token == usual for token in self.languages]
        self.prompt = self._prompt(recipe.get("vocabulary", ()))
        self.hardware = hardware
        self.limit = BatchLimit(hardware.batch_size(64, 4))

    def windows(self, samples: np.ndarray) -> list[np.ndarray]:
        """Cut a clip where it is quietest, and leave out what is silence or a steady noise."""
        windows = []
        while len(samples) > WINDOW:
            earliest = WINDOW * 2 // 3
            cut = earliest + STEP * int(_loudness(samples[earliest:WINDOW]).argmin())
            windows.append(samples[:cut])
            samples = samples[cut:]
        return [window for window in (*windows, samples) if _may_be_speech(window)]

    @torch.inference_mode()
    def language_votes(self, pieces: Sequence[np.ndarray]) -> Counter[str]:
        """Each language's probability, summed over the pieces that hold speech."""
        if not self.languages:
            return Counter()
        logits = _Decoder(self.model, self._encode(pieces))(self.config.decoder_start_token_id)
        votes = logits[~self._has_no_speech(logits)][:, [*self.languages.values()]].softmax(1)
        codes = (token.strip("<|>") for token in self.languages)
        return +Counter(dict(zip(codes, votes.sum(0).tolist(), strict=True)))

    @torch.inference_mode()
    def __call__(self, pieces: Sequence[np.ndarray]) -> Pending:
        """Each result is UTF-8, as uint8 of (bytes, 1)."""
        encoded = self._encode(pieces)
        tokens = self._greedy(encoded, [len(piece) / SAMPLE_RATE for piece in pieces])
        texts = self.processor.batch_decode(tokens, skip_special_tokens=True)
        return lambda: [np.frombuffer(text.encode(), np.uint8)[:, None] for text in texts]

    def _prompt(self, vocabulary: Sequence[str]) -> list[int]:
        """The terms as what was said before the clip, which Whisper then spells alike."""
        if not vocabulary:
            return []
        tokenizer = self.processor.tokenizer
        words = f" {', '.join(vocabulary)}."
        tokens = tokenizer.encode(words, add_special_tokens=False, split_special_tokens=True)
        if len(tokens) > (limit := self.model.config.max_target_positions // 2 - 1):
            raise UsageError(
                f"The vocabulary takes {len(tokens):,} tokens, and Whisper reads {limit}. Keep the "
                "terms that it gets wrong."
            )
        return [tokenizer.convert_tokens_to_ids("<|startofprev|>"), *tokens]

    def _encode(self, pieces: Sequence[np.ndarray]) -> torch.Tensor:
        device, dtype = self.hardware.device, self.hardware.dtype
        spectra = self.processor.feature_extractor(
            list(pieces), sampling_rate=SAMPLE_RATE, return_tensors="pt", device=str(device)
        ).input_features.to(device, dtype)
        return self.model.get_encoder()(spectra).last_hidden_state

    def _has_no_speech(self, first_logits: torch.Tensor) -> torch.Tensor:
        return first_logits.softmax(1)[:, self.config.no_timestamps_token_id - 1] > NO_SPEECH

    def _greedy(self, encoded: torch.Tensor, seconds: list[float]) -> list[list[int]]:
        """`generate` would hide the no-speech score, and has one token limit for a whole batch."""
        config, device = self.config, encoded.device
        step = _Decoder(self.model, encoded)
        logits = step(config.decoder_start_token_id)
        finished = self._has_no_speech(logits)
        if self.prompt:  # only now, since it would sway the language and the no-speech score
            step = _Decoder(self.model, encoded)
            step([*self.prompt, config.decoder_start_token_id])
        if self.languages:
            languages = torch.tensor(list(self.languages.values()), device=device)
            leads = torch.tensor([HEAD_START / max(x, 1) for x in seconds], device=device)
            odds = logits[:, languages] + leads[:, None] * torch.tensor(
                self.is_usual, device=device
            )
            step(languages[odds.argmax(1)])
            step(config.task_to_id["transcribe"])
        logits = step(config.no_timestamps_token_id)
        logits[:, config.begin_suppress_tokens or []] = -math.inf

        end = config.eos_token_id
        max_tokens = [math.ceil(length * TOKENS_PER_SECOND) + 4 for length in seconds]
        allowed = torch.tensor(max_tokens, device=device)
        tokens = []
        for count in range(1, self.model.config.max_target_positions - 4 - len(self.prompt)):
            logits[:, config.suppress_tokens or []] = -math.inf
            tokens.append(logits[:, : end + 1].argmax(1).masked_fill(finished, end))
            finished |= (tokens[-1] == end) | (count >= allowed)
            if finished.all():
                break
            logits = step(tokens[-1])
        return torch.stack(tokens, 1).tolist()


class _Decoder:
    """Whisper's decoder for one batch, which remembers the tokens that it was given."""

    def __init__(self, model: Any, encoded: torch.Tensor) -> None:
        self.model, self.encoded, self.cache = model, encoded, None

    def __call__(self, tokens: torch.Tensor | list[int] | int) -> torch.Tensor:
        """The next logits, after a token for each piece, or the same one or more for all."""
        ids = torch.as_tensor(tokens, device=self.encoded.device)
        ids = (
            ids[:, None] if torch.is_tensor(tokens) else ids.expand(len(self.encoded), ids.numel())
        )
        # By position, since releases of transformers name the cache differently.
        found = self.model.model.decoder(ids, None, self.encoded, self.cache, use_cache=True)
        states, self.cache = found[:2]
        return self.model.proj_out(states[:, -1]).float()


def _loudness(samples: np.ndarray) -> np.ndarray:
    return samples[: len(samples) // STEP * STEP].reshape(-1, STEP).std(1)


def _may_be_speech(samples: np.ndarray) -> bool:
    """Whisper invents words for silence, hum and hiss. Unlike speech, those never rise and fall."""
    loudness = _loudness(samples)
    return len(loudness) > 1 and loudness.max() > max(1e-4, 1.5 * np.percentile(loudness, 10))
