"""Drawn faces that the detector takes for real ones, and that can talk."""

import cv2
import numpy as np
from scipy.io import wavfile
from synthetic import ffmpeg

RATE = 25
PINK, GREEN = (230, 170, 150), (150, 210, 150)


def face(size, skin=PINK, opening=0.0):
    """(size, size, 3), on a dark ground. `opening` is from 0 to 1."""
    picture, dark, drop = np.full((200, 200, 3), 60, np.uint8), (50, 35, 35), round(12 * opening)
    shade = [0.7 * value for value in skin]
    shapes = [((100, 100), (68, 90), skin), ((100, 118), (14, 6), shade)]
    shapes += [((100, 146 + drop), (26, 5 + drop), dark), ((100, 168 + drop), (16, 3), shade)]
    for x in (70, 130):
        shapes += [((x, 78), (21, 14), shade), ((x, 80), (12, 6), dark), ((x, 62), (20, 4), dark)]
    for centre, axes, colour in shapes:
        cv2.ellipse(picture, centre, axes, 0, 0, 360, colour, -1)
    return cv2.resize(cv2.blur(picture, (5, 5)), (size, size), interpolation=cv2.INTER_AREA)


def syllables(seconds, seed):
    """How open a mouth is in each frame."""
    knots = np.random.default_rng(seed).random(round(6 * seconds) + 1)
    return np.interp(np.arange(round(RATE * seconds)) * 6 / RATE, np.arange(len(knots)), knots)


def scene(shape, *faces):
    """One frame of (height, width). Each face is (picture, top, left)."""
    frame = np.full((*shape, 3), 60, np.uint8)
    for picture, top, left in faces:
        frame[top : top + len(picture), left : left + len(picture)] = picture
    return frame


def video(path, frames, loudness=None, options=()):
    """With a tone that is as loud as `loudness` in each frame."""
    path.parent.mkdir(parents=True, exist_ok=True)
    raw, wav, (height, width, _) = (
        path.with_suffix(".rgb"),
        path.with_suffix(".wav"),
        frames[0].shape,
    )
    np.array(frames).tofile(raw)
    inputs = [
        "-f",
        "rawvideo",
        "-pix_fmt",
        "rgb24",
        "-s",
        f"{width}x{height}",
        "-r",
        RATE,
        "-i",
        raw,
    ]
    if loudness is not None:
        envelope = np.repeat(loudness, 16000 // RATE)
        wavfile.write(
            wav, 16000, (envelope * np.sin(0.5 * np.arange(len(envelope))) / 2).astype("f4")
        )
        inputs += ["-i", wav]
    ffmpeg(*inputs, "-pix_fmt", "yuv420p", "-preset", "ultrafast", "-crf", 15, *options, path)
    raw.unlink()
    wav.unlink(missing_ok=True)
    return path
