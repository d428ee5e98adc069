"""Sound to words, through Whisper."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import AutoTokenizer, WhisperForConditionalGeneration
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from mintood.extract.encoders.batching import Pending
from mintood.extract.encoders.repeats import Repeats
from mintood.extract.encoders.whisper import SAMPLES_PER_STEP, WhisperEncoder, whisper_config
from mintood.extract.encoders.whisper_decoder import Decoding, WhisperDecoder
from mintood.extract.media.decode import SAMPLE_RATE
from mintood.runtime.errors import UsageError
from mintood.runtime.hardware import BatchLimit, Hardware, to_device, to_host_async
from mintood.runtime.pretrained import load_pretrained, loading
from mintood.store.recipe import Config

WINDOW = 30 * SAMPLE_RATE
MIN_SILENCE = 2 * SAMPLE_RATE
"""After a piece in one of the `short_windows`. With less, Whisper does not know where to stop."""
SHORT_WINDOW_WIDTHS = 512, 768
"""Of base and small. Tiny makes more errors in short windows, and larger ones are unmeasured."""
STEP = SAMPLE_RATE // 20
NO_SPEECH = 0.6
"""Past this probability, as in Whisper's own transcriber, a window may hold no speech."""
MIN_SURE_TOKENS = 7
"""Its words are then kept if they reach the recipe's `sure_log_prob`, and are at least so many.
What Whisper invents for noise is short, or unsure.
"""
UNSURE_LOG_PROB, REPEATED_TOKENS = -0.8, 3
"""Words from a short window that are less sure than this, or that repeat so many tokens, are made
again from a full one.
"""
TOKENS_PER_SECOND = 15
"""More than anyone speaks. It ends the loops that Whisper falls into."""
TOKENS_BETWEEN_WAITS = 8
"""A GPU is asked only so often which pieces have ended."""
HEAD_START = 6.0
"""In log-odds, for the store's usual language, over a window of a second. A longer one tells more,
and has this divided by its seconds.
"""


class Hypothesis(NamedTuple):
    tokens: list[int]
    log_prob: float
    """The mean for a token."""
    may_be_noise: bool
    has_ended: bool
    """False if it ran into the token limit."""

    @property
    def loops(self) -> bool:
        phrases = [*zip(*(self.tokens[at:] for at in range(REPEATED_TOKENS)), strict=False)]
        return not self.has_ended or len(set(phrases)) < len(phrases)

    @property
    def is_suspect(self) -> bool:
        return self.may_be_noise or self.loops or self.log_prob < UNSURE_LOG_PROB

    def is_speech(self, sure_log_prob: float) -> bool:
        is_sure = len(self.tokens) >= MIN_SURE_TOKENS and self.log_prob > sure_log_prob
        return not self.may_be_noise or (is_sure and not self.loops)


