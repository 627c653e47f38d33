"""Symbolic links to records, at <directory>/<stage>/<name><suffix>. No other file is ever replaced or deleted."""

import errno
import filecmp
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cache.backends import BACKENDS
from cache.names import iter_parents
from cache.store import RECORD_FILE_PATTERN, CacheNamespace

BUCKET_PATTERN = re.compile("[0-9a-f]{2}")  # a bucket is the directory of the records whose keys start with its name
TARGET_PATTERN = re.compile(f".*/[0-9a-f]{{16}}/{BUCKET_PATTERN.pattern}/{RECORD_FILE_PATTERN.pattern}", re.DOTALL)
TIMESTAMP_RESOLUTION_NS = 2_000_000_000  # of the coarsest file systems


def read_directory_signature(path: str) -> str:
    """Return a string that changes when the directory is copied or its entries change. It is empty if there is none."""
    try:
        directory_stat = os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        return ""
    return f"{directory_stat.st_ino}:{directory_stat.st_ctime_ns}"


def read_bucket_signatures(cache_root: Path, namespace: CacheNamespace) -> dict[str, str | None]:
    """Return the signature of each bucket of `namespace`, by name.

    It is None for a bucket that was modified so recently that another modification could get the same timestamp.
    """
    signatures = {}
    max_timestamp = time.time_ns() - TIMESTAMP_RESOLUTION_NS
    with suppress(FileNotFoundError), os.scandir(cache_root / str(namespace)) as entries:
        for entry in entries:
            if BUCKET_PATTERN.fullmatch(entry.name):
                is_settled = entry.stat().st_ctime_ns < max_timestamp
                signatures[entry.name] = read_directory_signature(entry.path) if is_settled else None
    return signatures


class StageLinks:
    """The links to the records of one namespace. A relative `cache_path` starts at the parent of `directory`."""

    def __init__(self, directory: Path, cache_path: str, namespace: CacheNamespace) -> None:
        self._stage_directory = os.path.join(directory, namespace.stage)
        self._namespace_path = os.path.join(cache_path, str(namespace))
        self._namespace_directory = directory.parent / self._namespace_path
        self._file_names: dict[str, set[str]] = {}  # by bucket
        self.blocked_paths: list[str] = []  # where another file prevented a link

    def read_signatures(self, subdirectories: Iterable[str]) -> dict[str, str]:
        """Return the signature of each of `subdirectories`, which are relative to the stage's directory."""
        return {name: read_directory_signature(f"{self._stage_directory}/{name}") for name in subdirectories}

    def update_link(self, name: str, key: str | None) -> None:
        """Link `name` to the record `key`, or remove its link if `key` is None or has no record."""
        for backend in BACKENDS.values():
            path = f"{self._stage_directory}/{name}{backend.suffix}"
            if key and key + backend.suffix in self._list_bucket(key[:2]):
                # The parents of a link are the links' directory, the stage's, and those within its name.
                parents = "" if os.path.isabs(self._namespace_path) else "../" * (name.count("/") + 2)
                self._create_link(path, f"{parents}{self._namespace_path}/{key[:2]}/{key}{backend.suffix}")
            elif TARGET_PATTERN.fullmatch(_read_target(path)):
                os.unlink(path)
                with suppress(OSError):  # the directory has other entries
                    for parent in (*iter_parents(name), ""):
                        os.rmdir(f"{self._stage_directory}/{parent}")

    def _list_bucket(self, bucket: str) -> set[str]:
        if bucket not in self._file_names:
            self._file_names[bucket] = set()
            with suppress(FileNotFoundError):
                self._file_names[bucket].update(os.listdir(self._namespace_directory / bucket))
        return self._file_names[bucket]

    def _create_link(self, path: str, target: str) -> None:
        current_target = _read_target(path)
        if current_target == target:
            return
        if TARGET_PATTERN.fullmatch(current_target) or (not current_target and _is_copy(path, target)):
            os.unlink(path)
        try:
            try:
                os.symlink(target, path)
            except FileNotFoundError:
                os.makedirs(os.path.dirname(path))
                os.symlink(target, path)
        except FileExistsError, NotADirectoryError:
            self.blocked_paths.append(path)


def _read_target(path: str) -> str:
    """Return the target of the symbolic link at `path`, or an empty string if there is no such link."""
    try:
        return os.readlink(path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL):
            raise
        return ""


def _is_copy(path: str, target: str) -> bool:
    """Return whether `path` has exactly the content of `target`, as after a copy of a workdir that followed links."""
    return os.path.isfile(path) and filecmp.cmp(path, os.path.join(os.path.dirname(path), target), shallow=False)
