"""Draw a validation split from the train split of a dataset that has none."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from math import inf

from pipeline.datasets.types import Video

MIN_RECORDINGS_PER_CLASS = 3  # to keep recordings whole: one for val, and two for the cross-validation folds
NEGATIVE_LABELS = ("",)  # a pseudo-class, so that videos with no label are stratified too


def regroup_rare_class_recordings(videos: list[Video], explicit_groups: set[str]) -> tuple[list[Video], list[str]]:
    """Divide the recordings of each class that has too few to hold one out, so that each span is a separate group.

    Spans that overlap share frames, so they stay in one group. `explicit_groups`, which the list itself names, are
    never divided. Returns the videos, and the groups that were divided.
    """
    groups_by_label: dict[str, set[str]] = defaultdict(set)
    videos_by_group: dict[str, list[Video]] = defaultdict(list)
    for video in videos:
        if video.split == "train":
            videos_by_group[video.group].append(video)
            for label in video.labels:
                groups_by_label[label].add(video.group)
    rare_class_groups = {
        group for groups in groups_by_label.values() if len(groups) < MIN_RECORDINGS_PER_CLASS for group in groups
    }
    regrouped_videos = {}
    divided_groups = []
    for group in sorted(rare_class_groups - explicit_groups):
        if not all(video.start is not None or video.end for video in videos_by_group[group]):
            continue
        subgroup_count = 0
        max_end = 0.0
        for video in sorted(videos_by_group[group], key=lambda video: video.start or 0):
            if (video.start or 0) >= max_end:
                subgroup_count += 1
            max_end = max(max_end, video.end or inf)
            # The name's hash determines the split, so changing this text would change existing splits.
            regrouped_videos[video.id] = video._replace(group=f"{group}, stretch {subgroup_count}")
        if subgroup_count > 1:
            divided_groups.append(group)
    return [regrouped_videos.get(video.id, video) for video in videos], divided_groups


def draw_validation_split(videos: list[Video], val_fraction: float, previous_splits: Mapping[str, str]) -> list[Video]:
    """Return `videos` with about `val_fraction` of each class moved from train to val, in whole groups.

    Every class keeps a training video. A video whose id is in `previous_splits` keeps that split. The draw is
    deterministic: groups are considered in the order of their names' hashes.
    """
    videos_by_group: dict[str, list[Video]] = defaultdict(list)
    for video in videos:
        if video.split == "train":
            videos_by_group[video.group].append(video)
    label_counts_by_group = {
        group: Counter(label for video in group_videos for label in video.labels or NEGATIVE_LABELS)
        for group, group_videos in videos_by_group.items()
    }
    total_counts: Counter[str] = Counter()
    for label_counts in label_counts_by_group.values():
        total_counts.update(label_counts)
    val_groups: set[str] = set()
    val_counts: Counter[str] = Counter()

    def try_move_to_val(group: str) -> None:
        """Move `group` to val, unless that would leave one of its classes with no training video."""
        label_counts = label_counts_by_group[group]
        if all(val_counts[label] + count < total_counts[label] for label, count in label_counts.items()):
            val_groups.add(group)
            val_counts.update(label_counts)

    new_groups_by_label: dict[str, list[str]] = defaultdict(list)
    for group in sorted(videos_by_group, key=lambda group: hashlib.sha256(group.encode(errors="replace")).digest()):
        group_splits = {previous_splits.get(video.id) for video in videos_by_group[group]}
        if "val" in group_splits:
            try_move_to_val(group)
        elif "train" not in group_splits:
            for label in label_counts_by_group[group]:
                new_groups_by_label[label].append(group)
    # Rare classes go first, because they have the fewest candidate groups.
    for label in sorted(total_counts, key=lambda label: (total_counts[label], label)):
        target_count = val_fraction * total_counts[label]
        for group in new_groups_by_label[label]:
            approaches_target = val_counts[label] + label_counts_by_group[group][label] / 2 <= target_count
            if group not in val_groups and (approaches_target or not val_counts[label]):
                try_move_to_val(group)
    return [
        video._replace(split="val") if video.split == "train" and video.group in val_groups else video
        for video in videos
    ]
