"""Resolve videos to cache keys, and find those with missing features. This reads the index, and opens no record."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from cache.hashing import FILE_DIGESTS_TOPIC, hash_files
from cache.index import VIDEO_KEYS_TOPIC, CacheIndex, escape_surrogates, to_bitmask
from pipeline.datasets import Video
from pipeline.datasets.file_names import get_video_stem
from pipeline.experiment.dataset import make_video_clip
from pipeline.experiment.feature_catalog import FeatureCatalog
from pipeline.experiment.playback_keys import apply_playback_keys
from pipeline.experiment.session import Experiment
from stages.extract import CacheRequest
from stages.layout import FILE_PREFIX_LENGTH, KeyedVideo, compute_video_key
from vigat.streams import STREAMS
from vigat.temporal.grid import clamp_positions
from vigat.video import Clip
from vigat.video.joined import is_joined


class ResolvedVideos(NamedTuple):
    items: dict[str, KeyedVideo]  # the videos that can be processed, by id
    failed: dict[str, str]  # the failure reason of each other video, by id


def get_failures_topic(experiment: Experiment) -> str:
    """Return the index topic that maps video keys to failure reasons, for the current decoding settings."""
    return f"failed/{experiment.layout.namespaces['frames']}"


def get_selections_topic(experiment: Experiment, request: CacheRequest) -> str:
    """Return the index topic that maps video keys to a hexadecimal bitmask of the positions the policy selected."""
    return f"picks/{experiment.layout.namespaces['global']}/{request.fingerprint}"


def get_scoped_name(experiment: Experiment, id: str) -> str:
    """Return a video's id prefixed with its dataset, which is unique within the cache."""
    return escape_surrogates(f"{experiment.scope}::{id}")


def resolve_videos(experiment: Experiment, videos: Sequence[Video], read_new: bool = True) -> ResolvedVideos:
    """Return `assign_video_keys`, with the videos that failed in earlier commands marked as failed.

    With --retry-failed, their stored failures are deleted instead, unless they have failed in this command too.
    """
    resolved = assign_video_keys(experiment, videos, read_new)
    topic = get_failures_topic(experiment)
    failures = experiment.index.get_entries(topic)
    retried_keys = []
    for item in [item for item in resolved.items.values() if item.key in failures]:
        if experiment.options.retry_failed and item.id not in experiment.stats.failed:
            retried_keys.append(item.key)
        else:
            del resolved.items[item.id]
            resolved.failed[item.id] = update_reason_path(experiment.index, failures[item.key], item)
    experiment.index.delete_entries(topic, retried_keys)
    return resolved


def update_reason_path(index: CacheIndex, reason: str, item: KeyedVideo) -> str:
    """Return `reason` with its leading path replaced by the item's.

    Failures are stored by content, so the stored reason names whichever copy of the file failed first. That of
    a joined video is unchanged, since it names the one file that is at fault.
    """
    if item.clip and not is_joined(item.clip.path):
        for separator in reversed(list(re.finditer("[ /]", reason))):
            if index.get_value(FILE_DIGESTS_TOPIC, escape_surrogates(reason[: separator.start()])):
                return item.clip.path + reason[separator.start() :]
    return reason


class _ListedPaths:
    """Tracks the path and span that each explicit id was listed with.

    The records of a video whose file is missing are found by id alone, which is valid only if its listing is unchanged.
    """

    TOPIC = "listed-paths"

    def __init__(self, index: CacheIndex) -> None:
        self._index = index
        self.changed_entries: dict[str, str] = {}

    @cached_property
    def _stored_entries(self) -> dict[str, str]:
        return self._index.get_entries(self.TOPIC)

    @cached_property
    def _stems_by_digest(self) -> dict[str, set[str]]:
        stems = defaultdict(set)
        for path, signature_and_digest in self._index.get_entries(FILE_DIGESTS_TOPIC).items():
            _, _, digest = signature_and_digest.partition(" ")
            stems[digest[:FILE_PREFIX_LENGTH]].add(get_video_stem(path).casefold())
        return stems

    def update_entry(self, name: str, video: Video) -> None:
        if video.listed_as and self._stored_entries.get(name) != escape_surrogates(video.listed_as):
            self.changed_entries[name] = video.listed_as

    def is_unchanged(self, name: str, video: Video, key: str) -> bool:
        """Return whether the video is listed as it was when its file had the content `key`."""
        if not video.listed_as:
            return True
        if name in self._stored_entries:
            return self._stored_entries[name] == escape_surrogates(video.listed_as)
        # An index of 0.2.0 or earlier has only the paths at which that content was hashed.
        stems = self._stems_by_digest.get(key[:FILE_PREFIX_LENGTH])
        listed_stem = escape_surrogates(get_video_stem(video.listed_name).casefold())
        return not stems or listed_stem in stems or f"v_{listed_stem}" in stems


