"""The baselines: the same work done the obvious way, in fp32. Rates are clips a second."""

import subprocess
import time
import timeit
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import joblib
import numpy as np
import timm
import torch
import transformers
from torch import nn

SWIN = "swin_base_patch4_window7_224"
MINTREC_PADDED = {"text": (30, 768), "video": (230, 1024), "audio": (480, 768)}


def _decoder(clip: Path, *options: str) -> list[str]:
    ffmpeg = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error"]
    return [*ffmpeg, *options, "-i", str(clip.absolute())]


@torch.inference_mode()
def extraction(clips: Sequence[Path], device: torch.device, fps: int | None = None) -> float:
    """A clip at a time: decode the picture, run Swin-B, decode the sound, run WavLM."""
    swin = timm.create_model(SWIN, num_classes=0).to(device).eval()
    wavlm = transformers.AutoModel.from_config(transformers.WavLMConfig()).to(device).eval()
    square = "scale=248:248:force_original_aspect_ratio=increase,crop=224:224"

    def piped(clip: Path, options: str, dtype: torch.dtype) -> torch.Tensor:
        raw = subprocess.check_output([*_decoder(clip), *options.split(), "pipe:"])
        return torch.frombuffer(bytearray(raw), dtype=dtype).to(device)

    ends = []
    for clip, rate in ((clips[0], 4), *((clip, fps) for clip in clips)):  # the first warms up
        frames = f"fps={rate},{square}" if rate else square
        pixels = piped(clip, f"-vf {frames} -f rawvideo -pix_fmt rgb24", torch.uint8)
        swin(pixels.reshape(-1, 224, 224, 3).movedim(3, 1) / 255).cpu()
        wavlm(piped(clip, "-f f32le -ar 16000 -ac 1", torch.float32)[None])[0].cpu()
        ends.append(time.perf_counter())
    return len(clips) / (ends[-1] - ends[0])


@torch.inference_mode()
def swin(frames: int, device: torch.device) -> float:
    """Clips of so many frames, from memory."""
    network = timm.create_model(SWIN, num_classes=0).to(device).eval()
    pixels = torch.rand(frames, 3, 224, 224, device=device)
    return 1 / min(timeit.repeat(lambda: network(pixels).cpu(), number=1, repeat=3))


def sound(clip: Path) -> np.ndarray:
    options = "-f", "f32le", "-ar", "16000", "-ac", "1", "pipe:"
    return np.frombuffer(subprocess.check_output([*_decoder(clip), *options]), np.float32)


def transcription(folder: Path, sounds: Sequence[np.ndarray], device: torch.device) -> float:
    """Greedy, and told the language."""
    transformers.logging.set_verbosity_error()
    whisper: Any = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    extractor, ends = transformers.WhisperFeatureExtractor.from_pretrained(folder), []
    whisper.to(device)
    for samples in (sounds[0], *sounds):  # the first warms up
        spectra = extractor(samples, sampling_rate=16000, return_tensors="pt").input_features
        most = min(15 * len(samples) // 16000 + 4, 440)
        whisper.generate(spectra.to(device), language="en", max_new_tokens=most).cpu()
        ends.append(time.perf_counter())
    return len(sounds) / (ends[-1] - ends[0])


def decoding(clips: Sequence[Path]) -> float:
    """An ffmpeg on every core, making the frames and sound of `--crop center` for nobody."""
    square = "format=rgb24,scale=224:224:flags=bicubic+full_chroma_inp+full_chroma_int"
    frames = f"-vf fps=4,{square} -pix_fmt rgb24 -ar 16000 -ac 1 -f null -"
    alone = "-threads", "1", "-filter_threads", "1", "-nostdin", "-skip_frame:v", "noref"
    commands = [[*_decoder(clip, *alone), *frames.split()] for clip in clips]
    started = time.perf_counter()
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        [*pool.map(subprocess.check_call, commands)]
    return len(clips) / (time.perf_counter() - started)


def padded(clips: Sequence[np.ndarray]) -> torch.Tensor:
    batch = np.zeros((len(clips), max(map(len, clips)), clips[0].shape[1]), clips[0].dtype)
    for at, clip in enumerate(clips):
        batch[at, : len(clip)] = clip
    return torch.from_numpy(batch)


def training(device: torch.device, batch: int = 16) -> float:
    """The paper's three encoders on padded input, with no heads, losses or optimiser.

    In an epoch, each clip and its mixture go forward and backward three times.
    """

    def frames(width: int, depth: int) -> nn.Module:
        layer = nn.TransformerEncoderLayer(
            width, 2, 4 * width, dropout=0, batch_first=True, norm_first=True
        )
        return nn.TransformerEncoder(layer, depth, enable_nested_tensor=False).to(device)

    bert = transformers.AutoModel.from_config(transformers.BertConfig()).to(device).train()
    networks = {
        "text": lambda states: bert(inputs_embeds=states)[0][:, 0],
        "video": frames(1024, 2),
        "audio": frames(768, 1),
    }
    for rows in (2 * batch if device.type == "cuda" else 2, 2 * batch):  # the first warms up
        started = time.perf_counter()
        inputs = {
            name: torch.randn(rows, *shape, device=device) for name, shape in MINTREC_PADDED.items()
        }
        loss = torch.stack([networks[name](inputs[name]).mean() for name in inputs]).sum()
        loss.backward()
        loss.item()
    return batch / (3 * (time.perf_counter() - started))
