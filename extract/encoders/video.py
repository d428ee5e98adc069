"""Frames to one vector each, through Swin or any other image model of timm's."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
from timm.models.swin_transformer import SwinTransformer

from mintood.extract.decode import Picture
from mintood.extract.encoders.batching import Pending
from mintood.extract.encoders.swin import rearrange
from mintood.runtime.errors import MintoodError
from mintood.runtime.hardware import (
    BatchLimit,
    Hardware,
    Unfilled,
    fetch,
    send,
    staging,
)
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
        with loading(folder), Unfilled():
            # Asked for num_classes=0, timm would stop checking that every weight is there.
            self.model = timm.create_model(f"local-dir:{folder}", pretrained=True)
            self.model.reset_classifier(0)  # type: ignore[operator]
        # bf16 would round a dark or plain picture's few shades together, so its patches are
        # embedded in fp32.
        stem = copy.deepcopy(getattr(self.model, "patch_embed", None))
        hardware.place(self.model.eval(), hardware.dtype)
        self.pixel_dtype = hardware.dtype
        if isinstance(self.model, SwinTransformer) and stem:
            hardware.place(stem.eval())
            stem.register_forward_hook(lambda _, __, patches: patches.to(hardware.dtype))
            self.model.patch_embed, self.pixel_dtype = stem, torch.float32
            rearrange(self.model)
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
        self.limit = BatchLimit(hardware.batch(256, 4))

    @torch.inference_mode()
    def __call__(self, pieces: Sequence[np.ndarray]) -> Pending:
        """Each piece is one uint8 frame of (size, size, 3)."""
        device = self.hardware.device
        pixels = staging((len(pieces), *pieces[0].shape), torch.uint8, device)
        np.stack(pieces, out=pixels.numpy())
        frames = torch.addcmul(self.shift, send(pixels, device), self.scale).to(self.pixel_dtype)
        vectors = fetch(self.model(frames.permute(0, 3, 1, 2)).half())
        return lambda: list(vectors()[:, None])
