"""Checking sound and frames that were given as arrays, and handing them to the decoder."""

import io
import math
from numbers import Real
from typing import Any

import numpy as np
from scipy.io import wavfile

from mintood.extract.media.decode import RawFrames
from mintood.runtime.errors import UsageError

MAX_CHANNELS = 8
MAX_FLOAT_SAMPLE = 16
"""Filters overshoot 1 a little. Far beyond that, the floats are on an integer's scale."""
AUDIO = (
    "audio is (samples, rate): an array of shape (samples,), (samples, channels) or (channels, "
    "samples), of integers or of floats from -1 to 1, and its sample rate in Hz"
)
FRAMES = (
    "frames is an RGB array of shape (frames, height, width, 3), of integers from 0 to 255 or of "
    "floats from 0 to 1, or (that array, frames a second)"
)


def to_wav(audio: Any) -> bytes:
    """`(samples, rate)` as a WAV file, so that ffmpeg mixes and resamples it as it would a file."""
    if not (isinstance(audio, tuple | list) and len(audio) == 2):
        raise UsageError(f"{AUDIO}. Got {type(audio).__name__}.")
    if isinstance(audio[0], Real):
        raise UsageError(f"{AUDIO}. Got the rate first: swap the two.")
    samples, rate = _as_array(audio[0], AUDIO), audio[1]
    if not (isinstance(rate, Real) and 1000 <= float(rate) <= 768_000 and rate % 1 == 0):
        raise UsageError(f"{AUDIO}. Got the rate {rate!r:.40}.")
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and min(samples.shape) > MAX_CHANNELS):
        raise _mismatch(samples, AUDIO)
    if samples.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T
    if samples.dtype.kind != "f":
        samples = _integers_as_floats(samples)
    if not max(-samples.min(), samples.max()) <= MAX_FLOAT_SAMPLE:
        raise _mismatch(_as_array(audio[0], AUDIO), AUDIO)
    wavfile.write(file := io.BytesIO(), int(float(rate)), samples.astype(np.float32))
    return file.getvalue()


def to_raw_frames(frames: Any) -> RawFrames:
    """An array, of which every frame is used, or `(array, frames a second)`."""
    is_pair = isinstance(frames, tuple | list) and len(frames) == 2 and isinstance(frames[1], Real)
    pixels = _as_array(frames[0] if is_pair else frames, FRAMES)
    if is_pair and not 0 < frames[1] < math.inf:
        raise UsageError(f"{FRAMES}. Got {frames[1]} frames a second.")
    if pixels.ndim != 4 or pixels.shape[3] != 3:
        raise _mismatch(pixels, FRAMES)
    if pixels.dtype != np.uint8:
        is_float = pixels.dtype.kind == "f"
        if not 0 <= pixels.min() <= pixels.max() <= (1 if is_float else 255):
            raise _mismatch(pixels, FRAMES)
        pixels = np.rint(pixels * np.float32(255)) if is_float else pixels
    return RawFrames(np.ascontiguousarray(pixels, np.uint8), float(frames[1]) if is_pair else None)


def _integers_as_floats(samples: np.ndarray) -> np.ndarray:
    """Scaled by their type's range. Wider types often just hold 16-bit values, as a list does."""
    bits = min(8 * samples.dtype.itemsize, 32)
    values = samples.astype(np.float64) - (2 ** (bits - 1) if samples.dtype.kind == "u" else 0)
    return values / 2 ** (15 if bits > 16 and abs(values).max() <= 2**15 else bits - 1)


def _as_array(values: Any, expected: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{expected}. Got a {type(values).__name__}: {error}") from error
    if array.dtype.kind not in "iuf" or not array.size:
        raise UsageError(f"{expected}. Got the shape {array.shape} and type {array.dtype}.")
    return array


def _mismatch(array: np.ndarray, expected: str) -> UsageError:
    return UsageError(
        f"{expected}. Got the shape {array.shape} and type {array.dtype}, with values from "
        f"{array.min():g} to {array.max():g}."
    )
