"""The failures that are told in words, without a traceback."""

from collections.abc import Sequence


class MintoodError(Exception):
    """A failure that the user can mend. Its message names the file, the cause and the remedy."""


class UsageError(MintoodError):
    """An option or setting that is wrong whatever the data."""


def some(names: Sequence[object], most: int = 5) -> str:
    """List the first few of many names for a message: `a, b and 7 more`."""
    shown = ", ".join(map(str, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def first_line(error: Exception) -> str:
    """The gist of a library's error, for one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
