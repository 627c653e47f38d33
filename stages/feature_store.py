"""The cache as the FeatureStore of one shard. Records are encoded and written on a thread of their own."""

import io
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np
from PIL import Image

from cache import CacheNamespace, Record
from cache.hashing import read_stat_signature
from stages.layout import CachedSource, CacheLayout, KeyedVideo
from vigat.encoders.runtime import Runtime
from vigat.features.store import MemoryStore, RowSelection
from vigat.streams.stream import Arrays
from vigat.video.source import VideoSource

PREVIEW_SIDE = 320
PREVIEW_QUALITY = 70


class CacheFeatureStore:
    """Serves rows from memory. A record is loaded when first needed, and new rows are queued for the writer thread.

    Use it as a context manager: on exit all rows are on disk, or the writer's error is raised. Its sources must be
    CachedSources.
    """

    def __init__(self, layout: CacheLayout, runtime: Runtime) -> None:
        self.layout = layout
        self.has_pixels = layout.has_pixels
        self.computed_counts = Counter[str]()  # new rows, by stream
        self.cached_positions: dict[tuple[CacheNamespace, str], list[int]] = {}  # of each record read or written
        self._metadata = {"device": runtime.device.type, "precision": str(runtime.dtype).removeprefix("torch.")}
        self._memory = MemoryStore()
        self._records: dict[VideoSource, dict[str, Record | None]] = {}  # by stream, as on disk
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="cache-writer")
        self._pending_writes: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._writer.shutdown()
        if error_type is None:
            self._wait_for_writes()

    def find_missing_positions(self, rows: RowSelection) -> list[int]:
        self._load_record(rows.stream, rows.source)
        return self._memory.find_missing_positions(rows)

    def find_file_problem(self, source: VideoSource) -> str | None:
        """Return the reason if the file is not the one that the source's key was computed from."""
        item = _get_item(source)
        if self.layout.recipe.imported_streams:
            return (
                f"{item.id}: its imported features are missing from the cache, or damaged. Run `verify`, then `import`."
            )
        if not item.clip:
            return f"{item.id}: the file is missing, and the cache lacks frames that are needed. Restore it."
        if read_stat_signature(item.clip.path) != item.signature:
            return f"{item.clip.path}: the file changed or vanished during the run. Run the command again."
        return None

    def find_duration(self, source: VideoSource) -> float | None:
        """Return the source's duration in seconds from its `global` record, if that is cached."""
        self._load_record("global", source)
        record = self._records[source]["global"]
        return record.metadata.get("seconds") if record else None

    def read_rows(self, rows: RowSelection) -> Arrays:
        return self._memory.read_rows(rows)

    def add_rows(self, rows: RowSelection, arrays: Arrays, duration: float, images: Sequence[np.ndarray] = ()) -> None:
        self._memory.add_rows(rows, arrays, duration)
        self.computed_counts[rows.stream] += len(rows.positions)
        self._queue_write(rows, duration, lambda: arrays | ({"previews": _encode_previews(images)} if images else {}))

    def copy_rows(self, origin: RowSelection, destination: RowSelection, duration: float) -> None:
        self._memory.copy_rows(origin, destination, duration)
        self._queue_write(destination, duration, lambda: self._read_written_rows(origin))

    def read_previews(self, source: VideoSource, positions: Sequence[int]) -> list[bytes] | None:
        self._wait_for_writes()
        return [
            jpeg.tobytes() for jpeg in self._read_written_rows(RowSelection("frames", source, positions))["previews"]
        ]

    def release_source(self, source: VideoSource) -> None:
        self._wait_for_writes()  # so that the source's records are complete if they are loaded again
        self._records.pop(source, None)
        self._memory.delete_rows(source)

    def _load_record(self, stream: str, source: VideoSource) -> None:
        if stream in self._records.get(source, ()):
            return
        record = self.layout.store.read_record(self.layout.namespaces[stream], _get_item(source).key)
        self._set_record(stream, source, record)
        if record:
            # Previews differ in length from record to record, and only `read_previews` needs them.
            arrays = {name: array for name, array in record.arrays.items() if name != "previews"}
            self._memory.add_rows(RowSelection(stream, source, record.positions), arrays, duration=0)

    def _set_record(self, stream: str, source: VideoSource, record: Record | None) -> None:
        self._records.setdefault(source, {})[stream] = record
        self.cached_positions[self.layout.namespaces[stream], _get_item(source).key] = (
            record.positions if record else []
        )

    def _read_written_rows(self, rows: RowSelection) -> Arrays:
        record = self._records[rows.source][rows.stream]
        assert record, "the rows were loaded, or their write came earlier in the queue"
        return record.select_rows(rows.positions)

    def _queue_write(self, rows: RowSelection, duration: float, build_arrays: Callable[[], Arrays]) -> None:
        """Queue a write, and raise the error of any earlier one. `build_arrays` runs on the writer thread."""
        while self._pending_writes and self._pending_writes[0].done():
            self._pending_writes.popleft().result()
        self._pending_writes.append(self._writer.submit(self._write_rows, rows, duration, build_arrays))

    def _write_rows(self, rows: RowSelection, duration: float, build_arrays: Callable[[], Arrays]) -> None:
        item = _get_item(rows.source)
        metadata = {"id": item.id, "name": item.name, "seconds": duration, **self._metadata}
        record = Record(list(rows.positions), build_arrays(), metadata)
        merged = self.layout.store.add_record(self.layout.namespaces[rows.stream], item.key, record)
        self._set_record(rows.stream, rows.source, merged)

    def _wait_for_writes(self) -> None:
        while self._pending_writes:
            self._pending_writes.popleft().result()


def _get_item(source: VideoSource) -> KeyedVideo:
    assert isinstance(source, CachedSource)
    return source.item


def _encode_previews(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return n×bytes: one JPEG in each row, padded with zeros. Models never see these."""
    jpegs = []
    for pixels in images:
        image = Image.fromarray(pixels)
        image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE), Image.Resampling.BILINEAR)
        content = io.BytesIO()
        image.save(content, "JPEG", quality=PREVIEW_QUALITY)
        jpegs.append(content.getvalue())
    return np.array(jpegs).view(np.uint8).reshape(len(images), -1)
