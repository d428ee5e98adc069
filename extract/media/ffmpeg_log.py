"""What ffmpeg says about a file as it decodes it. Its exit status alone hides truncation."""

import re

_LINE = re.compile(r"(?:\[[^\]]* @ \w+\] )*\[(info|warning|error|fatal|panic)\] (.*)")
_DURATION = re.compile(r"  Duration: (?:(\d+):(\d\d):([\d.]+)|N/A)")
_STREAM = re.compile(r" {2,4}Stream #0:\d+\S*?(?:\((\w+)\))?: (Video|Audio): (.*)")
_LAYOUT = re.compile(r"Hz, (?:(mono)|(stereo|downmix)|(\d+) channels|(\d)\.(\d)[,(])")
_YUV_OUTPUT = re.compile(r" +Stream #0:0.*Video: rawvideo.*yuv420p(?:\(tv, (\w+))?.*?, (\d+)x(\d+)")
_TIME = re.compile(r"time=(\d+):(\d\d):([\d.]+)")
_TRUNCATED = re.compile(r"partial file|File ended prematurely|moov atom not found")
_OF_OUR_OUTPUT = "non monotonically increasing dts to muxer"
"""Samples that share a time, as at the end of many an Opus file. Raw output has no times."""
_SUSPECT = re.compile(r"Packet corrupt|filesize and duration do not match|corrupt input packet")


class FfmpegLog:
    """Reads stderr under `-loglevel level+info`."""

    def __init__(self) -> None:
        self.opened = False
        self.declared_seconds: float | None = None
        self.written_seconds = 0.0
        self.streams: set[str] = set()
        self.languages: list[str | None] = []
        """Of each sound track."""
        self.sample_rate = self.channels = 0
        """Of the first, and 0 where they are not known."""
        self.frame_rate = 0.0
        self.yuv_shape, self.matrix = (1, 1), ""
        """Of the output's pictures, if they are in yuv420p."""
        self.oversized: str | None = None
        self.truncated = self.has_errors = False
        self.is_guess = False
        """Whether ffmpeg doubts the format, as when it takes any bytes for MP3."""
        self.first_error: str | None = None
        """The first sign of damage."""
        self._describing_input = True
        self._unfinished = b""

    @property
    def companion_tracks(self) -> list[int]:
        """The later sound tracks that are not tagged with another language than the first."""
        return [n for n, tag in enumerate(self.languages) if n and tag in (None, self.languages[0])]

    def feed(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for line in lines:
            if match := _LINE.match(line.decode(errors="replace")):
                level, message = match.groups()
                if level == "info":
                    self._read_info(message)
                elif _OF_OUR_OUTPUT not in message:
                    self._read_problem(level, message.strip())

    def _read_info(self, message: str) -> None:
        if message.startswith(("Stream mapping", "Output #")):
            self._describing_input = False
        if not self._describing_input:
            if not message.startswith(" ") and (time := _TIME.search(message)):
                self.written_seconds = _seconds(time)
            elif output := _YUV_OUTPUT.match(message):
                self.matrix = output[1] or ""
                self.yuv_shape = int(output[3]) * 3 // 2, int(output[2])
        elif duration := _DURATION.match(message):
            self.opened = True
            self.declared_seconds = _seconds(duration) if duration[1] else None
        elif (stream := _STREAM.match(message)) and "(attached pic)" not in message:
            self._read_stream(*stream.groups())

    def _read_stream(self, language: str | None, kind: str, description: str) -> None:
        self.streams.add(kind.lower())
        if kind == "Audio":
            self.languages.append(None if language == "und" else language)
        if not self.sample_rate and (rate := re.search(r"(\d+) Hz", description)):
            self.sample_rate = int(rate[1])
            if layout := _LAYOUT.search(description):
                mono, stereo, *counts = layout.groups()
                self.channels = 1 if mono else 2 if stereo else sum(int(n or 0) for n in counts)
        if not self.frame_rate and (rate := re.search(r"([\d.]+) fps", description)):
            self.frame_rate = float(rate[1])

    def _read_problem(self, level: str, message: str) -> None:
        if size := re.match(r"Picture size (\d+x\d+) (exceeds|is invalid)", message):
            self.oversized = self.oversized or (None if size[1] == "0x0" else size[1])
        self.truncated |= bool(_TRUNCATED.search(message))
        self.is_guess |= "misdetection possible" in message
        self.has_errors |= level != "warning"
        if not self.first_error and (level != "warning" or _SUSPECT.search(message)):
            self.first_error = message.rstrip(".")


def _seconds(match: re.Match[str]) -> float:
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3])
