"""Decoding with ffmpeg, and finding the pauses in a recording."""
