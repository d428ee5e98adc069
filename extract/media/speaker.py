"""`--crop face`: following the faces through each shot, and cropping the one that speaks."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from threading import Event

import numpy as np

from mintood.extract.media.decode import (
    FRAMES_PER_CHUNK,
    SAMPLE_RATE,
    Chunk,
    DecodeRequest,
    FrameFormat,
    Frames,
    RawFrames,
    Samples,
    WholePicture,
    decode,
)
from mintood.extract.media.faces import FRONTAL, POSES, SAME_FACE, Detector, borrowed_detector
from mintood.extract.media.ffmpeg_process import ClipError
from mintood.extract.media.lip_sync import mouth_movement, synchrony, vowel_loudness
from mintood.extract.media.picture import Box, Picture
from mintood.extract.options import Options

MARGIN = 0.9
"""A crop's width, in widths of the detector's box. Hair and clothes only tell who it is."""
SOONEST_LOOK, LATEST_LOOK = 0.12, 0.35
"""Known faces are looked for in each frame that is taken, within these seconds of the last look."""
SEARCH_SECONDS = 1
"""New ones are searched for this often."""
MAX_TRACKS = 8
MAX_HELD_FRAMES = 120
"""A longer shot's speaker is chosen anew after so many, on all the evidence so far."""
CUT = 22
"""A thumbnail that changes by this many grey levels on average is of another shot."""
MAX_GAP_SECONDS = 1
MIN_MOVEMENTS = 6
LIVELINESS, SIZE, PRESENCE = 0.7, 0.7, 1.0
"""Beside synchrony, the weights of the logarithms of these in choosing the speaker."""

Loudness = Callable[[], np.ndarray]


def decode_frames(
    request: DecodeRequest, limits: Options, cancelled: Event
) -> Generator[Frames | Samples, None, None]:
    """`decode`, with the speaker's `Frames` in place of any whole pictures."""
    wanted = request.frame_format
    with closing(decode(request, limits, cancelled)) as chunks:
        if not (wanted and wanted.face):
            yield from (chunk for chunk in chunks if not isinstance(chunk, WholePicture))
            return
        loudness = cache(partial(_loudness, request, limits, cancelled))
        with borrowed_detector() as detector:
            cropped = _cropped(chunks, wanted, detector, loudness)
            yield from _bridged(cropped, math.ceil(MAX_GAP_SECONDS * (wanted.fps or 25)))


def _cropped(
    chunks: Iterable[Chunk], wanted: FrameFormat, detector: Detector, loudness: Loudness
) -> Iterator[Frames | Samples]:
    shot, number, period = None, 0, wanted.pictures_per_frame
    for chunk in chunks:
        if not isinstance(chunk, WholePicture):
            yield chunk
            continue
        picture = Picture(chunk.yuv, chunk.matrix)
        if shot and shot.is_cut_by(picture):
            yield from shot.release()
            shot = None
        shot = shot or Shot(wanted, chunk.rate, detector, loudness, picture)
        is_frame = number % period == period // 2
        shot.follow(picture, number / chunk.rate, is_frame)
        if is_frame:
            shot.take_frame()
        if shot.held == MAX_HELD_FRAMES:
            yield from shot.release()
        number += 1
    if shot:
        if 0 < number % period <= period // 2:
            shot.take_frame()  # the clip ends before its last frame's time
        yield from shot.release()


def _bridged(chunks: Iterable[Frames | Samples], longest: int) -> Iterator[Frames | Samples]:
    """Up to `longest` frames with no face, as in a fade from black, become the face beside them."""
    gap: list[Frames] = []
    length, face = 0, None

    def filled() -> list[Frames]:
        if face is None or length > longest:
            return gap
        return [Frames(face[None].repeat(len(chunk.pixels), 0), True) for chunk in gap]

    for chunk in chunks:
        if isinstance(chunk, Samples):
            yield chunk
        elif chunk.has_face:
            face = chunk.pixels[0]
            yield from [*filled(), chunk]
            gap, length, face = [], 0, chunk.pixels[-1]
        else:
            gap.append(chunk)
            if (length := length + len(chunk.pixels)) > longest:
                yield from gap
                gap = []
    yield from filled()


def _loudness(request: DecodeRequest, limits: Options, cancelled: Event) -> np.ndarray:
    """It takes another run of ffmpeg, which only clips with several faces need."""
    alone = replace(request, frame_format=None, sound=True, native_rate=False, all_tracks=False)
    parts = []
    if not isinstance(request.media, RawFrames):
        with suppress(ClipError):  # a picture is of use without its sound
            parts = [x.signal() for x in decode(alone, limits, cancelled) if isinstance(x, Samples)]
    return vowel_loudness(np.nan_to_num(np.concatenate([np.zeros(0, "f4"), *parts])), SAMPLE_RATE)


