"""Whisper's encoder on sound of any length up to 30 s. transformers' own pads all to that."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoConfig, WhisperFeatureExtractor

from mintood.extract.encoders.linear import Linear
from mintood.runtime.errors import MintoodError
from mintood.runtime.hardware import Hardware, empty_on_host, to_device
from mintood.runtime.pretrained import loading

SAMPLES_PER_STEP = 320


def whisper_config(folder: Path, name: str, option: str) -> Any:
    with loading(folder):
        config = AutoConfig.from_pretrained(folder, local_files_only=True)
    if config.model_type != "whisper":
        raise MintoodError(f"{name} is a {config.model_type} model. Give {option} a Whisper one.")
    return config


class WhisperEncoder:
    def __init__(self, folder: Path, network: Any, hardware: Hardware) -> None:
        """`network` is the encoder of the model in `folder`."""
        with loading(folder):
            extractor = WhisperFeatureExtractor.from_pretrained(folder, local_files_only=True)
        hardware.move(network)
        for layer in network.layers:
            layer.fc1, layer.activation_fn = Linear(layer.fc1, gelu=True), torch.nn.Identity()
            layer.fc2 = Linear(layer.fc2)
        self.network, self.hardware = network, hardware
        self.filters = torch.tensor(extractor.mel_filters.T).to(hardware.device, torch.float32)
        self.window = torch.hann_window(extractor.n_fft, device=hardware.device)

    def __call__(self, pieces: Sequence[np.ndarray], steps: int) -> Tensor:
        return self.network.layer_norm(deque(self.layers(pieces, steps), maxlen=1)[0])

    def layers(
        self, pieces: Sequence[np.ndarray], steps: int, mask: Tensor | None = None
    ) -> Iterator[Tensor]:
        """Each layer's (pieces, steps, width), with silence after each piece. `mask` is of the
        (pieces, steps) that are attended to.
        """
        network, spectra = self.network, self._log_mel(pieces, steps).to(self.hardware.dtype)
        states = F.gelu(network.conv2(F.gelu(network.conv1(spectra)))).mT.contiguous()
        states += network.embed_positions.weight[:steps]
        for layer in network.layers:
            yield (states := layer(states, None if mask is None else mask[:, None, None]))

    def _log_mel(self, pieces: Sequence[np.ndarray], steps: int) -> Tensor:
        """As the feature extractor's, which would copy them back from a GPU."""
        device, size = self.hardware.device, len(self.window)
        sound = empty_on_host((len(pieces), steps * SAMPLES_PER_STEP), torch.float32, device)
        for row, piece in zip(sound.numpy(), pieces, strict=True):
            row[: len(piece)], row[len(piece) :] = piece, 0
        hop, sound = SAMPLES_PER_STEP // 2, to_device(sound, device)
        waves = torch.stft(sound, size, hop, window=self.window, return_complex=True)[..., :-1]
        spectra = (self.filters @ (waves.real**2 + waves.imag**2)).clamp(1e-10).log10()
        return spectra.maximum(spectra.amax((1, 2), keepdim=True) - 8) / 4 + 1
