"""Storage of records on disk, at <cache>/<stage>/<fingerprint>/<first two digits of the key>/<key><suffix>."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from cache.backends import BACKENDS, require_h5py
from cache.files import write_atomically
from cache.record import FORMAT_VERSION, CacheError, Record

CACHE_MARKER_FILE = "gated-vigat-cache.json"  # identifies a directory as a cache, and stores its format version
RECORD_FILE_PATTERN = re.compile(
    "([0-9a-f]{32})(?:" + "|".join(re.escape(backend.suffix) for backend in BACKENDS.values()) + ")"
)


def compute_fingerprint(value: Any) -> str:
    """Return a stable hash, 16 hexadecimal digits long, of a JSON-serializable `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class CacheNamespace(NamedTuple):
    """Identifies the records of one stage under one set of settings. Its string form is their relative directory."""

    stage: str
    fingerprint: str  # of the settings that affect the stage's output

    def __str__(self) -> str:
        return f"{self.stage}/{self.fingerprint}"


class RecordStore:
    """The records under the directory `root`, addressed by namespace and video key.

    It writes with `backend` and reads with any backend, so changing the backend does not cause recomputation.
    """

    def __init__(self, root: Path, backend: str) -> None:
        if backend == "hdf5":
            require_h5py()
        self.root = root
        # The backend used for writing comes first.
        self.backends = sorted(BACKENDS.values(), key=lambda candidate: candidate is not BACKENDS[backend])
        _check_format_version(root, self._read_marker_version())

    def write_marker(self) -> None:
        """Create the cache's marker file, or raise an older cache's marker to the current format version.

        An older release then rejects the cache, instead of modifying records in a format that it does not know.
        """
        version = self._read_marker_version()
        if not version or (version < FORMAT_VERSION and os.access(self.root, os.W_OK)):
            write_atomically(self.root / CACHE_MARKER_FILE, json.dumps({"format_version": FORMAT_VERSION}).encode())

    def read_record(self, namespace: CacheNamespace, key: str) -> Record | None:
        """Return the record, or None if it is missing or corrupt. In both cases the caller has to compute it."""
        for backend in self.backends:
            path = self._get_record_path(namespace, key, backend.suffix)
            try:
                content = path.read_bytes()
            except FileNotFoundError:
                continue
            try:
                header, arrays = backend.decode_record(content)
                _check_format_version(path, header["format_version"])
                record = Record(header["positions"], arrays, metadata=header["about"])
            except MemoryError, CacheError:
                raise
            except Exception:  # decoding corrupt bytes can raise any exception type
                continue
            if record.build_header(header["format_version"]) == header:
                return record
        return None

    def add_record(self, namespace: CacheNamespace, key: str, record: Record) -> Record:
        """Merge `record` into the stored record, if there is one, and return the result as it is now stored."""
        write_backend, *other_backends = self.backends
        path = self._get_record_path(namespace, key, write_backend.suffix)
        for name, array in record.arrays.items():
            if not np.isfinite(array).all():
                raise CacheError(f"{path} was not written: array '{name}' has values that are not finite (NaN or inf).")
        with self._make_lock(key):
            stored_record = self.read_record(namespace, key)
            record = stored_record.merge_rows(record) if stored_record else record.sort_by_position()
            write_atomically(path, write_backend.encode_record(record.build_header(), record.arrays))
            for backend in other_backends:
                self._get_record_path(namespace, key, backend.suffix).unlink(missing_ok=True)
        return record

    def discard_if_damaged(self, namespace: CacheNamespace, key: str) -> None:
        """Delete the record's files unless one of them is valid."""
        with self._make_lock(key):
            if self.read_record(namespace, key) is None:
                for backend in self.backends:
                    self._get_record_path(namespace, key, backend.suffix).unlink(missing_ok=True)

    def list_namespaces(self) -> list[CacheNamespace]:
        paths = self.root.glob("*/" + "[0-9a-f]" * 16)
        return sorted(CacheNamespace(path.parent.name, path.name) for path in paths if path.is_dir())

    def list_keys(self, namespace: CacheNamespace) -> set[str]:
        return {key for key, _ in self.iter_record_files(namespace)}

    def iter_record_files(self, namespace: CacheNamespace) -> Iterator[tuple[str, str]]:
        """Yield (key, path) for each record file in `namespace`, skipping any other file in its directories."""
        for prefix_directory in (self.root / str(namespace)).glob("[0-9a-f][0-9a-f]"):
            for entry in os.scandir(prefix_directory):
                if match := RECORD_FILE_PATTERN.fullmatch(entry.name):
                    yield match[1], entry.path

    def _get_record_path(self, namespace: CacheNamespace, key: str, suffix: str) -> Path:
        return self.root / f"{namespace}/{key[:2]}/{key}{suffix}"

    def _make_lock(self, key: str) -> FileLock:
        """Return the inter-process lock that is shared by all keys with the same first two digits as `key`."""
        return FileLock(self.root / "locks" / key[:2])

    def _read_marker_version(self) -> int:
        """Return the format version in the marker file, or 0 if the cache does not exist yet."""
        marker_path = self.root / CACHE_MARKER_FILE
        if not marker_path.exists():
            return 0
        try:
            return int(json.loads(marker_path.read_bytes())["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise CacheError(
                f"{marker_path} is damaged: it has no valid format_version. Delete only this file, and it is recreated."
            ) from error


def _check_format_version(path: Path, version: int) -> None:
    """Raise CacheError if the cache or record at `path` has a format `version` that this release cannot read."""
    if version > FORMAT_VERSION:
        raise CacheError(
            f"{path} was written by a newer gated-vigat: its format version is {version}, and this release supports "
            f"up to {FORMAT_VERSION}. Upgrade, or choose another --cache."
        )