@dataclass(eq=False)
class Track:
    """One face through a shot."""

    box: Box
    last_seen: float
    crops: list[np.ndarray]
    """The first is from when it was found, and stands in for the frames before."""
    sightings: int = 1
    movements: list[tuple[float, float]] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    def move_to(self, found: Box, time: float) -> None:
        """A small step is the detector's jitter, and is damped. A large one is followed."""
        gain = min(0.2 + 3 * self.box.distance(found), 1)
        gains = np.array([gain, gain, 0.3, 0.3])
        self.box = Box(*(self.box + gains * np.subtract(found, self.box)).tolist())
        self.last_seen = time
        self.sightings += 1


class Shot:
    """Its frames are held until the speaker is chosen."""

    def __init__(
        self,
        wanted: FrameFormat,
        rate: float,
        detector: Detector,
        loudness: Loudness,
        first: Picture,
    ) -> None:
        self.wanted, self.rate, self.detector, self.loudness = wanted, rate, detector, loudness
        self.picture = first
        self.tracks: list[Track] = []
        self.centres: list[np.ndarray] = []
        self.looks = self.held = 0
        self.last_look = self.last_search = -math.inf

    def is_cut_by(self, picture: Picture) -> bool:
        return abs(picture.thumbnail - self.picture.thumbnail).mean() > CUT

    def follow(self, picture: Picture, time: float, is_frame: bool) -> None:
        before, self.picture = self.picture, picture
        if time - self.last_look >= (SOONEST_LOOK if is_frame else LATEST_LOOK):
            self._look(time)
        for track in self.tracks if len(self.tracks) > 1 and before is not picture else ():
            track.movements.append(mouth_movement(before, picture, track.box))
            track.times.append(time)

    def take_frame(self) -> None:
        self.held += 1
        for track in self.tracks:
            track.crops.append(self._crop(track.box))
        if not self._faces():
            box, side = self.picture.whole, min(self.picture.width, self.picture.height)
            box = box if self.wanted.squeezed else box._replace(width=side, height=side)
            self.centres.append(self.picture.rgb(box.scaled(self.wanted.crop), self.wanted.size))

    def release(self) -> Iterator[Frames]:
        """The frames so far: the speaker's, or with no face the centre's."""
        crops = self.centres
        if faces := self._faces() or self.tracks * (self.looks == 1):
            first, *rest = (max(faces, key=self._evidence) if faces[1:] else faces[0]).crops
            crops = [first] * (self.held - len(rest)) + rest
        for start in range(0, len(crops), FRAMES_PER_CHUNK):
            yield Frames(np.stack(crops[start : start + FRAMES_PER_CHUNK]), bool(faces))
        for track in self.tracks:
            track.crops = track.crops[-1:]
        self.centres, self.held = [], 0

    def _look(self, time: float) -> None:
        for track in self.tracks:
            found = self.detector.near(self.picture, track.box)
            if found and not any(found.distance(box) < SAME_FACE for box in self._seen(time)):
                track.move_to(found, time)
        for face in self._search(time):
            self._add(face, time)
        self.looks, self.last_look = self.looks + 1, time

    def _seen(self, time: float) -> list[Box]:
        return [track.box for track in self.tracks if track.last_seen == time]

    def _search(self, time: float) -> list[Box]:
        """Profiles and the smallest faces are slow to find, so they are sought less often."""
        search, is_first = partial(self.detector.search, self.picture), not self.looks
        seen = self._seen(time)
        if time - self.last_search < SEARCH_SECONDS:
            return [] if seen else search([], 2, [FRONTAL])
        self.last_search = time
        faces = search(seen, 4, [FRONTAL])
        if is_first or not (seen or faces):
            faces += search(seen + faces, 3, POSES[1:])
        return faces or (search([], 5, [FRONTAL], skipped=4) if is_first else [])

    def _add(self, face: Box, time: float) -> None:
        """To a track that was lost nearby, or else as a new one."""
        lost = [
            track
            for track in self.tracks
            if track.last_seen < time
            and face.distance(track.box) < SAME_FACE + min(time - track.last_seen, 1)
            and abs(math.log(face.width / track.box.width)) < 0.6
        ]
        if lost:
            min(lost, key=lambda track: face.distance(track.box)).move_to(face, time)
            return
        if len(self.tracks) == MAX_TRACKS:
            self.tracks.remove(min(self.tracks, key=lambda track: track.sightings))
        self.tracks.append(Track(face, time, [self._crop(face)]))

    def _crop(self, face: Box) -> np.ndarray:
        return self.picture.rgb(face.scaled(MARGIN), self.wanted.size)

    def _faces(self) -> list[Track]:
        """The tracks, less those that were seen too seldom to be believed."""
        least = max([2, *(track.sightings / 4 for track in self.tracks)])
        return [track for track in self.tracks if track.sightings >= least]

    def _evidence(self, track: Track) -> float:
        evidence = SIZE * math.log(track.box.width) + PRESENCE * math.log(track.sightings)
        if len(track.movements) < MIN_MOVEMENTS:
            return evidence + LIVELINESS * math.log(0.1)
        # ffmpeg gives the last picture before the middle of each period.
        spans = np.array(track.times)[:, None] + np.array([-0.75, 0.25]) / self.rate
        liveliness = 0.05 + np.abs(track.movements)[:, 0].mean()
        evidence += LIVELINESS * math.log(liveliness)
        return evidence + synchrony(track.movements, spans, self.loudness())
