"""Loading transformers' checkpoints, whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from mintood.runtime.errors import MintoodError, first_line, format_list

_UNUSED = ("pooler.", "masked_spec_embed")


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Turn any error that a bad checkpoint causes into one message."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (MintoodError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = first_line(error)
        raise MintoodError(
            f"Cannot load the model in {folder}: {cause} Check that it is whole, and of the kind "
            "that its option asks for."
        ) from error


def load_pretrained(folder: Path, kind: Any = transformers.AutoModel, **options: Any) -> Any:
    """The model in evaluation mode. Weights that it lacks are an error, never random."""
    with loading(folder):
        model, report = kind.from_pretrained(
            folder, output_loading_info=True, local_files_only=True, **options
        )
    missing = sorted(key for key in report["missing_keys"] if not key.startswith(_UNUSED))
    if missing:
        raise MintoodError(
            f"The checkpoint in {folder} lacks weights that its config asks for: "
            f"{format_list(missing, 3)}. Fetch or save it again."
        )
    return model.eval()
