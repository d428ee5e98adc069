"""One clip through one ffmpeg process, as frames and samples."""

import ctypes
import io
import logging
import math
import os
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import joblib
import numpy as np

from mintood.extract.media.containers import QUIET, arguments, executable, input_options
from mintood.extract.media.ffmpeg_log import FfmpegLog
from mintood.extract.media.ffmpeg_process import ClipError, Pipe, Process
from mintood.extract.options import Options

logger = logging.getLogger(__name__)

SAMPLE_RATE = 16_000
FRAMES_PER_CHUNK = 4
MOUTH_RATE = 12
"""About so many pictures a second show whose mouth moves with the sound."""
MIN_RATE_TO_SKIP, MAX_FPS_TO_SKIP = 23, 4
"""Skipping leaves every second or third picture, so a frame is then off by under half a period."""
SAMPLES_PER_CHUNK = 1 << 17
MAX_DECODERS = 64
"""Each holds 4 descriptors, and 10 as it starts. A process may usually have 1,024."""
MAX_THREADS = 16
"""For one decoder. ffmpeg advises against more."""

Outputs = list[tuple[Pipe | None, dict[str, Any]]]
"""Each one's pipe, or None to discard it, and its options."""


class FrameFormat(NamedTuple):
    """The frames a network wants: the central `crop` of the shorter side, `size` pixels wide."""

    size: int
    crop: float
    interpolation: str
    fps: float | None
    in_rgb: bool = False
    """Whether to scale in RGB, as image libraries do, and not in the video's own format."""
    squeezed: bool = False
    """Whether `crop` is of each side, so that a wide picture is squeezed into the square."""
    face: bool = False
    """Whether it wants the speaker's face. The decoder then gives whole pictures, to crop."""
    skips: bool = False
    """Whether to leave undecoded the pictures that no other refers to, if the video has plenty."""

    def sampled(self, fps: float | None, face: bool, skips: bool) -> "FrameFormat":
        skips = skips and (fps or math.inf) <= MAX_FPS_TO_SKIP
        return self._replace(fps=fps, face=face, skips=skips)

    @property
    def pictures_per_frame(self) -> int:
        """Odd, so that the middle one is the picture that `fps` alone would take."""
        return 2 * int(MOUTH_RATE / self.fps / 2) + 1 if self.face and self.fps else 1


class RawFrames(NamedTuple):
    pixels: np.ndarray
    """uint8 (frames, height, width, 3), contiguous."""
    fps: float | None
    """None takes every frame."""


class Tracks(NamedTuple):
    """A clip that was given as arrays."""

    frames: RawFrames | None
    wav: bytes | None


Media = str | bytes | RawFrames | Tracks
"""A file's path, a file's content, or arrays."""


@dataclass(frozen=True)
class DecodeRequest:
    media: Media
    start: float | None = None
    end: float | None = None
    frame_format: FrameFormat | None = None
    sound: bool = False
    native_rate: bool = False
    """Whether to keep the file's own sample rate."""
    threads: int = 1
    channel: int | None = None
    """The only channel to take, from 0."""
    all_tracks: bool = False
    """Whether to decode the other sound tracks too, but for those in another language."""
    track: int = 0


class Frames(NamedTuple):
    pixels: np.ndarray
    """uint8 (frames, size, size, 3)."""
    has_face: bool = False


class WholePicture(NamedTuple):
    """Upright, with square pixels, and at the video's own size."""

    yuv: np.ndarray
    """yuv420p in limited range, as uint8 (1.5 x height, width)."""
    matrix: str
    """ffmpeg's name for its colour matrix."""
    rate: float
    """Pictures a second."""


class Samples(NamedTuple):
    stereo: np.ndarray
    """float32 (samples, 2), whatever channels the file has."""
    rate: int
    track: int

    def signal(self, side: int = 0) -> np.ndarray:
        """The mean of the two channels, or with `side` half their difference."""
        left, right = self.stereo.T
        return (left - right if side else left + right) / 2


Chunk = Frames | WholePicture | Samples


