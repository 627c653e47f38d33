"""Assemble videos into a dataset, with unique ids, no video in two splits, and ordered classes."""

import re
import unicodedata
from collections import Counter

from pipeline.annotations.names import compute_spelling_key, summarize_names
from pipeline.datasets.types import Dataset, Video
from vigat.errors import VigatError

MIN_SINGLETON_CLASSES = 5
MIN_SINGLETON_FRACTION = 0.8  # of the classes
TIME_RANGE = re.compile(r"\d\s*s?\s*(to|[-–~])\s*\d|\d[:.]\d+\D+\d+[:.]\d")
SPLIT_PRIORITY = ("val", "test", "train")  # a video that is listed in several splits stays in the first


def assemble_dataset(
    videos: list[Video],
    notes: list[str],
    warnings: list[str],
    class_order: dict[str, int],
    multilabel: bool,
    has_recordings: bool,
) -> Dataset:
    """Return the dataset of `videos`, adding messages on its labels and splits to copies of `notes` and `warnings`.

    The classes are the labels of the train split, or all labels if it has none. They are sorted numerically if all
    are numbers, by `class_order` if it has them all, and otherwise alphabetically. The dataset is multi-label if
    `multilabel` is set or a video has several labels. With `has_recordings`, the videos that have no label get no
    note here, because they are the recordings with no events.
    """
    train_labels = {label for video in videos if video.split == "train" for label in video.labels}
    all_labels = {label for video in videos for label in video.labels}
    classes = sorted(train_labels or all_labels)
    if all(map(str.isdecimal, classes)):
        classes.sort(key=int)
    elif all(name in class_order for name in classes):
        classes.sort(key=class_order.__getitem__)
    train_groups = {video.group for video in videos if video.split == "train"}
    val_groups = {video.group for video in videos if video.split == "val"}
    untrained_labels = sorted(all_labels.difference(classes))
    warnings = [
        *warnings,
        *summarize_names("Source videos with clips in both train and val", sorted(train_groups & val_groups)),
        *summarize_names("Classes seen only in val or test, which no model can learn", untrained_labels),
        *summarize_names(
            "Classes that differ only by case or punctuation, not merged", _find_similar_names(all_labels)
        ),
    ]
    multilabel_ids = [] if multilabel else [video.id for video in videos if len(video.labels) > 1]
    negative_ids = [video.id for video in videos if video.is_labelled and not (video.labels or has_recordings)]
    notes = [
        *notes,
        *summarize_names("Videos with several labels, which make this a multi-label dataset", multilabel_ids),
        *summarize_names("Videos with no label, used as negative examples of all classes", negative_ids),
    ]
    return Dataset(videos, classes, multilabel or bool(multilabel_ids), notes, warnings)


def _find_similar_names(names: set[str]) -> list[str]:
    """Return the `names` that equal another one except for case and punctuation, sorted."""
    keys = {name: re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) for name in names}
    key_counts = Counter(keys.values())
    return sorted(name for name in names if key_counts[keys[name]] > 1)


def has_multiple_labels(videos: list[Video]) -> bool:
    """Return whether some id has more than one label, in one row or in several."""
    pairs = {(video.id, label) for video in videos for label in video.labels}
    return len(pairs) > len({video_id for video_id, _ in pairs})


def find_singleton_classes(videos: list[Video]) -> list[str]:
    """Return the classes that have one video, if they are nearly all classes and account for most of the labels."""
    video_counts = Counter(label for video in videos for label in video.labels)
    singletons = sorted(label for label, count in video_counts.items() if count == 1)
    min_count = max(MIN_SINGLETON_CLASSES, MIN_SINGLETON_FRACTION * len(video_counts), video_counts.total() / 2)
    return singletons if len(singletons) >= min_count else []


def reject_labels_with_times(videos: list[Video], source: str) -> None:
    """Raise VigatError if the labels differ from row to row because they include the times."""
    singletons = find_singleton_classes(videos)
    timed_labels = [label for label in singletons if TIME_RANGE.search(label)]
    if 2 * len(timed_labels) > len(singletons):
        raise VigatError(
            f"{source}: nearly every class has one video, since labels such as {timed_labels[0]!r} seem to include "
            "times. Keep only the class name in `label`, and give the times as `start` and `end`."
        )


def merge_class_spellings(videos: list[Video]) -> tuple[list[Video], list[str]]:
    """Return `videos` with each class in its most frequent spelling, and a note of the replaced spellings."""
    video_counts = Counter(label for video in videos for label in video.labels)
    names_by_frequency = sorted(video_counts, key=lambda name: (video_counts[name], name))
    canonical_by_key = {compute_spelling_key(name): name for name in names_by_frequency}
    canonical_names = {name: canonical_by_key[compute_spelling_key(name)] for name in sorted(video_counts)}
    replacements = [f"{name} as {canonical}" for name, canonical in canonical_names.items() if name != canonical]
    if replacements:
        videos = [
            video._replace(labels=tuple(dict.fromkeys(canonical_names[label] for label in video.labels)))
            for video in videos
        ]
    return videos, summarize_names("Spellings read as one class", replacements)


def merge_duplicate_videos(videos: list[Video], source: str) -> tuple[list[Video], list[str]]:
    """Return one video for each id, sorted by id, and a warning of the videos that were in two splits.

    Rows with the same id and split combine their labels. A video that is also in val or test, under any id, is removed
    from train. `source` names the lists in the error for an id that refers to two different clips.
    """
    videos_by_id: dict[str, Video] = {}
    leaked_ids: dict[str, None] = {}  # an ordered set
    for video in sorted(videos, key=lambda video: SPLIT_PRIORITY.index(video.split)):
        first_video = videos_by_id.setdefault(video.id, video)
        if first_video is video:
            continue
        if _get_clip_key(first_video) != _get_clip_key(video):
            raise VigatError(f"{source}: the id {video.id} names two different clips. Give each its own id.")
        if first_video.split == video.split:
            labels = tuple(dict.fromkeys(first_video.labels + video.labels))
            videos_by_id[video.id] = first_video._replace(labels=labels)
        else:
            leaked_ids[video.id] = None
    held_out_clips = {_get_clip_key(video) for video in videos_by_id.values() if video.split != "train" and video.path}
    for video in list(videos_by_id.values()):
        if video.split == "train" and _get_clip_key(video) in held_out_clips:
            del videos_by_id[video.id]
            leaked_ids[video.id] = None
    warnings = summarize_names("Videos in two splits, kept in val (or else in test) and out of train", leaked_ids)
    return [videos_by_id[video_id] for video_id in sorted(videos_by_id)], warnings


def _get_clip_key(video: Video) -> tuple[str | None, float | None, float | None]:
    return video.path, video.start, video.end
