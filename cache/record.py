"""A record: one stage's output for a subset of the sampled frames of one video."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xxhash

FORMAT_VERSION = 1


class CacheError(Exception):
    """A cache operation failed. The message gives the cause and the remedy."""


@dataclass(frozen=True)
class Record:
    positions: list[int]  # indices into the video's sampled frames
    arrays: dict[str, np.ndarray]  # each of shape (len(positions), ...)
    metadata: dict[str, Any] = field(default_factory=dict)  # stored under the header key "about"

    def select_rows(self, positions: Sequence[int]) -> dict[str, np.ndarray]:
        """Return each array's rows for `positions`, in that order. Raises KeyError for a missing position."""
        if list(positions) == self.positions:
            return self.arrays
        row_by_position = {position: row for row, position in enumerate(self.positions)}
        row_indices = [row_by_position[position] for position in positions]
        return {name: array[row_indices] for name, array in self.arrays.items()}

    def merge_rows(self, other: Self) -> Record:
        """Return a record with the rows of both, sorted by position.

        For a position in both, this record's row is kept, because downstream stages were computed from it.
        """
        new_positions = [position for position in other.positions if position not in self.positions]
        new_record = Record(new_positions, other.select_rows(new_positions))
        return concatenate_records([self, new_record]).sort_by_position()

    def sort_by_position(self) -> Record:
        """Return a record with the same rows in ascending order of position."""
        positions = sorted(self.positions)
        return Record(positions, self.select_rows(positions), self.metadata)

    def build_header(self, version: int | None = None) -> dict[str, Any]:
        """Return the header that is stored with the arrays, including one checksum over the header and the arrays.

        A stored record is validated by rebuilding the header for its own format `version`, so a new format must
        preserve the rules of the earlier ones here.
        """
        header = {"format_version": version or FORMAT_VERSION, "positions": self.positions, "about": self.metadata}
        array_specs = {name: [array.dtype.str, array.shape] for name, array in self.arrays.items()}
        hasher = xxhash.xxh3_64(json.dumps([header, array_specs], sort_keys=True).encode())
        for name in sorted(self.arrays):
            hasher.update(np.ascontiguousarray(self.arrays[name]).data)
        return {**header, "arrays": sorted(self.arrays), "checksum": hasher.hexdigest()}


def concatenate_records(records: Sequence[Record]) -> Record:
    """Return one record with the rows of all `records`, and the metadata of the first."""
    positions = [position for record in records for position in record.positions]
    arrays = {name: _concatenate_arrays([record.arrays[name] for record in records]) for name in records[0].arrays}
    return Record(positions, arrays, records[0].metadata)


def _concatenate_arrays(arrays: Sequence[np.ndarray]) -> np.ndarray:
    if arrays[0].dtype == np.uint8 and arrays[0].ndim == 2:  # encoded images differ in length: pad with zeros
        width = max(array.shape[1] for array in arrays)
        arrays = [np.pad(array, [(0, 0), (0, width - array.shape[1])]) for array in arrays]
    return np.concatenate(arrays)
