"""Writes one HDF5 file. Until it is complete, it has another name and a rollback journal."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from cache.backends import RecordArrays
from cache.dense.journal import JournaledFile, locate_journal
from cache.dense.reader import convert_attributes
from cache.dense.writer import FORMAT_NAME, ROOT, Attributes, build_foreign_path_error, lock_store

INCOMPLETE_SUFFIX = ".vigat-incomplete"
LOCK_SUFFIX = ".vigat-lock"
FORMAT_BOUNDS = ("v110", "v110")  # earlier formats limit an attribute to 64 KiB
MAX_UNCOMMITTED_GROUPS = 256
MAX_UNCOMMITTED_BYTES = 1 << 28


class Hdf5Writer:
    """A DenseWriter. A complete store is opened read-only, and is renamed only if something has to be written."""

    def __init__(self, final_path: Path) -> None:
        self.path = final_path
        self._final_path = final_path
        self._journaled_file: JournaledFile | None = None
        self._file: Any = None
        self._uncommitted_group_count = 0
        self._uncommitted_byte_count = 0
        if final_path.exists() and (final_path.is_dir() or final_path.stat().st_size):
            if h5py.is_hdf5(final_path):
                self._file = h5py.File(final_path, "r")
            if self.read_attributes(ROOT).get("format") != FORMAT_NAME:
                self.close()
                raise build_foreign_path_error(final_path, "an HDF5")
        elif self._incomplete_path.exists():
            self._make_writable()

    @property
    def _incomplete_path(self) -> Path:
        return self._final_path.with_name(self._final_path.name + INCOMPLETE_SUFFIX)

    def read_attributes(self, name: str) -> Attributes:
        group = self._file.get(f"/{name}") if self._file else None
        return {} if group is None else convert_attributes(group.attrs)

    def update_attributes(self, name: str, attributes: Attributes) -> None:
        stored_attributes = self.read_attributes(name)
        for key, value in attributes.items():
            if stored_attributes.get(key) != value:
                self._make_writable()
                is_text_list = isinstance(value, list) and all(isinstance(element, str) for element in value)
                stored_value = np.array(value, h5py.string_dtype()) if is_text_list else value
                self._file.require_group(f"/{name}").attrs[key] = stored_value

    def write_arrays(self, name: str, row_count: int, chunks: Iterable[RecordArrays]) -> None:
        self._make_writable()
        if (
            self._uncommitted_group_count >= MAX_UNCOMMITTED_GROUPS
            or self._uncommitted_byte_count >= MAX_UNCOMMITTED_BYTES
        ):
            self._commit()
        group = self._file.require_group(name)
        datasets: dict[str, Any] = {}
        start = 0
        for arrays in chunks:
            for array_name, rows in arrays.items():
                if array_name not in datasets:
                    if array_name in group:
                        del group[array_name]
                    shape = (row_count, *rows.shape[1:])
                    datasets[array_name] = group.create_dataset(array_name, shape, rows.dtype, chunks=rows.shape)
                datasets[array_name][start : start + len(rows)] = rows
                self._uncommitted_byte_count += rows.nbytes
            start += len(rows)
            self.raise_write_error()
        self._uncommitted_group_count += 1

    def raise_write_error(self) -> None:
        if self._journaled_file is not None:
            self._journaled_file.raise_deferred_error()

    def finish(self) -> None:
        """Close the store, and give it its final name."""
        self.close()
        self.raise_write_error()
        if self._journaled_file is not None:
            self.path.replace(self._final_path)
            locate_journal(self.path).unlink()

    def close(self) -> None:
        """Close the store. Unless `finish` is called, the next writer discards everything since the last commit."""
        try:
            if self._file:
                self._file.close()
        finally:
            if self._journaled_file is not None:
                self._journaled_file.close()

    def _make_writable(self) -> None:
        if self._journaled_file is not None:
            return
        self.path = self._incomplete_path
        if self._file:
            self._file.close()
            locate_journal(self.path).unlink(missing_ok=True)
            self._final_path.replace(self.path)
        self._journaled_file = JournaledFile(self.path)
        self._open_file()

    def _open_file(self) -> None:
        self._file = h5py.File(self._journaled_file, "r+" if self.path.stat().st_size else "w", libver=FORMAT_BOUNDS)

    def _commit(self) -> None:
        """Reopen the file, which is consistent only while it is closed. That also frees HDF5's caches."""
        assert self._journaled_file is not None
        self._file.close()
        self._journaled_file.commit()
        self._open_file()
        self._uncommitted_group_count = 0
        self._uncommitted_byte_count = 0


@contextmanager
def open_hdf5_writer(path: Path) -> Iterator[Hdf5Writer]:
    """Open the store at `path`, which must be absent, an empty file, or an earlier export."""
    with lock_store(path, path.with_name(path.name + LOCK_SUFFIX)):
        writer = Hdf5Writer(path)
        try:
            yield writer
        except BaseException:
            with suppress(Exception):  # on a full disk, closing fails too
                writer.close()
            writer.raise_write_error()  # it is the cause of any error in h5py
            raise
        writer.finish()
