"""One clip through one ffmpeg process, as frames and samples."""

import logging
import math
import os
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from threading import Event
from typing import NamedTuple

import ffmpeg
import imageio_ffmpeg
import joblib
import numpy as np

from mintood.extract.ffmpeg_log import FfmpegLog
from mintood.extract.ffmpeg_process import ClipError, Pipe, Process
from mintood.extract.options import Options

log = logging.getLogger(__name__)

SAMPLE_RATE = 16_000
FRAMES_A_CHUNK = 4
SAMPLES_A_CHUNK = 1 << 17
MAX_DECODERS = 64
"""Each holds 4 descriptors, and 10 as it starts. A process may usually have 1,024."""
MAX_THREADS = 16
"""For one decoder. ffmpeg advises against more."""
# Real containers only: a playlist under a clip's name could open other files.
CONTAINERS = (
    "mov,matroska,avi,asf,flv,mpeg,mpegts,mxf,ogg,"
    "wav,w64,mp3,aac,ac3,eac3,flac,aiff,amr,au,caf,nistsphere"
)


class Picture(NamedTuple):
    """The frames a network wants: the central `crop` of the shorter side, `size` pixels wide."""

    size: int
    crop: float
    interpolation: str
    fps: float | None
    in_rgb: bool = False
    """Whether to scale in RGB, as image libraries do, and not in the video's own format."""
    squeezed: bool = False
    """Whether `crop` is of each side, so that a wide picture is squeezed into the square."""


@dataclass(frozen=True)
class Request:
    path: str
    start: float | None = None
    end: float | None = None
    picture: Picture | None = None
    sound: bool = False
    native_rate: bool = False
    threads: int = 1


class Frames(NamedTuple):
    pixels: np.ndarray
    """uint8 (frames, size, size, 3)."""


class Sound(NamedTuple):
    samples: np.ndarray
    """float32, mono."""
    rate: int


executable = cache(imageio_ffmpeg.get_ffmpeg_exe)


