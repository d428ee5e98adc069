"""The names that people give to train, dev and test."""

import re
from functools import lru_cache

SPLITS = ("train", "dev", "test")
_SPELLINGS = {
    **dict.fromkeys(["train", "training", "trn"], "train"),
    **dict.fromkeys(["dev", "devel", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing", "tst"], "test"),
}


@lru_cache(maxsize=1024)
def split_named(name: str) -> str | None:
    """The split that the whole name means: `Validation`, `train_set`."""
    return _SPELLINGS.get(re.sub(r"[\W_]*(set|split|data)?$", "", name.casefold(), count=1))


@lru_cache(maxsize=1024)
def split_mentioned(name: str) -> str | None:
    """The one split that a word of the name means: `dev_sent_emo`, but not `train_test`."""
    splits = {split_named(word) for word in re.findall("[a-z]+", name.casefold())} - {None}
    return splits.pop() if len(splits) == 1 else None


def split_of_folder(file: str) -> str | None:
    """The split mentioned by the nearest folder above a file that mentions one."""
    return next(filter(None, map(split_mentioned, reversed(file.split("/")[:-1]))), None)
