"""Sound to words, through Whisper."""

import math
from collections.abc import Sequence
from pathlib import Path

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
    def __call__(self, pieces: Sequence[np.ndarray]) -> Pending:
        """Each result is UTF-8, as uint8 of (bytes, 1)."""
        device, dtype = self.hardware.device, self.hardware.dtype
        spectra = self.processor.feature_extractor(
            list(pieces), sampling_rate=SAMPLE_RATE, return_tensors="pt", device=str(device)
        ).input_features.to(device, dtype)
        encoded = self.model.get_encoder()(spectra).last_hidden_state
        max_tokens = [
            math.ceil(len(piece) / SAMPLE_RATE * TOKENS_PER_SECOND) + 4 for piece in pieces
        ]
        texts = self.processor.batch_decode(
            self._greedy(encoded, max_tokens), skip_special_tokens=True
        )
        return lambda: [np.frombuffer(text.encode(), np.uint8)[:, None] for text in texts]

    def _greedy(self, encoded: torch.Tensor, max_tokens: list[int]) -> list[list[int]]:
        """`generate` would hide the no-speech score, and has one token limit for a whole batch."""
        config, device, cache = self.config, encoded.device, None

        def step(token: torch.Tensor | int) -> torch.Tensor:
            nonlocal cache
            ids = torch.as_tensor(token, device=device).expand(len(encoded))[:, None]
            # By position, since releases of transformers name the cache differently.
            states, cache = self.model.model.decoder(ids, None, encoded, cache, use_cache=True)[:2]
            return self.model.proj_out(states[:, -1]).float()

        logits = step(config.decoder_start_token_id)
        finished = logits.softmax(1)[:, config.no_timestamps_token_id - 1] > NO_SPEECH
        if self.languages:
            languages = torch.tensor(list(self.languages.values()), device=device)
            step(languages[logits[:, languages].argmax(1)])
            step(config.task_to_id["transcribe"])
        logits = step(config.no_timestamps_token_id)
        logits[:, config.begin_suppress_tokens or []] = -math.inf

        end = config.eos_token_id
        allowed = torch.tensor(max_tokens, device=device)
        tokens = []
        for count in range(1, self.model.config.max_target_positions - 4):
            logits[:, config.suppress_tokens or []] = -math.inf
            tokens.append(logits[:, : end + 1].argmax(1).masked_fill(finished, end))
            finished |= (tokens[-1] == end) | (count >= allowed)
            if finished.all():
                break
            logits = step(tokens[-1])
        return torch.stack(tokens, 1).tolist()


def _loudness(samples: np.ndarray) -> np.ndarray:
    return samples[: len(samples) // STEP * STEP].reshape(-1, STEP).std(1)


def _may_be_speech(samples: np.ndarray) -> bool:
    """Whisper invents words for silence, hum and hiss. Unlike speech, those never rise and fall."""
    loudness = _loudness(samples)
    return len(loudness) > 1 and loudness.max() > max(1e-4, 1.5 * np.percentile(loudness, 10))
