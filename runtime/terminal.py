"""Showing users' text, which must not act on a terminal."""

import os
import re
import stat
import sys
from contextlib import suppress

import click

# Control characters but tab and newline, and the marks that reorder the rest of a line.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Control characters are spelt out as JSON spells them, so JSON stays exact."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def echo_table(text: str) -> None:
    """To stdout: exact if that is a file, and printable in a pipe, which may end on a screen."""
    with suppress(OSError):  # a stream with no descriptor
        if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            return click.echo(text, nl=False, color=True)
    click.echo(printable(text), nl=False)


def echo(text: str, *, err: bool = False) -> None:
    click.echo(printable(text), err=err)
