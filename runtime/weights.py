"""Finding a pretrained model's files, and telling one model from another."""

import fnmatch
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mintood.runtime import hub
from mintood.runtime.errors import MintoodError, first_line
from mintood.runtime.files import file_digest, write_atomically
from mintood.runtime.limits import read_json

_CONFIG_FILES = (
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "normalizer.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "*.model",
)
_FORMATS = (("model*.safetensors", "model*.index.json"), ("pytorch_model*.bin", "*.bin.index.json"))


@dataclass(frozen=True)
class Weights:
    """A pretrained model. Its digest is its identity; the name and revision say where to get it."""

    name: str
    digest: str = ""
    revision: str = ""

    def folder(self, option: str, patient: bool = False) -> Path:
        """The model's files, from the cache if they are there.

        `option` is the command-line option that names the model, for messages. With `patient`, a
        slow hub is waited for even if the cache may already have every file.
        """
        if not Path(self.name).is_dir():
            return _download(self, option, patient)
        if not _is_whole(Path(self.name)):
            raise MintoodError(
                f"{self.name} lacks config.json, or model.safetensors or pytorch_model.bin. Give "
                f"{option} a folder that transformers or timm saved."
            )
        return Path(self.name).resolve()

    def pinned(self, option: str) -> "Weights":
        """This model as it is now, with its digest."""
        folder = self.folder(option)
        identity = _folder_digest(folder)
        if Path(self.name).is_dir():
            return Weights(str(folder), identity)
        return Weights(self.name, identity, revision=folder.name)

    def moved_to(self, name: str | None) -> "Weights":
        """The same model, to be found under another name."""
        return Weights(name, self.digest) if name else self

    def checked_folder(self, option: str) -> Path:
        """The folder, provided that it still holds the weights that were pinned."""
        folder = self.folder(option)
        if _folder_digest(folder) != self.digest:
            raise MintoodError(
                f"{self.name} is not the model that the features were made with: its files "
                f"differ. Name the right one with {option}."
            )
        return folder


def read_config(folder: Path) -> dict[str, Any]:
    try:
        return read_json(folder / "config.json")
    except ValueError as error:
        raise MintoodError(f"{folder}/config.json is damaged ({error}). Fetch it again.") from error


def depth_of(folder: Path) -> int:
    """The number of layers in a transformers model."""
    config = read_config(folder)
    for name in ("num_hidden_layers", "n_layers", "encoder_layers"):
        if name in config:
            return config[name]
    raise MintoodError(f"{folder} is no text or audio encoder: its config gives no layer count.")


def _folder_digest(folder: Path) -> str:
    paths = _matching(folder, _CONFIG_FILES) + weight_files(folder)
    digests = (_cached_digest(path, _state(path)) for path in paths)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


def _state(path: Path) -> str:
    """A key for a file's present state. No edit can keep its change time."""
    status = path.stat()
    facts = path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


@cache
def _cached_digest(path: Path, state: str) -> bytes:
    """Large files' digests are cached on disk: reading them is a tenth of a cold start."""
    note = _our_cache() / f"{state}.digest"
    with suppress(OSError):
        return note.read_bytes()
    digest = file_digest(path)
    if path.stat().st_size > 32 << 20:
        with suppress(MintoodError):  # the cache may be another user's
            write_atomically(note, digest)
    return digest


def _our_cache() -> Path:
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return Path(HF_ASSETS_CACHE) / "mintood"


def _matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def weight_files(folder: Path) -> list[Path]:
    return next((paths for patterns in _FORMATS if (paths := _matching(folder, patterns[:1]))), [])


def _is_whole(folder: Path) -> bool:
    return (folder / "config.json").is_file() and bool(weight_files(folder))


def _download(weights: Weights, option: str, patient: bool) -> Path:
    """Another program may have cached only some of a model's files. So unless we fetched the
    snapshot ourselves, or it has the pinned digest, the hub gets a moment to say what is missing.
    """
    from huggingface_hub import try_to_load_from_cache

    name, revision, cached = weights.name, weights.revision or None, None
    fetched = _our_cache()
    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(config, str) and _is_whole(Path(config).parent):
            cached = Path(config).parent
            is_ours = (fetched / cached.name).exists()
            if is_ours or (weights.digest and weights.digest == _folder_digest(cached)):
                return cached
        files = hub.list_files(name, revision, is_cached=bool(cached) and not patient)
        formats = next((globs for globs in _FORMATS if fnmatch.filter(files, globs[0])), ())
        if not (formats and "config.json" in files):
            raise LookupError("it has no config.json, or no weights that torch can read")
        folder = hub.download(name, revision, [*_CONFIG_FILES, *formats])
    except Exception as error:  # the hub client raises its HTTP library's errors unwrapped
        if cached:
            return cached
        cause = first_line(error).rstrip(".")
        raise MintoodError(
            f"Cannot get the model {name}: it is no folder here, and the hub gave: {cause}. Fetch "
            "it with `mintood-extract --download-only` where there is internet and share HF_HOME, "
            f"or give {option} another hub name or a folder."
        ) from error
    with suppress(OSError):  # the cache may be another user's
        fetched.mkdir(parents=True, exist_ok=True)
        (fetched / folder.name).touch()
    return folder