def divide_cores(clips: int) -> tuple[int, int]:
    """How many decoders to run at once for so many clips, and the threads of each."""
    cores = joblib.cpu_count()
    decoders = max(min(cores, clips, MAX_DECODERS), 1)
    return decoders, min(cores // decoders, MAX_THREADS)


def decode(
    request: DecodeRequest, limits: Options, cancelled: Event
) -> Generator[Chunk, None, None]:
    """Yield chunks as they are decoded, of those streams that the file has.

    Discard the chunks if `ClipError` follows them.
    """
    if isinstance(request.media, Tracks):
        frames, wav = request.media
        if frames and request.frame_format:
            every = request.frame_format._replace(skips=False)
            alone = replace(request, media=frames, frame_format=every, sound=False)
            yield from decode(alone, limits, cancelled)
        if wav and request.sound:
            yield from decode(replace(request, media=wav, frame_format=None), limits, cancelled)
        return
    log = FfmpegLog()
    status, seconds = yield from _run(request, log, limits, cancelled)
    wanted = request.frame_format if "video" in log.streams else None
    wanted = wanted and wanted._replace(skips=wanted.skips and _has_plenty(log))
    possible = replace(request, frame_format=wanted, sound=request.sound and "audio" in log.streams)
    if log.opened and possible != request:
        # Nothing has been yielded: ffmpeg refuses the whole command when an output has no stream.
        if not (possible.frame_format or possible.sound):
            return
        log = FfmpegLog()
        status, seconds = yield from _run(possible, log, limits, cancelled)

    first_error = log.first_error or f"exit status {status}"
    short = seconds < 0.9 * _expected_seconds(request, log.declared_seconds) - 0.2
    if "not on whitelist" in first_error or "m3u8" in first_error:
        raise ClipError("it is a playlist or another kind of file, not a media container")
    if request.sound and log.channels and (request.channel or 0) >= log.channels:
        raise ClipError(
            f"it has no channel {request.channel}: channels count from 0, and it has "
            f"{log.channels}. If that column is about something else, give --column channel="
        )
    if log.truncated or (log.first_error and short and not status):
        raise ClipError(f"the file is cut short or damaged ({first_error}): copy it again")
    if status:
        raise ClipError(f"ffmpeg cannot decode it: {first_error}")
    if request.start and request.start >= (log.declared_seconds or math.inf):
        raise ClipError(
            f"it starts at {request.start:g} s, and the file ends at {log.declared_seconds:g} s: "
            "give times in seconds, or ignore them with --column start= --column end="
        )
    if _is_truncated_riff(request.media):
        raise ClipError("the file is cut short (its header declares more): copy it again")
    if log.has_errors:
        name = request.media if isinstance(request.media, str) else "A clip"
        logger.warning("%s decoded to its end, but ffmpeg reported: %s.", name, first_error)
    if request.sound and request.all_tracks and request.channel is None and not request.native_rate:
        for track in log.companion_tracks:
            alone = replace(request, frame_format=None, all_tracks=False, track=track)
            with suppress(ClipError):  # phones add tracks in codecs that ffmpeg lacks
                yield from decode(alone, limits, cancelled)


def _has_plenty(log: FfmpegLog) -> bool:
    return log.frame_rate >= MIN_RATE_TO_SKIP


def _is_truncated_riff(media: Media) -> bool:
    """ffmpeg takes the length of a truncated WAV or AVI from what is left of it."""
    if isinstance(media, tuple):
        return False
    with Path(media).open("rb") if isinstance(media, str) else io.BytesIO(media) as file:
        header, size = file.read(8), file.seek(0, os.SEEK_END)
    declared = int.from_bytes(header[4:], "little")
    # Writers that cannot seek back put a number near 2**31 or 2**32 for "unknown".
    return header.startswith(b"RIFF") and size + 1024 < declared < 0x7FFF0000


def _expected_seconds(request: DecodeRequest, declared: float | None) -> float:
    if declared is None:
        return 0.0
    return min(request.end or math.inf, declared) - (request.start or 0)


def _start(
    request: DecodeRequest, limits: Options, stack: ExitStack, outputs: Outputs, log: FfmpegLog
) -> Process:
    """ffmpeg, running until `stack` closes."""
    media: Any = request.media
    options = input_options(media if isinstance(media, str) else "")
    if isinstance(media, RawFrames):
        _, height, width, _ = media.pixels.shape
        fps = media.fps or (request.frame_format and request.frame_format.fps) or 25
        options = {"f": "rawvideo", "pix_fmt": "rgb24", "s": f"{width}x{height}", "framerate": fps}
        media = media.pixels
    inherited = []
    if not isinstance(media, str):  # many containers need seeking, which a pipe lacks
        # conda's Python is built without os.memfd_create. The flag closes it on exec.
        memory = stack.enter_context(os.fdopen(ctypes.CDLL(None).memfd_create(b"clip", 1), "wb"))
        memory.write(media)
        memory.flush()
        inherited = [memory.fileno()]
        media = f"/proc/self/fd/{memory.fileno()}"
    if request.start:
        options["ss"] = f"{request.start:.3f}"
    if request.end is not None:
        options["t"] = f"{request.end - (request.start or 0):.3f}"
    options |= {"protocol_whitelist": "file", "max_pixels": limits.max_pixels}
    options |= {"threads": request.threads, "filter_threads": 1}
    if request.frame_format and request.frame_format.skips:
        options["skip_frame:v"] = "noref"
    # Without `file:`, a colon in the name would be read as a protocol.
    command = [executable(), *QUIET, *arguments(options), "-i", f"file:{media}"]
    for pipe, given in outputs:
        command += [*arguments(given), pipe.url if pipe else "-"]
    pipes = [pipe for pipe, _ in outputs if pipe]
    return stack.enter_context(closing(Process(command, inherited, pipes, log)))


def _video_output(wanted: FrameFormat) -> dict[str, Any]:
    steps = _whole_pictures() if wanted.face else _centre_crop(wanted)
    if wanted.fps:  # without eof_action, a clip shorter than half a period gives no frame
        steps = f"fps={wanted.fps * wanted.pictures_per_frame}:eof_action=pass,{steps}"
    raw = {"f": "rawvideo", "pix_fmt": "yuv420p" if wanted.face else "rgb24", "threads": 1}
    raw |= {"map": "0:V:0", "avioflags": "direct"}  # V: no cover art. direct: one write a frame
    # The raw muxer complains of frames that share a time.
    return raw | {"vf": f"{steps},settb=1,setpts=N", "fps_mode": "passthrough"}


def _whole_pictures() -> str:
    """Most videos pass through unchanged."""
    return "scale='2*ceil(iw*sar/2)':'2*ceil(ih/2)':out_range=limited"


def _centre_crop(wanted: FrameFormat) -> str:
    # Cropping first leaves fewer pixels to scale; `sar` makes the square one as it is displayed.
    side = f"min(iw*sar,ih)*{wanted.crop}"
    width, height = f"{side}/sar", side
    if wanted.squeezed:
        width, height = f"iw*{wanted.crop}", f"ih*{wanted.crop}"
    scale = f"scale={wanted.size}:{wanted.size}:flags={wanted.interpolation}"
    scale = f"format=rgb24,{scale}+full_chroma_inp+full_chroma_int" if wanted.in_rgb else scale
    return f"crop='max(1,{width})':'max(1,{height})':exact=1,{scale}"


def _sound_output(request: DecodeRequest) -> dict[str, Any]:
    stereo = {"map": f"0:a:{request.track}", "af": _sound_filter(request.channel), "ac": 2}
    rate = {} if request.native_rate else {"ar": SAMPLE_RATE}
    return stereo | rate | {"f": "f32le", "flush_packets": 0}


def _sound_filter(channel: int | None) -> str:
    if channel is not None:
        return f"aformat=flt,pan=stereo|c0=c{channel}|c1=c{channel}"
    # At the level of a mono downmix: ffmpeg's own would be louder for floats, its upmix quieter.
    narrow = "aresample=rematrix_maxval=1,aformat=flt:channel_layouts=mono|stereo"
    return f"{narrow},pan=stereo|FL=FL+FC|FR=FR+FC"


def _run(
    request: DecodeRequest, log: FfmpegLog, limits: Options, cancelled: Event
) -> Generator[Chunk, None, tuple[int, float]]:
    """Yield chunks; return the exit status and the seconds decoded."""
    with ExitStack() as stack:
        outputs: Outputs = []
        video = None
        if wanted := request.frame_format:
            frames = FRAMES_PER_CHUNK, wanted.size, wanted.size, 3
            video = Pipe(stack, lambda: (1, *log.yuv_shape) if wanted.face else frames, np.uint8)
            outputs.append((video, _video_output(wanted)))
        if request.sound:
            sound = Pipe(stack, lambda: (SAMPLES_PER_CHUNK, 2), np.float32)
            outputs.append((sound, _sound_output(request)))

        seconds, measured = 0.0, False
        process = _start(request, limits, stack, outputs, log)
        for pipe, chunk in process.chunks(limits.stall_seconds, cancelled):
            if log.oversized and wanted:
                raise ClipError(
                    f"its picture of {log.oversized} is past the limit of {limits.max_pixels:,} "
                    "pixels: scale it down, or raise --max-pixels"
                )
            if log.opened and not measured:
                measured = True
                declared = log.declared_seconds or _measure_seconds(request, limits, cancelled)
                _check_length(_expected_seconds(request, declared), limits)
            if chunk is None or pipe is None:
                continue
            if wanted and wanted.skips and not _has_plenty(log):
                break  # `decode` starts again
            if pipe is video and wanted:
                fps = (wanted.fps or log.frame_rate) * wanted.pictures_per_frame
                seconds = max(seconds, pipe.items / (fps or 1000))
                yield (
                    WholePicture(chunk[0], log.matrix, fps or 25) if wanted.face else Frames(chunk)
                )
            else:
                sample_rate = log.sample_rate if request.native_rate else SAMPLE_RATE
                seconds = max(seconds, pipe.items / sample_rate)
                yield Samples(chunk, sample_rate, request.track)
            # A header can understate the length. Counting frames overstates it a little.
            _check_length(min(0.9 * seconds, seconds - 1) if pipe.items > 1 else 0, limits)
        return process.status, seconds


def _measure_seconds(request: DecodeRequest, limits: Options, cancelled: Event) -> float:
    """The length of a file whose header gives none, from its packets and without decoding."""
    copy = {"c": "copy", "f": "null", "t": limits.max_seconds + 1, "sn": None, "dn": None}
    with ExitStack() as stack:
        process = _start(request, limits, stack, [(None, copy)], log := FfmpegLog())
        for _ in process.chunks(limits.stall_seconds, cancelled):
            pass
    return (request.start or 0) + log.written_seconds


def _check_length(seconds: float, limits: Options) -> None:
    if seconds > limits.max_seconds + 0.1:
        raise ClipError(
            f"it is longer than the limit of {limits.max_seconds:g} s: cut it with --segment, or "
            "raise --max-seconds"
        )
