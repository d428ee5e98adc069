"""What ffmpeg says about a file as it decodes it. Its exit status alone hides truncation."""

import re

_LINE = re.compile(r"(?:\[[^\]]* @ \w+\] )*\[(info|warning|error|fatal|panic)\] (.*)")
_DURATION = re.compile(r"  Duration: (?:(\d+):(\d\d):([\d.]+)|N/A)")
_STREAM = re.compile(r" {2,4}Stream #0:\d+\S*: (Video|Audio): (.*)")
_TIME = re.compile(r"time=(\d+):(\d\d):([\d.]+)")
_TRUNCATED = re.compile(r"partial file|File ended prematurely|moov atom not found")
_SUSPECT = re.compile(r"Packet corrupt|filesize and duration do not match|corrupt input packet")


class FfmpegLog:
    """Reads stderr under `-loglevel level+info`."""

    def __init__(self) -> None:
        self.opened = False
        self.declared_seconds: float | None = None
        self.written_seconds = 0.0
        self.streams: set[str] = set()
        self.sample_rate = 0
        self.frame_rate = 0.0
        self.oversized: str | None = None
        self.truncated = self.has_errors = False
        self.first_error: str | None = None
        """The first sign of damage."""
        self._describing_input = True
        self._unfinished = b""

    def feed(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for line in lines:
            if match := _LINE.match(line.decode(errors="replace")):
                level, message = match.groups()
                if level == "info":
                    self._read_info(message)
                else:
                    self._read_problem(level, message.strip())

    def _read_info(self, message: str) -> None:
        if message.startswith(("Stream mapping", "Output #")):
            self._describing_input = False
        if not self._describing_input:
            if not message.startswith(" ") and (time := _TIME.search(message)):
                self.written_seconds = _seconds(time)
        elif duration := _DURATION.match(message):
            self.opened = True
            self.declared_seconds = _seconds(duration) if duration[1] else None
        elif (stream := _STREAM.match(message)) and "(attached pic)" not in message:
            self.streams.add(stream[1].lower())
            if not self.sample_rate and (rate := re.search(r"(\d+) Hz", stream[2])):
                self.sample_rate = int(rate[1])
            if not self.frame_rate and (rate := re.search(r"([\d.]+) fps", stream[2])):
                self.frame_rate = float(rate[1])

    def _read_problem(self, level: str, message: str) -> None:
        if size := re.match(r"Picture size (\d+x\d+) (exceeds|is invalid)", message):
            self.oversized = self.oversized or (None if size[1] == "0x0" else size[1])
        self.truncated |= bool(_TRUNCATED.search(message))
        self.has_errors |= level != "warning"
        if not self.first_error and (level != "warning" or _SUSPECT.search(message)):
            self.first_error = message.rstrip(".")


def _seconds(match: re.Match[str]) -> float:
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3])