def share_cores(clips: int) -> tuple[int, int]:
    """How many decoders to run at once for so many clips, and the threads of each."""
    cores = joblib.cpu_count()
    decoders = max(min(cores, clips, MAX_DECODERS), 1)
    return decoders, min(cores // decoders, MAX_THREADS)


def decode(
    request: Request, limits: Options, cancelled: Event
) -> Generator[Frames | Sound, None, None]:
    """Yield chunks as they are decoded, of those streams that the file has.

    Chunks are void if `ClipError` follows them.
    """
    said = FfmpegLog()
    status, seconds = yield from _run(request, said, limits, cancelled)
    picture = request.picture if "video" in said.streams else None
    possible = replace(request, picture=picture, sound=request.sound and "audio" in said.streams)
    if said.opened and possible != request:
        # ffmpeg refuses the whole command, before decoding, when an output has no stream.
        if not (possible.picture or possible.sound):
            return
        said = FfmpegLog()
        status, seconds = yield from _run(possible, said, limits, cancelled)

    complaint = said.complaint or f"exit status {status}"
    short = seconds < 0.9 * _expected_seconds(request, said.declared_seconds) - 0.2
    if "not on whitelist" in complaint or "m3u8" in complaint:
        raise ClipError("it is a playlist or another kind of file, not a media container")
    if said.cut_short or (said.complaint and short and not status):
        raise ClipError(f"the file is cut short or damaged ({complaint}): copy it again")
    if status:
        raise ClipError(f"ffmpeg cannot decode it: {complaint}")
    if request.start and request.start >= (said.declared_seconds or math.inf):
        raise ClipError(
            f"it starts at {request.start:g} s, and the file ends at {said.declared_seconds:g} s: "
            "give times in seconds, or ignore them with --column start= --column end="
        )
    if _is_half_a_riff(request.path):
        raise ClipError("the file is cut short (its header promises more): copy it again")
    if said.erred:
        log.warning("%s decoded to its end, but ffmpeg said: %s.", request.path, complaint)


def _is_half_a_riff(path: str) -> bool:
    """ffmpeg takes the length of a truncated WAV or AVI from what is left of it."""
    with Path(path).open("rb") as file:
        header, size = file.read(8), file.seek(0, os.SEEK_END)
    promised = int.from_bytes(header[4:], "little")
    # Writers that cannot seek back put a number near 2**31 or 2**32 for "unknown".
    return header.startswith(b"RIFF") and size + 1024 < promised < 0x7FFF0000


def _expected_seconds(request: Request, declared: float | None) -> float:
    if declared is None:
        return 0.0
    return min(request.end or math.inf, declared) - (request.start or 0)


def _input(request: Request, limits: Options) -> ffmpeg.Stream:
    span = {"ss": f"{request.start:.3f}"} if request.start else {}
    if request.end is not None:
        span["t"] = f"{request.end - (request.start or 0):.3f}"
    return ffmpeg.input(
        f"file:{request.path}",  # else a colon in the name would be read as a protocol
        protocol_whitelist="file",
        format_whitelist=CONTAINERS,
        max_pixels=limits.max_pixels,
        threads=request.threads,
        **span,
    )


def _compile(*outputs: ffmpeg.Stream) -> list[str]:
    quiet = "-nostdin", "-hide_banner", "-nostats", "-loglevel", "level+info"
    return ffmpeg.merge_outputs(*outputs).compile([executable(), *quiet, "-filter_threads", "1"])


def _video_filter(picture: Picture) -> str:
    # Cropping first leaves fewer pixels to scale; `sar` makes the square one as it is displayed.
    side = f"min(iw*sar,ih)*{picture.crop}"
    width, height = f"{side}/sar", side
    if picture.squeezed:
        width, height = f"iw*{picture.crop}", f"ih*{picture.crop}"
    scale = f"scale={picture.size}:{picture.size}:flags={picture.interpolation}"
    steps = [
        f"crop='max(1,{width})':'max(1,{height})':exact=1",
        f"format=rgb24,{scale}+full_chroma_inp+full_chroma_int" if picture.in_rgb else scale,
        "settb=1,setpts=N",  # the raw muxer complains of frames that share a time
    ]
    # Without eof_action, a clip shorter than half a period gives no frame.
    return ",".join([f"fps={picture.fps}:eof_action=pass", *steps] if picture.fps else steps)


def _run(
    request: Request, said: FfmpegLog, limits: Options, cancelled: Event
) -> Generator[Frames | Sound, None, tuple[int, float]]:
    """Yield chunks; return the exit status and the seconds decoded."""
    with ExitStack() as stack:
        source, outputs = _input(request, limits), []
        video = audio = None
        if picture := request.picture:
            video = Pipe(stack, (FRAMES_A_CHUNK, picture.size, picture.size, 3), np.uint8)
            raw = {"f": "rawvideo", "pix_fmt": "rgb24", "fps_mode": "passthrough", "threads": 1}
            # Capital V passes over cover art.
            outputs.append(source["V:0"].output(video.url, vf=_video_filter(picture), **raw))
        if request.sound:
            audio = Pipe(stack, (SAMPLES_A_CHUNK,), np.float32)
            rate = {} if request.native_rate else {"ar": SAMPLE_RATE}
            # A float downmix is otherwise louder than its channels.
            mono = {"af": "aresample=rematrix_maxval=1", "ac": 1, "f": "f32le"}
            outputs.append(source["a:0"].output(audio.url, **mono, **rate))

        seconds, measured = 0.0, False
        pipes = [pipe for pipe in (video, audio) if pipe]
        process = stack.enter_context(closing(Process(_compile(*outputs), pipes, said)))
        for pipe, chunk in process.chunks(limits.stall_seconds, cancelled):
            if said.oversized and picture:
                raise ClipError(
                    f"its picture of {said.oversized} is past the limit of {limits.max_pixels:,} "
                    "pixels: scale it down, or raise --max-pixels"
                )
            if said.opened and not measured:
                measured = True
                declared = said.declared_seconds or _measure(request, limits, cancelled)
                _check_length(_expected_seconds(request, declared), limits)
            if chunk is None or pipe is None:
                continue
            if pipe is video and picture:
                seconds = max(seconds, pipe.items / (picture.fps or said.frame_rate or 1000))
                yield Frames(chunk)
            else:
                sample_rate = said.sample_rate if request.native_rate else SAMPLE_RATE
                seconds = max(seconds, pipe.items / sample_rate)
                yield Sound(chunk, sample_rate)
            # A header can understate the length. Counting frames overstates it a little.
            _check_length(min(0.9 * seconds, seconds - 1) if pipe.items > 1 else 0, limits)
        return process.status, seconds


def _measure(request: Request, limits: Options, cancelled: Event) -> float:
    """The length of a file whose header gives none, from its packets and without decoding."""
    copy = {"c": "copy", "f": "null", "t": limits.max_seconds + 1, "sn": None, "dn": None}
    said = FfmpegLog()
    command = _compile(_input(request, limits).output("-", **copy))
    with closing(Process(command, [], said)) as process:
        for _ in process.chunks(limits.stall_seconds, cancelled):
            pass
    return (request.start or 0) + said.written_seconds


def _check_length(seconds: float, limits: Options) -> None:
    if seconds > limits.max_seconds + 0.1:
        raise ClipError(
            f"it is longer than the limit of {limits.max_seconds:g} s: cut it with --segment, or "
            "raise --max-seconds"
        )
