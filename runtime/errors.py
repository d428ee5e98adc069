"""Errors that are shown as one message, without a traceback."""

from collections.abc import Sequence


class MintoodError(Exception):
    """A failure that the user can fix. Its message names the file, the cause and the remedy."""


class UsageError(MintoodError):
    """An option or setting that is wrong whatever the data."""


def format_list(names: Sequence[object], limit: int = 5) -> str:
    """List the first few of many names for a message: `a, b and 7 more`."""
    shown = ", ".join(map(str, names[:limit]))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def first_line(error: Exception) -> str:
    """The first line of a library's error, to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
