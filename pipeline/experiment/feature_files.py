"""Find and read the <id>.npy files of one stream. Each holds T×D features: T rows in time order, of width D."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from cache.dense.reader import DenseReader
from pipeline.datasets.file_names import normalize_video_path
from vigat.errors import VideoError, VigatError

SUFFIX = ".npy"


def encode_file_stem(id: str) -> str:
    """Percent-encode a video id, which may contain path separators, into a single file name."""
    return quote(id, safe=" ()+!,", errors="surrogateescape")


def open_array(path: str) -> np.ndarray:
    """Return a memory map of a .npy file. Raise VideoError unless it holds real numbers."""
    try:
        array = np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise VideoError(f"{path} cannot be opened ({error.strerror}). Check its permissions.") from error
    except (ValueError, EOFError) as error:
        raise VideoError(f"{path} is truncated, or is not a numeric NumPy array. Copy it again.") from error
    if array.dtype.kind not in "fiub":
        raise VideoError(f"{path} has the dtype {array.dtype}, and features must be real numbers. Save it as float32.")
    return array


def _open_matrix(path: str) -> np.ndarray:
    """Return `open_array` as a matrix, without extra axes of length 1."""
    array = open_array(path)
    if not array.size:
        raise VideoError(f"{path} is empty: its shape is {array.shape}. Extract it again.")
    unit_axes = [axis for axis in reversed(range(array.ndim)) if array.shape[axis] == 1]
    matrix = array.squeeze(tuple(unit_axes[: max(0, array.ndim - 2)]))
    if matrix.ndim != 2:
        remedy = "Average over the other axes, such as crops" if matrix.ndim > 2 else "Save a row for each time step"
        raise VideoError(f"{path} has the shape {array.shape}, and features must be T×D. {remedy}.")
    return matrix


def convert_rows(matrix: np.ndarray, origin: str) -> np.ndarray:
    """Return `matrix` as float16 if it has that precision, and otherwise as float32. An error names `origin`."""
    dtype = np.float16 if np.can_cast(matrix.dtype, np.float16) else np.float32
    with np.errstate(over="ignore"):
        rows = np.array(matrix, dtype, order="C")
    is_finite = np.isfinite(rows).all(1)
    if not is_finite.all():
        raise VideoError(
            f"{origin} has values that are NaN, infinite or beyond float32, first in row {is_finite.argmin()}. "
            "Extract it again."
        )
    return rows


class StoredFeatures(NamedTuple):
    """One video's `features` of one stream in an exported store."""

    store: DenseReader
    name: str
    stream: str
    row_count: int
    digest: str

    def read_rows(self, row_count: int) -> np.ndarray:
        features = self.store.read_arrays(self.name, self.stream, ["features"])["features"]
        return convert_rows(features[:row_count], f"{self.store.path}/{self.name}/{self.stream}")


class FeatureFile(NamedTuple):
    path: str
    row_count: int
    is_transposed: bool  # the file is D×T

    def read_rows(self, row_count: int) -> np.ndarray:
        matrix = _open_matrix(self.path)
        return convert_rows((matrix.T if self.is_transposed else matrix)[:row_count], self.path)


class StreamFiles(NamedTuple):
    """The files of one stream, by the name of their video."""

    width: int
    files: dict[str, FeatureFile | StoredFeatures]
    failures: dict[str, str]  # why each other video has no usable file


def scan_stream_files(directory: Path, aliases: Mapping[str, str]) -> StreamFiles:
    """Match videos to the files under `directory`, and read their shapes.

    `aliases` maps each video's name to another name that its file may have. Raises VigatError if no file is usable.
    """
    finder = _FileFinder(directory, aliases)
    shapes = {}
    paths = {}
    failures = {}
    for name, alias in aliases.items():
        try:
            paths[name] = finder.find_path(name, alias)
            shapes[name] = _open_matrix(paths[name]).shape
        except VideoError as error:
            failures[name] = str(error)
    if not paths:
        raise VigatError(finder.describe_mismatch(next(iter(aliases))))
    if not shapes:
        raise VigatError(f"No file in {directory} can be imported. {failures[next(iter(paths))]}")
    width, width_axis = _infer_width(shapes.values())
    files: dict[str, FeatureFile | StoredFeatures] = {}
    for name, shape in shapes.items():
        if width in shape:
            axis = width_axis if shape[width_axis] == width else 1 - width_axis
            files[name] = FeatureFile(paths[name], shape[1 - axis], is_transposed=axis == 0)
        else:
            failures[name] = (
                f"{paths[name]} has the shape {shape}, but the other files have the width {width}. Extract it again."
            )
    return StreamFiles(width, files, failures)


def _infer_width(shapes: Iterable[tuple[int, ...]]) -> tuple[int, int]:
    """Return the width and its axis: the length that most matrices share on one axis. A tie goes to T×D."""
    counts = Counter((shape[axis], axis) for shape in shapes for axis in (0, 1))
    return max(counts, key=lambda candidate: (counts[candidate], candidate[1]))


class _FileFinder:
    """Matches listed names to files. Either may have a video suffix, a `v_` prefix or directories."""

    def __init__(self, directory: Path, names: Iterable[str]) -> None:
        self._directory = directory
        self._listed_stem_counts = Counter(map(posixpath.basename, set(map(_normalize_name, names))))

    @cached_property
    def _relative_paths(self) -> list[str]:
        paths = self._directory.rglob(f"*{SUFFIX}", case_sensitive=False, recurse_symlinks=True)
        return sorted(path.relative_to(self._directory).as_posix() for path in paths if path.is_file())

    @cached_property
    def _paths_by_name(self) -> dict[str, list[str]]:
        """The files by their normalised path, and by a slash followed by its last component."""
        paths = defaultdict(list)
        for path in self._relative_paths:
            name = _normalize_name(path)
            paths[name].append(path)
            paths[f"/{posixpath.basename(name)}"].append(path)
        return paths

    def find_path(self, name: str, alias: str) -> str:
        """Return the absolute path of a video's file. Raise VideoError if there is none, or there are several."""
        normalized_name = _normalize_name(name)
        stem = posixpath.basename(normalized_name)
        candidates = [normalized_name, _normalize_name(encode_file_stem(name)), _normalize_name(alias)]
        if self._listed_stem_counts[stem] == 1:  # otherwise only its directory identifies the video
            variants = [f"v_{stem}", stem.removeprefix("v_"), f"{stem}_frames"]
            candidates += [f"/{stem}", *(f"/{other}" for other in variants if other not in self._listed_stem_counts)]
        matches = next(filter(None, map(self._paths_by_name.get, candidates)), None)
        if not matches:
            raise VideoError(f"{self._directory} has no {normalized_name}{SUFFIX}. Add it, or remove it from the list.")
        if len(matches) > 1:
            raise VideoError(f"{name} could be {matches[0]} or {matches[1]} in {self._directory}. Remove one of them.")
        return os.path.abspath(self._directory / matches[0])

    def describe_mismatch(self, listed_name: str) -> str:
        """Return the error message for a directory in which no listed video has a file."""
        if not self._relative_paths:
            return f"{self._directory} has no {SUFFIX} files. Save each video's features with numpy.save as <id>.npy."
        return (
            f"{self._directory} has features for none of the listed videos: it has {self._relative_paths[0]}, and the "
            f"list has {listed_name}. Check --dataset and --features."
        )


def _normalize_name(name: str) -> str:
    return normalize_video_path(name[: -len(SUFFIX)] if name.lower().endswith(SUFFIX) else name)
