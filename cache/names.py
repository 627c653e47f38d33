"""The relative paths under which videos are listed by id, in a directory of links or in an exported store."""

import hashlib
import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

MAX_COMPONENT_BYTES = 240  # file systems allow 255, and a link's name adds a suffix
MAX_NAME_BYTES = 512  # macOS allows 1024 for a whole path
ESCAPED_PREFIX_LENGTH = 64
UNSAFE_ID_PATTERN = re.compile(
    r"""
    [\\\x00-\x1f\x7f\ud800-\udfff]           # zarr's other separator, control characters, bytes that are not UTF-8
    | (?:^|/) (?: \. | / | $                 # `..`, hidden files, empty components
        | zarr\.json (?:/|$)
        | (?:con|prn|aux|nul|com\d|lpt\d) (?:[./]|$) )  # device names on Windows file shares
    | \.(?:zarr\.zip|h5)/                    # a directory named like a link
    | ~[0-9a-f]{16} (?:/|$)                  # the form of an escaped name
    """,
    re.VERBOSE | re.IGNORECASE,
)


def assign_names(ids: Collection[str], directory: Path | None = None) -> dict[str, str]:
    """Return a distinct, safe relative path for each of `ids`. No path is a parent of another.

    A path is the id itself unless that is unsafe or conflicts with another id. Ids that differ only in letter case or
    Unicode normalization conflict if the file system of `directory`, which must exist, does not distinguish them.
    """
    keys = {id: id for id in ids if _is_safe(id)}
    folded_keys = {id: unicodedata.normalize("NFC", id.casefold()) for id in keys}
    conflicting_ids = _find_conflicts(folded_keys)
    if conflicting_ids and not (directory and folds_file_names(directory)):
        conflicting_ids = _find_conflicts(keys)
    return {id: id if id in keys and id not in conflicting_ids else _escape_id(id) for id in ids}


def folds_file_names(directory: Path) -> bool:
    """Return whether the file system of `directory` ignores letter case or Unicode normalization."""
    with tempfile.NamedTemporaryFile(prefix=".é", dir=directory) as file:
        name = Path(file.name).name
        return any((directory / variant).exists() for variant in (name.upper(), unicodedata.normalize("NFD", name)))


def iter_parents(name: str) -> Iterator[str]:
    """Yield the parents of a relative path, from the innermost: `a/b`, then `a`, for `a/b/c`."""
    while name := name.rpartition("/")[0]:
        yield name


def _is_safe(id: str) -> bool:
    if UNSAFE_ID_PATTERN.search(id):
        return False
    encoded_id = id.encode()
    return len(encoded_id) <= MAX_NAME_BYTES and max(map(len, encoded_id.split(b"/"))) <= MAX_COMPONENT_BYTES


def _find_conflicts(keys: dict[str, str]) -> set[str]:
    """Return the ids whose value in `keys` is another id's too, or has another id's as a parent."""
    counts = Counter(keys.values())
    return {id for id, key in keys.items() if counts[key] > 1 or not counts.keys().isdisjoint(iter_parents(key))}


def _escape_id(id: str) -> str:
    """Return one path component: a readable prefix of `id`, a tilde, and a hash of the whole id."""
    prefix = re.sub(r"[^0-9A-Za-z-]", "_", id[:ESCAPED_PREFIX_LENGTH])
    return f"{prefix}~{hashlib.sha256(id.encode(errors='surrogatepass')).hexdigest()[:16]}"
