"""Content hashes of video files, so that moving, copying or touching a file does not invalidate its records.

A directory of frames is hashed as one video. The index memoizes each path's digest with its stat signature.
"""

import hashlib
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import NamedTuple

from tqdm import tqdm

from cache.index import CacheIndex, escape_surrogates

FILE_DIGESTS_TOPIC = "files"  # maps a path to "<stat signature> <digest>"
HASH_THREAD_COUNT = 8
FILES_PER_COMMIT = 512


class FileIdentity(NamedTuple):
    signature: str  # from `read_stat_signature`
    digest: str | None  # SHA-256; None if the file exists but was not hashed or is unreadable


def _list_visible_files(directory: str) -> list[str]:
    return sorted(entry.path for entry in os.scandir(directory) if os.path.isfile(entry) and entry.name[0] != ".")


def read_stat_signature(path: str) -> str | None:
    """Return a string that changes whenever the content at `path` may have changed, without reading the content.

    Returns None unless `path` is an accessible regular file or directory.
    """
    try:
        file_stat = os.stat(path)
        if stat.S_ISDIR(file_stat.st_mode):
            signatures = [(file, read_stat_signature(file)) for file in _list_visible_files(path)]
            return hashlib.sha256(repr(signatures).encode()).hexdigest()
    except OSError:
        return None
    if not stat.S_ISREG(file_stat.st_mode):
        return None
    # ctime detects a replacement that preserved the size and mtime.
    return f"{file_stat.st_size}:{file_stat.st_mtime_ns}:{file_stat.st_ctime_ns}"


def _compute_digest(path: str) -> str | None:
    """Return the SHA-256 of a file or a directory of frames, or None if it is unreadable."""
    try:
        if os.path.isdir(path):
            digests = [(os.path.basename(file), _compute_digest(file)) for file in _list_visible_files(path)]
            return hashlib.sha256(repr(digests).encode()).hexdigest()
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def hash_files(index: CacheIndex, paths: Iterable[str], hash_new_files: bool = True) -> dict[str, FileIdentity]:
    """Return the identity of each of `paths` that exists. A file is hashed again only if its stat signature changed.

    If `hash_new_files` is False, new and changed files are not read, and their digest is None.
    """
    stored_entries = index.get_entries(FILE_DIGESTS_TOPIC)
    identities: dict[str, FileIdentity] = {}
    paths_to_hash = []
    for path in paths:
        if path in identities:
            continue
        signature = read_stat_signature(path)
        if signature is None:
            continue
        stored_signature, _, stored_digest = stored_entries.get(escape_surrogates(path), "").partition(" ")
        is_unchanged = stored_signature == signature
        identities[path] = FileIdentity(signature, stored_digest if is_unchanged else None)
        if hash_new_files and not is_unchanged:
            paths_to_hash.append(path)
    with (
        ThreadPoolExecutor(HASH_THREAD_COUNT) as executor,
        tqdm(total=len(paths_to_hash), desc="hash", unit="file", delay=2) as progress_bar,
    ):
        for batch in batched(paths_to_hash, FILES_PER_COMMIT, strict=False):
            new_entries = {}
            for path, digest in zip(batch, executor.map(_compute_digest, batch), strict=True):
                if digest:
                    identities[path] = identities[path]._replace(digest=digest)
                    new_entries[escape_surrogates(path)] = f"{identities[path].signature} {digest}"
            index.put_entries({FILE_DIGESTS_TOPIC: new_entries})
            progress_bar.update(len(batch))
    return identities


def get_last_known_digest(index: CacheIndex, path: str) -> str | None:
    """Return the current digest of `path`, or its stored digest if the file no longer exists.

    Returns None if the file is unreadable, or is missing and was never hashed.
    """
    signature = read_stat_signature(path)
    stored_signature, _, stored_digest = index.get_value(FILE_DIGESTS_TOPIC, escape_surrogates(path)).partition(" ")
    if signature in (None, stored_signature):
        return stored_digest or None
    digest = _compute_digest(path)
    if digest:
        index.put_entries({FILE_DIGESTS_TOPIC: {escape_surrogates(path): f"{signature} {digest}"}})
    return digest


def store_combined_digests(index: CacheIndex, parts_by_path: Mapping[str, Sequence[str]]) -> None:
    """Give each path, a file that only lists other files, a digest of their contents in place of its own.

    It is then independent of where those files are, and changes when any of them does.
    """
    identities = hash_files(index, (part for parts in parts_by_path.values() for part in parts))
    entries = {}
    for path, parts in parts_by_path.items():
        digests = [
            identities[part].digest if part in identities else get_last_known_digest(index, part) for part in parts
        ]
        digest = hashlib.sha256(repr(digests).encode()).hexdigest()
        entries[escape_surrogates(path)] = f"{read_stat_signature(path)} {digest}"
    index.put_entries({FILE_DIGESTS_TOPIC: entries})
