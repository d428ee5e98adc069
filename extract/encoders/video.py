"""Frames to one vector each, through Swin or any other image model."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.models.swin_transformer import SwinTransformer
from torch import Tensor
from torch.nn import functional as F

from mintood.extract.encoders.batching import Pending
from mintood.extract.encoders.image_models import load_image_model
from mintood.extract.encoders.swin import rearrange
from mintood.runtime.hardware import BatchLimit, Hardware, empty_on_host, to_device, to_host_async
from mintood.store.recipe import Config


class VideoEncoder:
    def __init__(self, folder: Path, recipe: Config, hardware: Hardware) -> None:
        self.model, preprocessing = load_image_model(folder, recipe["model"].name)
        # bf16 would round a dark or plain picture's few shades together, so its patches are
        # embedded in fp32.
        stem = copy.deepcopy(getattr(self.model, "patch_embed", None))
        hardware.move(self.model.eval(), hardware.dtype)
        self.pixel_dtype = hardware.dtype
        if isinstance(self.model, SwinTransformer) and stem:
            hardware.move(stem.eval())
            stem.register_forward_hook(lambda _, __, patches: patches.to(hardware.dtype))
            self.model.patch_embed, self.pixel_dtype = stem, torch.float32
            rearrange(self.model)
        self.frame_format = preprocessing.frame_format.sampled(
            recipe["fps"], recipe.get("crop") == "face", recipe.get("decode") == "reference"
        )
        self.halves_width = 0
        """The last so many columns of its results are `FaceArrays.halves`."""
        if self.frame_format.face and isinstance(self.model, SwinTransformer):
            self.halves_width = self.model.num_features * (len(self.model.layers) > 1)
        mean, std = torch.tensor([preprocessing.mean, preprocessing.std]).to(hardware.device)
        self.scale, self.shift = 1 / (255 * std), -mean / std
        self.hardware = hardware
        self.limit = BatchLimit(hardware.batch_size(256, 4))

    @torch.inference_mode()
    def __call__(self, pieces: Sequence[np.ndarray]) -> Pending:
        """Each piece is one uint8 frame of (size, size, 3)."""
        device = self.hardware.device
        pixels = empty_on_host((len(pieces), *pieces[0].shape), torch.uint8, device)
        np.stack(pieces, out=pixels.numpy())
        frames = torch.addcmul(self.shift, to_device(pixels, device), self.scale)
        network = self._with_halves if self.halves_width else self.model
        vectors = to_host_async(network(frames.to(self.pixel_dtype).permute(0, 3, 1, 2)).half())
        return lambda: list(vectors()[:, None])

    def _with_halves(self, frames: Tensor) -> Tensor:
        """Swin's last stage tells who a face is. Its expression shows better in the one before,
        with the eyes and the mouth pooled apart.
        """
        swin: Any = self.model
        states = swin.layers[:-1](swin.patch_embed(frames))
        side = states.shape[1]
        middle = states[:, side // 7 : side - side // 14, side * 3 // 14 : side - side * 3 // 14]
        middle = F.layer_norm(middle.float(), middle.shape[-1:])
        halves = [half.mean((1, 2)) for half in middle.tensor_split([side // 2 - side // 7], 1)]
        return torch.cat([swin.forward_head(swin.norm(swin.layers[-1](states))), *halves], 1)
