"""Detect duplicates: one video under two names, in two containers, or as overlapping spans.

A content hash covers a video's encoded packets and its span, so renaming or remuxing does not change it. A file hash
is the content hash of a whole file.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from cache import CacheIndex, compute_fingerprint
from pipeline.datasets.groups import map_to_lowest_keys
from pipeline.experiment.file_jobs import run_file_jobs
from pipeline.experiment.session import Experiment
from stages.layout import KeyedVideo
from vigat.errors import VideoError
from vigat.temporal.events import has_significant_overlap
from vigat.video import DecoderPool

CONTENT_HASHES_TOPIC = "footprints"  # content hashes by item key, and file hashes by the key's file prefix
NEAR_DUPLICATES_TOPIC = "near-duplicates"  # each key is two file hashes, separated by a space


class FileSpan(NamedTuple):
    """A time range of a file, in seconds."""

    file_hash: str
    start: float = 0
    end: float = inf


def compute_content_hashes(
    experiment: Experiment, items: Iterable[KeyedVideo], read_new: bool = True
) -> dict[str, str]:
    """Return each item's content hash by id, or its key if the hash is unknown. Without `read_new`, read no file."""
    items = list(items)
    hashes = _update_hashes(experiment, items if read_new else ())
    return {item.id: hashes.get(item.key, item.key) for item in items}


def compute_file_hashes(experiment: Experiment, items: Sequence[KeyedVideo], read_new: bool = True) -> dict[str, str]:
    """Return each item's file hash by key. If it is unknown, fall back to the content hash, then to the file prefix."""
    hashes = _update_hashes(experiment, items if read_new else ())
    return {item.key: hashes.get(item.file_prefix) or hashes.get(item.key, item.file_prefix) for item in items}


def _update_hashes(experiment: Experiment, items: Iterable[KeyedVideo]) -> dict[str, str]:
    """Compute and store the missing hashes of `items`, and return all the hashes in the index."""
    hashes = experiment.index.get_entries(CONTENT_HASHES_TOPIC)
    pending_by_path: dict[str, list[KeyedVideo]] = {}
    for item in items:
        is_span = item.clip and (item.clip.start or item.clip.end)
        is_hashed = item.key in hashes and (item.file_prefix in hashes or not is_span)
        if not is_hashed and item.clip and os.path.isfile(item.clip.path):
            pending_by_path.setdefault(item.clip.path, []).append(item)
    paths = {path: path for path in pending_by_path}
    timeout = experiment.config.compute.decode_timeout
    for digests in run_file_jobs(paths, DecoderPool.submit_digest, timeout, "find duplicates"):
        new_hashes = {}
        for path, digest in digests.items():
            if isinstance(digest, VideoError):  # extraction reports the error
                continue
            for item in pending_by_path[path]:
                assert item.clip
                new_hashes[item.key] = compute_fingerprint([digest, item.clip.start, item.clip.end])
                new_hashes[item.file_prefix] = compute_fingerprint([digest, None, None])
        experiment.index.put_entries({CONTENT_HASHES_TOPIC: new_hashes})
        hashes |= new_hashes
    return hashes


def read_canonical_hashes(index: CacheIndex) -> dict[str, str]:
    """Map the file hash of each known near-duplicate to the one hash that represents all copies of that file."""
    pairs = index.get_entries(NEAR_DUPLICATES_TOPIC)
    return map_to_lowest_keys([(file_hash, pair) for pair in pairs for file_hash in pair.split()])


class SpanIndex:
    """Named spans, searchable by temporal overlap. Files with the same canonical hash count as one file."""

    def __init__(self, spans: Iterable[tuple[str, FileSpan]], canonical_hashes: Mapping[str, str]) -> None:
        self._canonical_hashes = canonical_hashes
        self._names: dict[str, list[str]] = defaultdict(list)
        self._intervals: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._interval_arrays: dict[str, np.ndarray] = {}  # (2, span count) for each file, built on first use
        for name, span in spans:
            file_hash = canonical_hashes.get(span.file_hash, span.file_hash)
            self._names[file_hash].append(name)
            self._intervals[file_hash].append((span.start, span.end))

    def find_overlaps(self, span: FileSpan) -> list[str]:
        """Return the names of the spans that overlap `span` significantly."""
        file_hash = self._canonical_hashes.get(span.file_hash, span.file_hash)
        if not (file_hash and file_hash in self._names):  # the hash is empty if the file has not been read
            return []
        if file_hash not in self._interval_arrays:
            self._interval_arrays[file_hash] = np.transpose(self._intervals[file_hash])
        starts, ends = self._interval_arrays[file_hash]
        overlap_mask = has_significant_overlap(starts, ends, span.start, span.end)
        return [self._names[file_hash][index] for index in np.flatnonzero(overlap_mask)]
