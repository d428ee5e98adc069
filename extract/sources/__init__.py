"""Turning what the user has into rows, without opening any media file."""
