"""Frames to one vector each, through Swin or any other image model."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from timm.models.swin_transformer import SwinTransformer

from mintood.extract.encoders.batching import Pending
from mintood.extract.encoders.image_models import load_image_model
from mintood.extract.encoders.swin import rearrange
from mintood.runtime.hardware import BatchLimit, Hardware, fetch, send, staging
from mintood.store.recipe import VideoRecipe


class VideoEncoder:
    def __init__(self, folder: Path, recipe: VideoRecipe, hardware: Hardware) -> None:
        self.model, preprocessing = load_image_model(folder, recipe.model.name)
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
        picture, *statistics = preprocessing
        self.picture = picture._replace(fps=recipe.fps)
        mean, deviation = (torch.tensor(each).to(hardware.device) for each in statistics)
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
