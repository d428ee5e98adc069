"""Which files ffmpeg may open, and asking it whether a file is media."""

import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import PurePath

import imageio_ffmpeg

from mintood.extract.media.ffmpeg_log import FfmpegLog

# No playlists: one under a clip's name could open other files. No pictures or subtitles either.
CONTAINERS = (
    "asf,avi,dhav,dv,flv,gxf,ivf,matroska,mov,mpeg,mpegts,mxf,nsv,nut,nuv,ogg,rm,smjpeg,swf,wtv,"
    "av1,h261,h263,h264,hevc,m4v,mpegvideo,obu,vc1,vvc,yuv4mpegpipe,"
    "aac,ac3,aiff,ape,ast,au,avr,caf,dsf,dts,dtshd,eac3,flac,iff,ircam,loas,mlp,mmf,mp3,mpc,mpc8,"
    "nistsphere,nsp,oma,shn,sox,tak,truehd,tta,voc,w64,wav,wv,wve,xwma,"
    "act,alaw,amr,amrnb,amrwb,codec2,dss,g722,g723_1,g729,gsm,ilbc,mulaw,pvf,qcp,s16le,sln"
)
_HEADERLESS = {
    **dict.fromkeys([".ul", ".ulaw", ".mulaw", ".pcmu"], ("mulaw", 8000)),
    **dict.fromkeys([".al", ".alaw", ".pcma"], ("alaw", 8000)),
    ".gsm": ("gsm", 8000),
    ".sln": ("s16le", 8000),
    ".sln16": ("s16le", 16_000),
}
"""Telephone systems' formats, which only the suffix tells. ffmpeg would assume 44.1 kHz."""
QUIET = "-nostdin", "-hide_banner", "-nostats", "-loglevel", "level+info"
PROBE_SECONDS = 20

executable = cache(imageio_ffmpeg.get_ffmpeg_exe)


def input_options(name: str) -> dict[str, object]:
    """ffmpeg's options for opening a file of this name."""
    options: dict[str, object] = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
    if headerless := _HEADERLESS.get(PurePath(name).suffix.lower()):
        options["f"], options["sample_rate"] = headerless
    return options


def arguments(options: Mapping[str, object]) -> list[str]:
    """Options as words of a command. One that takes no value has None."""
    words = (word for name, value in options.items() for word in (f"-{name}", value))
    return [str(word) for word in words if word is not None]


def is_media(path: str) -> bool:
    """Whether ffmpeg finds sound or video in a file."""
    command = [executable(), *QUIET, *arguments(input_options(path)), "-i", f"file:{path}"]
    log = FfmpegLog()
    try:
        log.feed(subprocess.run(command, capture_output=True, timeout=PROBE_SECONDS).stderr)
    except subprocess.TimeoutExpired:
        return False
    return bool(log.streams) and not log.is_guess
