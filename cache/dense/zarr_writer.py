"""Writes a Zarr 3 directory. As for records, a chunk is a raw buffer, which is far faster than the zarr library."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from cache.backends import RecordArrays, build_array_metadata, build_group_metadata, get_chunk_key
from cache.dense.writer import FORMAT_NAME, ROOT, Attributes, build_foreign_path_error, lock_store
from cache.files import PARTIAL_SUFFIX, remove_partial_files, write_atomically

METADATA_FILE_NAME = "zarr.json"
LOCK_FILE_NAME = ".gated-vigat-lock"


class ZarrWriter:
    """A DenseWriter."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read_attributes(self, name: str) -> Attributes:
        return self._read_group_attributes(name) or {}

    def update_attributes(self, name: str, attributes: Attributes) -> None:
        stored_attributes = self._read_group_attributes(name)
        merged_attributes = (stored_attributes or {}) | attributes
        if merged_attributes == stored_attributes:
            return
        content = json.dumps(build_group_metadata(merged_attributes)).encode()
        path = self.path / name / METADATA_FILE_NAME
        if name == ROOT:  # without it, the store would not be recognised
            write_atomically(path, content)
            return
        if stored_attributes is None:
            if parent := name.rpartition("/")[0]:
                self.update_attributes(parent, {})
            path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)

    def write_arrays(self, name: str, row_count: int, chunks: Iterable[RecordArrays]) -> None:
        self.update_attributes(name, {})
        chunk_row_count = 0
        for chunk_index, arrays in enumerate(chunks):
            for array_name, rows in arrays.items():
                chunk_row_count = chunk_row_count or len(rows)
                if chunk_index == 0:
                    self._create_array(self.path / name / array_name, row_count, rows)
                path = self.path / name / get_chunk_key(array_name, rows.ndim, chunk_index)
                path.parent.mkdir(parents=True, exist_ok=True)
                padding = np.zeros((chunk_row_count - len(rows), *rows.shape[1:]), rows.dtype)
                path.write_bytes(rows.tobytes() + padding.tobytes())

    def _create_array(self, directory: Path, row_count: int, first_chunk: np.ndarray) -> None:
        if directory.exists():
            shutil.rmtree(directory)
        directory.mkdir()
        (directory / METADATA_FILE_NAME).write_text(json.dumps(build_array_metadata(first_chunk, row_count)))

    def _read_group_attributes(self, name: str) -> Attributes | None:
        """Return None if the group's metadata is missing, or was truncated by a kill."""
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            return json.loads((self.path / name / METADATA_FILE_NAME).read_bytes()).get("attributes", {})
        return None


@contextmanager
def open_zarr_writer(path: Path) -> Iterator[ZarrWriter]:
    """Open the store at `path`, which must be absent, an empty directory, or an earlier export."""
    writer = ZarrWriter(path)
    if path.exists() and writer.read_attributes(ROOT).get("format") != FORMAT_NAME:
        entries = path.iterdir() if path.is_dir() else [path]
        if any(entry.name != LOCK_FILE_NAME and entry.suffix != PARTIAL_SUFFIX for entry in entries):
            raise build_foreign_path_error(path, "a Zarr")
    with lock_store(path, path / LOCK_FILE_NAME):
        remove_partial_files(path)
        yield writer
