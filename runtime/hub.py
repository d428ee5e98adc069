"""Asking a model hub that may never answer, as behind a firewall that drops packets."""

from concurrent.futures import Future
from pathlib import Path
from threading import Event, Thread

SECONDS_IF_CACHED = 1.0
MAX_TIMEOUT_SECONDS = 24 * 3600
"""Sites set HF_HUB_ETAG_TIMEOUT to years to mean "wait", and past 24 days the client overflows."""

_was_silent = Event()


def list_files(name: str, revision: str | None, is_cached: bool) -> list[str]:
    """The files of a model on the hub, or TimeoutError.

    The client's call has no timeout, and none would cover a name server. For models that are
    cached, a process waits only once.
    """
    from huggingface_hub import constants, list_repo_files

    if is_cached and _was_silent.is_set():
        raise TimeoutError
    answer: Future[list[str]] = Future()

    def ask() -> None:
        try:
            answer.set_result(list_repo_files(name, revision=revision))
        except Exception as error:
            answer.set_exception(error)

    Thread(target=ask, daemon=True).start()
    seconds = SECONDS_IF_CACHED if is_cached else constants.HF_HUB_ETAG_TIMEOUT
    try:
        return answer.result(seconds)
    except TimeoutError:
        _was_silent.set()
        raise TimeoutError(f"no answer in {seconds:g} s") from None


def download(name: str, revision: str | None, patterns: list[str]) -> Path:
    """The cache's folder for a model, with those of its top-level files that match `patterns`."""
    from huggingface_hub import constants, snapshot_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    return Path(
        snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns="*/*")
    )