class Transcriber:
    def __init__(self, folder: Path, recipe: Config, hardware: Hardware) -> None:
        config = whisper_config(folder, recipe["model"].name, "--transcribe")
        with loading(folder):
            self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, local_files_only=True)
        model = load_pretrained(folder, WhisperForConditionalGeneration, dtype=hardware.dtype)
        hardware.move(model)
        self.encoder = WhisperEncoder(folder, model.model.encoder, hardware)
        self.decoder = WhisperDecoder(model)
        self.config, self.max_positions = model.generation_config, config.max_target_positions
        self.hardware = hardware
        self.limit = BatchLimit(hardware.batch_size(256, 24))
        short = recipe.get("short_windows", ()) if config.d_model in SHORT_WINDOW_WIDTHS else ()
        self.short_windows = [SAMPLE_RATE * seconds for seconds in short]
        self.sure_log_prob = recipe.get("sure_log_prob", math.inf)
        self.max_repeats = recipe.get("max_repeats", self.max_positions + 1)

        self.languages = _languages(self.config, recipe["language"])
        usual = f"<|{recipe.get('usual_language')}|>"
        self.is_usual = self._tensor([token == usual for token in self.languages])
        self.language_ids = self._tensor([*self.languages.values()])
        self.prompt = self._prompt(recipe.get("vocabulary", ()))
        self.suppressed, self.suppressed_at_first = (
            self._tensor(
                np.where(np.isin(range(self.config.eos_token_id + 1), ids), -np.inf, 0)
            ).float()
            for ids in (self.config.suppress_tokens or [], self.config.begin_suppress_tokens or [])
        )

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
        first = [
            self._start(self._encode(pieces, rows, size), 1)[1]
            for rows, size in self._batches(self._sizes(pieces))
        ]
        logits = torch.cat(first)
        votes = logits[~self._has_no_speech(logits)][:, self.language_ids].softmax(1)
        codes = (token.strip("<|>") for token in self.languages)
        return +Counter(dict(zip(codes, votes.sum(0).tolist(), strict=True)))

    @torch.inference_mode()
    def __call__(self, pieces: Sequence[np.ndarray]) -> Pending:
        """Each result is UTF-8, as uint8 of (bytes, 1)."""
        found = self._transcribe(pieces, sizes := self._sizes(pieces))
        short = (row for row in sizes if sizes[row] < WINDOW)
        found |= self._transcribe(pieces, {row: WINDOW for row in short if found[row].is_suspect})
        tokens = [x.tokens * x.is_speech(self.sure_log_prob) for _, x in sorted(found.items())]
        texts = (self.tokenizer.decode(own).encode() for own in tokens)
        return lambda: [np.frombuffer(text, np.uint8)[:, None] for text in texts]

    def _prompt(self, vocabulary: Sequence[str]) -> list[int]:
        """The terms as what was said before the clip, which Whisper then spells alike."""
        if not vocabulary:
            return []
        tokenizer = self.tokenizer
        words = f" {', '.join(vocabulary)}."
        tokens = tokenizer.encode(words, add_special_tokens=False, split_special_tokens=True)
        if len(tokens) > (limit := self.max_positions // 2 - 1):
            raise UsageError(
                f"The vocabulary takes {len(tokens):,} tokens, and Whisper reads {limit}. Keep the "
                "terms that it gets wrong."
            )
        return [tokenizer.convert_tokens_to_ids("<|startofprev|>"), *tokens]

    def _sizes(self, pieces: Sequence[np.ndarray]) -> dict[int, int]:
        """The samples that each piece is padded to. Only its own length counts."""
        needed = enumerate(len(piece) + MIN_SILENCE for piece in pieces)
        return {
            row: min((size for size in self.short_windows if size >= least), default=WINDOW)
            for row, least in needed
        }

    def _batches(self, sizes: dict[int, int]) -> Iterator[tuple[list[int], int]]:
        """Rows of one size, and that size."""
        for size in set(sizes.values()):
            yield [row for row in sizes if sizes[row] == size], size

    def _transcribe(
        self, pieces: Sequence[np.ndarray], sizes: dict[int, int]
    ) -> dict[int, Hypothesis]:
        found: dict[int, Hypothesis] = {}
        for rows, size in self._batches(sizes):
            seconds = np.array([len(pieces[row]) / SAMPLE_RATE for row in rows])
            found.update(
                zip(rows, self._greedy(self._encode(pieces, rows, size), seconds), strict=True)
            )
        return found

    def _encode(self, pieces: Sequence[np.ndarray], rows: list[int], size: int) -> Tensor:
        count = len(rows) if self.hardware.is_gpu else 1  # a CPU's cache holds no more
        batches = (
            [pieces[row] for row in rows[at : at + count]] for at in range(0, len(rows), count)
        )
        return torch.cat([self.encoder(batch, size // SAMPLES_PER_STEP) for batch in batches])

    def _tensor(self, values: Any) -> Tensor:
        return to_device(np.array(values), self.hardware.device)

    def _start(self, encoded: Tensor, max_tokens: int) -> tuple[Decoding, Tensor]:
        """Also gives the first logits, which tell the language and whether there is speech."""
        step = Decoding(self.decoder, encoded, max_tokens)
        return step, step(self._tensor([[self.config.decoder_start_token_id]] * len(encoded)))

    def _has_no_speech(self, first_logits: Tensor) -> Tensor:
        return first_logits.softmax(1)[:, self.config.no_timestamps_token_id - 1] > NO_SPEECH

    def _opening(self, first_logits: Tensor, seconds: np.ndarray) -> Tensor:
        """(pieces, tokens): those between the start and the words."""
        config, count = self.config, len(seconds)
        if not self.languages:
            return self._tensor([[config.no_timestamps_token_id]] * count)
        leads = self._tensor(HEAD_START / seconds.clip(1))[:, None] * self.is_usual
        languages = self.language_ids[(first_logits[:, self.language_ids] + leads).argmax(1)]
        rest = [config.task_to_id["transcribe"], config.no_timestamps_token_id]
        return torch.cat([languages[:, None], self._tensor([rest] * count)], 1)

    def _greedy(self, encoded: Tensor, seconds: np.ndarray) -> list[Hypothesis]:
        """`generate` would hide the no-speech score, and has one token limit for a whole batch."""
        end, room = self.config.eos_token_id, self.max_positions - 5 - len(self.prompt)
        limits = (np.ceil(seconds * TOKENS_PER_SECOND).astype(int) + 4).clip(max=room)
        step, logits = self._start(encoded, len(self.prompt) + 4 + limits.max())
        may_be_noise, opening = self._has_no_speech(logits), self._opening(logits, seconds)
        if self.prompt:  # only now, since it would sway the language and the no-speech score
            step.length = 0
            step(self._tensor([[*self.prompt, self.config.decoder_start_token_id]] * len(seconds)))
        logits = step(opening)[:, : end + 1] + self.suppressed_at_first

        tokens = torch.full((len(seconds), limits.max()), end, device=encoded.device)
        rows, allowed = self._tensor(range(len(seconds))), self._tensor(limits)
        log_probs = torch.zeros(len(seconds), device=encoded.device)
        finished = torch.zeros_like(may_be_noise)
        repeats = Repeats(len(seconds), self.max_repeats, encoded.device)
        period = TOKENS_BETWEEN_WAITS if self.hardware.is_gpu else 1
        for count in range(1, limits.max() + 1):
            log_prob, latest = repeats.forbid(logits + self.suppressed).log_softmax(1).max(1)
            tokens[rows, count - 1] = latest = latest.masked_fill(finished, end)
            repeats.add(latest)
            log_probs.index_add_(0, rows, log_prob.masked_fill(finished, 0))
            finished |= (latest == end) | (allowed <= count)
            if count % period == 0 or count == limits.max():
                if not len(going := np.flatnonzero(~to_host_async(finished)())):
                    break
                if len(going) <= 0.75 * len(rows):
                    step.keep(kept := self._tensor(going))
                    repeats.keep(kept)
                    rows, allowed, finished, latest = (
                        x[kept] for x in (rows, allowed, finished, latest)
                    )
            logits = step(latest[:, None])[:, : end + 1]
        words = [[token for token in padded if token != end] for padded in tokens.tolist()]
        found = zip(words, log_probs.tolist(), may_be_noise.tolist(), limits, strict=True)
        return [
            Hypothesis(own, total / (len(own) + 1), is_noise, len(own) < limit)
            for own, total, is_noise, limit in found
        ]


def _languages(config: Any, language: str | None) -> dict[str, int]:
    """The ids of the languages' tokens to choose from. None for a model of English alone."""
    if not getattr(config, "is_multilingual", False):
        return {}
    if not language:
        return config.lang_to_id
    token = f"<|{TO_LANGUAGE_CODE.get(language.lower(), language.lower())}|>"
    if token not in config.lang_to_id:
        raise UsageError(f"Whisper has no language {language!r}. Try en, de or zh.")
    return {token: config.lang_to_id[token]}


def _loudness(samples: np.ndarray) -> np.ndarray:
    return samples[: len(samples) // STEP * STEP].reshape(-1, STEP).std(1)


def _may_be_speech(samples: np.ndarray) -> bool:
    """Whisper invents words for silence, hum and hiss. Unlike speech, those never rise and fall."""
    loudness = _loudness(samples)
    return len(loudness) > 1 and loudness.max() > max(1e-4, 1.5 * np.percentile(loudness, 10))
