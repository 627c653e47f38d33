"""Where an extractor keeps the rows that it has computed. stages/feature_store.py has the store backed by the cache."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from vigat.streams.stream import Arrays, split_rows, stack_rows
from vigat.video.source import VideoSource


class RowSelection(NamedTuple):
    """Some rows of one stream of one video."""

    stream: str
    source: VideoSource
    positions: Sequence[int]


class FeatureStore(Protocol):
    has_pixels: bool  # False for imported features, which have no video file behind them

    def find_missing_positions(self, rows: RowSelection) -> list[int]: ...

    def find_file_problem(self, source: VideoSource) -> str | None:
        """Return the reason if no rows may be computed from this source's file."""
        ...

    def read_rows(self, rows: RowSelection) -> Arrays: ...

    def add_rows(self, rows: RowSelection, arrays: Arrays, duration: float, images: Sequence[np.ndarray] = ()) -> None:
        """Store new rows. `duration` is the source's, and `images` are the frames of the `frames` stream's rows."""
        ...

    def copy_rows(self, origin: RowSelection, destination: RowSelection, duration: float) -> None:
        """Store rows of a page as those of a span. `duration` is the span's."""
        ...

    def read_previews(self, source: VideoSource, positions: Sequence[int]) -> list[bytes] | None:
        """Return a JPEG for each position, or None unless all are stored."""
        ...

    def release_source(self, source: VideoSource) -> None:
        """Free the memory of a window or a page that has been processed."""
        ...


class MemoryStore:
    """A FeatureStore that writes nothing."""

    has_pixels = True

    def __init__(self) -> None:
        self._rows: dict[VideoSource, dict[tuple[str, int], Arrays]] = {}

    def find_missing_positions(self, rows: RowSelection) -> list[int]:
        stored = self._rows.get(rows.source, {})
        return [position for position in rows.positions if (rows.stream, position) not in stored]

    def find_file_problem(self, source: VideoSource) -> str | None:
        return None

    def read_rows(self, rows: RowSelection) -> Arrays:
        stored = self._rows[rows.source]
        return stack_rows([stored[rows.stream, position] for position in rows.positions])

    def add_rows(self, rows: RowSelection, arrays: Arrays, duration: float, images: Sequence[np.ndarray] = ()) -> None:
        stored = self._rows.setdefault(rows.source, {})
        for position, row in zip(rows.positions, split_rows(arrays), strict=True):
            stored[rows.stream, position] = row

    def copy_rows(self, origin: RowSelection, destination: RowSelection, duration: float) -> None:
        self.add_rows(destination, self.read_rows(origin), duration)

    def read_previews(self, source: VideoSource, positions: Sequence[int]) -> list[bytes] | None:
        return None

    def release_source(self, source: VideoSource) -> None:
        """Delete a page's rows, which add up over hours of video. A window's stay, for its explanation."""
        if source.clip.step:
            self.delete_rows(source)

    def delete_rows(self, source: VideoSource) -> None:
        self._rows.pop(source, None)
