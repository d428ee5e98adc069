"""Loading an image model in timm's or transformers' format, with its own preprocessing."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from safetensors.torch import load_file
from timm.models.swin_transformer import SwinTransformer, checkpoint_filter_fn
from torch import Tensor, nn

from mintood.extract.media.decode import FrameFormat
from mintood.runtime.errors import MintoodError
from mintood.runtime.hardware import skip_init
from mintood.runtime.pretrained import load_pretrained, loading
from mintood.runtime.weights import read_config, weight_files

_INTERPOLATIONS = ("neighbor", "lanczos", "bilinear", "bicubic", "area", "bicubic")
"""ffmpeg's names for Pillow's filters, by their numbers."""
_SWIN_NAMES = {
    r"^(swin\.)?(encoder\.)?": "",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.norm": "patch_embed.norm",
    "attention.output.dense": "attn.proj",
    "attention.self": "attn",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "^layernorm": "norm",
}
"""From the names in a checkpoint of transformers' to the original Swin's, in this order."""


class Preprocessing(NamedTuple):
    frame_format: FrameFormat
    mean: tuple[float, ...]
    std: tuple[float, ...]
    """Both of pixels from 0 to 1."""


def load_image_model(folder: Path, name: str) -> tuple[nn.Module, Preprocessing]:
    """A network from (frames, 3, size, size) to (frames, width). `name` is for messages."""
    if "architecture" in read_config(folder):
        return _from_timm(folder)
    preprocessing = _read_processor(folder, name)
    size = preprocessing.frame_format.size
    return _swin_in_timm(folder, size) or _checked(_Pooled(folder), size, name), preprocessing


@torch.inference_mode()
def _checked(model: nn.Module, size: int, name: str) -> nn.Module:
    """Try a frame twice. Models of whole videos, segmenters and masked autoencoders fail."""
    frames = torch.linspace(-1, 1, 3 * size**2).view(1, 3, size, size).repeat(2, 1, 1, 1)
    unsuitable = MintoodError(
        f"{name} does not give one fixed vector for a picture. Give --video-model an image "
        "classifier or backbone, such as Swin, ViT, DINOv2 or ResNet."
    )
    try:
        vectors = model(frames)
    except Exception as error:
        raise unsuitable from error
    if vectors.dim() != 2 or (vectors[0] - vectors[1]).norm() > 1e-3 * vectors[0].norm():
        raise unsuitable
    return model


def _from_timm(folder: Path) -> tuple[nn.Module, Preprocessing]:
    with loading(folder), skip_init():
        # Asked for num_classes=0, timm would stop checking that every weight is there.
        model = timm.create_model(f"local-dir:{folder}", pretrained=True)
        model.reset_classifier(0)  # type: ignore[operator]
    config = timm.data.resolve_model_data_config(model)
    size, crop = config["input_size"][-1], min(config["crop_pct"], 1)
    frame_format = FrameFormat(size, crop, config["interpolation"], fps=None)
    return model, Preprocessing(frame_format, config["mean"], config["std"])


def _read_processor(folder: Path, name: str) -> Preprocessing:
    if not any(folder.glob("*processor_config.json")):
        raise MintoodError(
            f"{name} has no preprocessor_config.json, so it is no image model, or was saved "
            "without its image processor. Give --video-model one in timm's or transformers' format."
        )
    from transformers import AutoImageProcessor

    with loading(folder):
        processor = AutoImageProcessor.from_pretrained(folder, local_files_only=True).to_dict()
    side, crop, squeezed = _geometry(processor)
    if not side or processor.get("do_flip_channel_order"):
        raise MintoodError(f"{name} takes no square RGB picture. Choose another model.")
    scale = 255 * processor["rescale_factor"] if processor.get("do_rescale") else 255
    normalises = processor.get("do_normalize")
    mean, std = (
        tuple((torch.tensor(processor[key] if normalises else plain).expand(3) / scale).tolist())
        for key, plain in (("image_mean", 0.0), ("image_std", 1.0))
    )
    interpolation = _INTERPOLATIONS[processor.get("resample", 2)]
    frame_format = FrameFormat(side, crop, interpolation, fps=None, in_rgb=True, squeezed=squeezed)
    return Preprocessing(frame_format, mean, std)


def _geometry(processor: dict[str, Any]) -> tuple[int | None, float, bool]:
    """The side of the square that an image processor gives, its crop, and whether it squeezes."""
    size, cropped = processor.get("size") or {}, processor.get("crop_size") or {}
    square = size.get("height") if size.get("height") == size.get("width") else None
    resized = size.get("shortest_edge") or square
    crops_square = processor.get("do_center_crop") and cropped.get("height") == cropped.get("width")
    if crops_square and resized:
        return cropped["height"], min(cropped["height"] / resized, 1), bool(square)
    if "crop_pct" in processor and resized:  # ConvNeXt's and ResNet's crop only below 384 pixels
        return (resized, processor["crop_pct"], False) if resized < 384 else (resized, 1, True)
    return square, 1, True


def _swin_in_timm(folder: Path, size: int) -> nn.Module | None:
    """The same network in timm's modules, for the tuned path. None if timm has no such Swin."""
    config = read_config(folder)
    usual = {"hidden_act": "gelu", "layer_norm_eps": 1e-5, "use_absolute_embeddings": False}
    is_usual = all(config.get(key, value) == value for key, value in usual.items())
    if config.get("model_type") != "swin" or not is_usual:
        return None
    with loading(folder), skip_init():
        last_side = size / config["patch_size"] / 2 ** (len(config["depths"]) - 1)
        if last_side % config["window_size"]:  # the two libraries pad windows differently
            return None
        shape = "patch_size embed_dim depths num_heads window_size mlp_ratio qkv_bias"
        model = SwinTransformer(size, num_classes=0, **{key: config[key] for key in shape.split()})
        model.load_state_dict(checkpoint_filter_fn(_original_swin_weights(folder), model))
    return model


def _original_swin_weights(folder: Path) -> dict[str, Tensor]:
    """Read from the files: the names in memory change between releases of transformers."""
    weights = {}
    for path in weight_files(folder):
        is_safetensors = path.suffix == ".safetensors"
        saved = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
        for name, tensor in saved.items():
            for pattern, replacement in _SWIN_NAMES.items():
                name = re.sub(pattern, replacement, name)
            if name.startswith(("patch_embed.", "layers.", "norm.")):  # not a task's head
                weights[name] = tensor
    for name in [name for name in weights if ".query." in name]:
        pieces = [weights.pop(name.replace("query", piece)) for piece in ("query", "key", "value")]
        weights[name.replace("query", "qkv")] = torch.cat(pieces)
    return weights


class _Pooled(nn.Module):
    """An image model of transformers', as one vector for each frame."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        model = load_pretrained(folder, dtype=torch.float32)
        self.model = getattr(model, "vision_model", model)  # CLIP's and SigLIP's have text too
        # ViT's pooler is a layer that its classifiers do not train, and so is often random.
        if any(name.startswith("pooler.dense") for name, _ in self.model.named_parameters()):
            self.model.pooler = None

    def forward(self, frames: Tensor) -> Tensor:
        output = self.model(pixel_values=frames)
        pooled = getattr(output, "pooler_output", None)
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)
