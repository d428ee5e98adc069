"""Frames to one vector each, through Swin or any other image model of timm's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch

from mintood.extract.decode import Picture
from mintood.extract.encoders.batching import Pending
from mintood.runtime.errors import MintoodError
from mintood.runtime.hardware import BatchLimit, Hardware, fetch, send
from mintood.runtime.pretrained import loading
from mintood.runtime.weights import read_config
from mintood.store.recipe import VideoRecipe


class VideoEncoder:
    def __init__(self, folder: Path, recipe: VideoRecipe, hardware: Hardware) -> None:
        if "architecture" not in read_config(folder):
            raise MintoodError(
                f"{recipe.model.name} is not in timm's format. Give --video-model a name that "
                "starts with timm/, or a folder that timm saved."
            )
        timm.layers.set_fused_attn(True, experimental=True)  # off by default for Swin
        with loading(folder):
            # Asked for num_classes=0, timm would stop checking that every weight is there.
            self.model = timm.create_model(f"local-dir:{folder}", pretrained=True)
            self.model.reset_classifier(0)  # type: ignore[operator]
        hardware.place(self.model.eval(), hardware.dtype)
        config = timm.data.resolve_model_data_config(self.model)
        self.picture = Picture(
            config["input_size"][-1],
            min(config["crop_pct"], 1),
            config["interpolation"],
            recipe.fps,
        )
        mean, deviation = (
            torch.tensor(config[name]).to(hardware.device) for name in ("mean", "std")
        )
        self.scale, self.shift = 1 / (255 * deviation), -mean / deviation
        self.hardware = hardware
        self.limit = BatchLimit(256 if hardware.is_gpu else 8)

    @torch.inference_mode()
    def __call__(self, pieces: Sequence[np.ndarray]) -> Pending:
        """Each piece is one uint8 frame of (size, size, 3)."""
        frames = send(np.stack(pieces), self.hardware.device)
        frames = torch.addcmul(self.shift, frames, self.scale).to(self.hardware.dtype)
        vectors = fetch(self.model(frames.permute(0, 3, 1, 2)).half())
        return lambda: list(vectors()[:, None])
