"""Reads a dense store of either format, through zarr or h5py."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cache.backends import RecordArrays, require_h5py
from cache.dense.writer import FORMAT_NAME, FORMAT_VERSION, Attributes
from cache.index import escape_surrogates
from cache.record import CacheError


def is_store_path(path: str | Path) -> bool:
    """Return whether `path` could be a dense store: it is a file, or a Zarr directory."""
    return os.path.isfile(path) or os.path.isfile(os.path.join(path, "zarr.json"))


def escape_attribute(text: str) -> str:
    """Return `text` with backslash escapes for what HDF5 cannot store: NUL, and bytes that are not UTF-8."""
    return escape_surrogates(text).replace("\0", "\\x00")


def convert_attributes(attributes: Mapping[str, Any]) -> Attributes:
    """Return a group's attributes as Python values. h5py gives NumPy's."""
    return {
        key: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        for key, value in attributes.items()
    }


class DenseReader:
    """A complete export. Every method raises CacheError if the store is damaged."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._translate_errors("is not a Zarr or HDF5 store that `export` wrote"):
            if path.is_dir():
                import zarr

                self._root: Any = zarr.open_group(path, mode="r")
            else:
                require_h5py("an export with --format zarr")
                import h5py

                self._root = h5py.File(path, "r")
            self.attributes = convert_attributes(self._root.attrs)
        if self.attributes.get("format") != FORMAT_NAME:
            raise CacheError(f"{path} is not a store that `export` wrote. Save other features as <id>.npy files.")
        if self.attributes["format_version"] > FORMAT_VERSION:
            raise CacheError(f"{path} was written by a newer gated-vigat. Upgrade to import it.")
        if not self.attributes["complete"]:
            raise CacheError(f"{path} is incomplete. Run the same `export` again to finish it.")

    @cached_property
    def video_attributes(self) -> dict[str, Attributes]:
        """The attributes of each listed video, by the name of its group."""
        with self._translate_errors("lacks a video that it lists"):
            return {name: convert_attributes(self._root[name].attrs) for name in self.attributes["ids"]}

    @cached_property
    def _names_by_id(self) -> dict[str, str]:
        return {attributes["id"]: name for name, attributes in self.video_attributes.items()}

    def find_name(self, id: str) -> str | None:
        """Return the name of the group of the video that has `id` as its id, or else as its name."""
        return self._names_by_id.get(escape_attribute(id)) or (id if id in self.video_attributes else None)

    def read_feature_shape(self, name: str, stream: str) -> tuple[int, ...] | None:
        """Return the shape of the stream's `features`, or None if it has no such array."""
        with self._translate_errors(f"has no readable {name}/{stream}"):
            features = self._root[f"{name}/{stream}"].get("features")
            return None if features is None else features.shape

    def read_arrays(self, name: str, stream: str, array_names: list[str] | None = None) -> RecordArrays:
        """Return the stream's arrays `array_names`, by default all of them."""
        with self._translate_errors(f"has no readable {name}/{stream}"):
            group = self._root[f"{name}/{stream}"]
            arrays = {array_name: group[array_name] for array_name in array_names or sorted(group)}
            # zarr would read a missing chunk as zeros.
            if self.path.is_dir() and any(array.nchunks_initialized < array.nchunks for array in arrays.values()):
                raise ValueError("a chunk is missing")
            return {array_name: array[:] for array_name, array in arrays.items()}

    @contextmanager
    def _translate_errors(self, problem: str) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyError, ValueError, TypeError) as error:
            raise CacheError(f"{self.path} {problem} ({error}). Copy it again, or export it to a new path.") from error
