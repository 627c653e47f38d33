"""Normalisation of split, class and file names, and summaries of names for messages."""

import re
import unicodedata
from collections.abc import Collection
from itertools import islice

MAX_LISTED_NAMES = 10
SPLIT_SPELLINGS = {
    "train": "train|training|trn",
    "val": "val|valid|validate|validation|dev|eval|evaluation",
    "test": "test|testing",
}


def parse_split_name(name: str) -> str | None:
    """Return train, val or test for a directory name or cell such as `Validation` or `train_set`, otherwise None."""
    for split, spellings in SPLIT_SPELLINGS.items():
        if re.fullmatch(rf"(videos?_)?({spellings})([-_ ]?(set|data|videos|\d+))?", name, re.IGNORECASE):
            return split
    return None


def normalize_class_name(text: str) -> str:
    """Return `text` without invisible differences: whitespace collapsed and stripped, and accents composed (NFC)."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\0", " ").split()))


def compute_spelling_key(name: str) -> str:
    """Return a key that is equal for spellings such as `High jump`, `high_jump` and `HIGH-JUMP.`."""
    casefolded = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
    return re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W\d_])", " ", casefolded)


def get_suffix(name: str) -> str:
    """Return `name` from its last dot, in lower case. A name with no dot gives its last character."""
    return name[name.rfind(".") :].lower()


def summarize_names(description: str, names: Collection[str]) -> list[str]:
    """Return one message with `description`, the count and the first few `names`, or none if `names` is empty."""
    if not names:
        return []
    ellipsis = ", ..." if len(names) > MAX_LISTED_NAMES else ""
    return [f"{description} ({len(names):,}): {', '.join(islice(names, MAX_LISTED_NAMES))}{ellipsis}"]