def assign_video_keys(experiment: Experiment, videos: Sequence[Video], read_new: bool = True) -> ResolvedVideos:
    """Return each video's cache key, which is derived from its file's digest and its span.

    A video whose file is missing keeps its last known key. Without `read_new`, a new or modified file is not hashed,
    and its key is empty.
    """
    if experiment.recipe.imported_streams:
        resolved = _assign_imported_keys(experiment, videos)
    else:
        resolved = _assign_file_keys(experiment, videos, read_new)
    if experiment.links:
        experiment.links.add_keys(resolved.items, resolved.failed, experiment.dataset.trains_detector)
    return resolved


def _assign_file_keys(experiment: Experiment, videos: Sequence[Video], read_new: bool) -> ResolvedVideos:
    index = experiment.index
    paths = [video.path for video in videos if video.path] if experiment.layout.has_pixels else []
    file_hashes = hash_files(index, paths, read_new)
    for stage in ("frames", "global"):  # makes a new index rebuild its name-to-key table from these records
        index.get_position_masks(experiment.layout.namespaces[stage])
    stored_keys = index.get_entries(VIDEO_KEYS_TOPIC)
    listed_paths = _ListedPaths(index)
    items = {}
    failed = {}
    changed_keys = {}
    for video in videos:
        name = get_scoped_name(experiment, video.id) + (f" on a grid of {video.snap:g} s" if video.snap else "")
        clip = make_video_clip(video)
        file_hash = file_hashes.get(video.path or "")
        if clip and file_hash and file_hash.digest:
            key = compute_video_key(file_hash.digest, clip)
            file_key = compute_video_key(file_hash.digest, Clip(clip.path))
            items[video.id] = KeyedVideo(video.id, name, key, clip, file_hash.signature, file_key)
            if stored_keys.get(name) != key:
                changed_keys[name] = key
            listed_paths.update_entry(name, video)
        elif file_hash and not read_new:
            items[video.id] = KeyedVideo(video.id, name, "", clip, file_hash.signature)
        elif file_hash:
            failed[video.id] = f"{video.path} cannot be opened. Check its permissions."
        elif name in stored_keys and listed_paths.is_unchanged(name, video, stored_keys[name]):
            items[video.id] = KeyedVideo(video.id, name, stored_keys[name], None, None)
        else:
            failed[video.id] = "The file is missing. Download it, or remove it from the list."
    index.put_entries({VIDEO_KEYS_TOPIC: changed_keys, listed_paths.TOPIC: listed_paths.changed_entries})
    return ResolvedVideos(apply_playback_keys(experiment, items, read_new), failed)


def _assign_imported_keys(experiment: Experiment, videos: Sequence[Video]) -> ResolvedVideos:
    """Return the keys in the workdir's catalog. Each item has its duration, and no `clip`."""
    catalog = FeatureCatalog.load(experiment.workdir, experiment.recipe)
    resolved = ResolvedVideos({}, {})
    for video in videos:
        entry = catalog.entries.get(video.listed_name)
        if not entry:
            resolved.failed[video.id] = catalog.get_failure_reason(video.listed_name)
            continue
        clip = Clip(video.listed_name, video.start, video.end, snap=video.snap)
        key = compute_video_key(entry.key, clip)
        file_seconds = entry.row_count * catalog.step
        seconds = min(video.end or file_seconds, file_seconds) - (video.start or 0)
        name = get_scoped_name(experiment, video.id)
        resolved.items[video.id] = KeyedVideo(
            video.id, name, key, None, None, entry.key, seconds, imported_clip=clip, file_seconds=file_seconds
        )
    return resolved


def find_pending_items(
    experiment: Experiment, items: Iterable[KeyedVideo], request: CacheRequest, by_count: bool = False
) -> list[KeyedVideo]:
    """Return the items whose records are missing any position of `request`.

    Some streams are computed only at the positions that the policy selects. If an item's selection is not stored, all
    candidate positions are required. With `by_count`, any record with enough positions counts as complete.
    """
    index = experiment.index
    items = list(items)
    selections = index.get_entries(get_selections_topic(experiment, request)) if request.picks_frames else None
    pending_keys: set[str] = set()
    for stage in request.stages if items else ():
        cached_masks = index.get_position_masks(experiment.layout.namespaces[stage])
        positions = request.list_positions(stage)
        full_mask = to_bitmask(positions)
        for item in items:
            cached_mask = cached_masks.get(item.key, 0)
            required_mask = full_mask
            if selections is None or not STREAMS[stage].is_picked:
                if item.point_count:
                    required_mask = to_bitmask(clamp_positions(positions, item.point_count))
            elif by_count and cached_mask.bit_count() >= request.count_frames(stage):
                continue
            elif item.key in selections:
                required_mask = int(selections[item.key], 16)
            if cached_mask & required_mask != required_mask:
                pending_keys.add(item.key)
    return [item for item in items if item.key in pending_keys]


def store_selected_positions(
    experiment: Experiment, request: CacheRequest, positions_by_key: Mapping[str, Sequence[int]]
) -> None:
    """Store the positions that the policy selected for each video key. They must be in order of selection."""
    if request.picks_frames:
        max_count = request.schedule[-1].examined
        masks = {key: f"{to_bitmask(positions[:max_count]):x}" for key, positions in positions_by_key.items()}
        experiment.index.put_entries({get_selections_topic(experiment, request): masks})
