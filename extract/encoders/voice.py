"""Sound to the means over time of the lower layers of Whisper's encoder, side by side."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from transformers import WhisperModel

from mintood.extract.encoders.batching import Pending, in_order, similar_lengths
from mintood.extract.encoders.whisper import SAMPLES_PER_STEP, WhisperEncoder, whisper_config
from mintood.extract.media.decode import SAMPLE_RATE
from mintood.runtime.hardware import BatchLimit, Hardware, to_device, to_host_async
from mintood.runtime.pretrained import load_pretrained
from mintood.store.recipe import Config

WINDOW_SECONDS = 20
SILENT_STEPS = 4
"""Added even to a batch's longest piece, so that the convolutions find the same after each."""


class VoiceEncoder:
    def __init__(self, folder: Path, recipe: Config, hardware: Hardware) -> None:
        config = whisper_config(folder, recipe["model"].name, "--voice-model")
        self.first, config.encoder_layers = recipe["layers"]
        config.decoder_layers = 0
        model = load_pretrained(folder, WhisperModel, config=config, dtype=hardware.dtype)
        self.encoder = WhisperEncoder(folder, model.encoder, hardware)
        self.hardware = hardware
        self.limit = BatchLimit(hardware.batch_size(64, 4))
        self.batch_steps = 32768 if hardware.is_gpu else 1024

    def windows(self, samples: np.ndarray) -> list[np.ndarray]:
        return np.array_split(samples, math.ceil(len(samples) / (WINDOW_SECONDS * SAMPLE_RATE)))

    @torch.inference_mode()
    def __call__(self, pieces: Sequence[np.ndarray]) -> Pending:
        steps = np.array([math.ceil(len(piece) / SAMPLES_PER_STEP) for piece in pieces])
        groups = [
            (group, to_host_async(self._encode([pieces[i] for i in group], steps[group]).half()))
            for group in similar_lengths(steps.tolist(), self.batch_steps)
        ]
        return in_order(groups, [1] * len(pieces))

    def _encode(self, windows: list[np.ndarray], steps: np.ndarray) -> torch.Tensor:
        padded = int(steps.max()) + SILENT_STEPS
        mask = to_device(np.arange(padded) < steps[:, None], self.hardware.device)
        weights = (mask / mask.sum(1, keepdim=True))[:, None]
        means = [weights @ states.float() for states in self.encoder.layers(windows, padded, mask)]
        return torch.cat(means[self.first - 1 :], -1)
