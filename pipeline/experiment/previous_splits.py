"""Find the split that each video had in a workdir, even if its file was renamed."""

from collections import defaultdict
from collections.abc import Sequence

from cache.hashing import FILE_DIGESTS_TOPIC, hash_files, read_stat_signature
from cache.index import CacheIndex, escape_surrogates
from pipeline.datasets import Dataset, Video

SPLITS = ("train", "val")


def match_previous_splits(index: CacheIndex, videos: Sequence[Video], previous: Dataset) -> dict[str, str]:
    """Return the previous split of each video, by id. A video is matched by its content, or else by its id.

    A new or changed file is hashed only if it has the size of a previous one.
    """
    previous_videos = [video for video in previous.videos if video.split in SPLITS]
    previous_videos += [
        recording.to_video()
        for recording in previous.recordings
        if recording.is_in_split("train") != recording.is_in_split("val")
    ]
    previous_by_id = {video.id: video for video in previous_videos}
    splits = {video.id: previous_by_id[video.id].split for video in videos if video.id in previous_by_id}
    file_states = index.get_entries(FILE_DIGESTS_TOPIC)  # by path: the signature, a space and the digest

    def get_file_state(path: str | None) -> tuple[str, str]:
        file_signature, _, digest = file_states.get(escape_surrogates(path or ""), "").partition(" ")
        return file_signature, digest

    changed_signatures = {}
    for video in videos:
        if video.path and (current_signature := read_stat_signature(video.path)):
            previous_video = previous_by_id.get(video.id)
            if not previous_video or get_file_state(previous_video.path)[0] != current_signature:
                changed_signatures[video.id] = current_signature
    if not changed_signatures:
        return splits

    sizes = set()
    splits_by_span = defaultdict(set)
    splits_by_digest = defaultdict(set)
    for video in previous_videos:
        file_signature, digest = get_file_state(video.path)
        if digest:
            sizes.add(_get_size(file_signature))
            splits_by_span[digest, video.start, video.end].add(video.split)
            splits_by_digest[digest].add(video.split)
    candidates = [
        video for video in videos if video.id in changed_signatures and _get_size(changed_signatures[video.id]) in sizes
    ]
    file_hashes = hash_files(index, (video.path for video in candidates if video.path))
    content_splits = dict(splits)
    for video in candidates:
        file_hash = file_hashes.get(video.path or "")
        if file_hash and file_hash.digest:
            matches = splits_by_span.get((file_hash.digest, video.start, video.end))
            if not matches and len(splits_by_digest[file_hash.digest]) == 1:  # a new span of a file in one split
                matches = splits_by_digest[file_hash.digest]
            if matches and splits.get(video.id) not in matches:
                content_splits[video.id] = max(matches, key=SPLITS.index)
    # A dataset that lacks most of the validation videos, such as the old training directory alone, is another dataset.
    previous_val_count = sum(video.split == "val" for video in previous.videos)
    matched_val_count = list(content_splits.values()).count("val")
    return content_splits if 2 * matched_val_count >= previous_val_count else splits


def _get_size(file_signature: str) -> str:
    """Return the size in a file's signature, or "" for a directory of frames, whose signature has none."""
    size, separator, _ = file_signature.partition(":")
    return size if separator else ""
