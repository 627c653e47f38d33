"""Prevent leakage: exclude scored footage from training, and identify trained footage when scoring."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

from pipeline.annotations.names import summarize_names
from pipeline.datasets import Recording, Video
from pipeline.datasets.groups import map_to_lowest_keys
from pipeline.experiment.duplicates import (
    FileSpan,
    SpanIndex,
    compute_content_hashes,
    compute_file_hashes,
    read_canonical_hashes,
)
from pipeline.experiment.extraction import build_feature_request
from pipeline.experiment.near_duplicates import find_near_duplicates
from pipeline.experiment.plan import ResolvedVideos, assign_video_keys, find_pending_items, get_failures_topic
from pipeline.experiment.session import Experiment
from stages.layout import KeyedVideo
from vigat.models.info import ModelInfo


class TrainingVideo(NamedTuple):
    item: KeyedVideo
    labels: tuple[str, ...]
    group: str  # videos of one group are always in the same cross-validation fold
    content_hash: str
    span: FileSpan | None = None


class TrainingList(NamedTuple):
    unsorted_videos: list[TrainingVideo]  # in the dataset's order, with its group names
    videos: list[TrainingVideo]  # the same videos, ordered and with groups named by content
    duplicates: list[TrainingVideo]  # excluded, because they share footage with a val or test video
    warnings: list[str]

    def merge_duplicates(self, duplicates: Sequence[TrainingVideo]) -> list[TrainingVideo]:
        """Return `videos` as it would be if `duplicates` had not been excluded."""
        return _canonicalize_videos([*self.unsorted_videos, *duplicates])


class DetectorTrainingSet(NamedTuple):
    """What a segment detector is trained on: annotated recordings, or else untrimmed videos."""

    recordings: list[tuple[Recording, KeyedVideo]]
    videos: list[TrainingVideo]
    warnings: list[str]

    @property
    def items(self) -> list[KeyedVideo]:
        return [*(item for _, item in self.recordings), *(video.item for video in self.videos)]


class _HashedRecording(NamedTuple):
    recording: Recording
    item: KeyedVideo
    file_hash: str


def _canonicalize_videos(videos: Iterable[TrainingVideo]) -> list[TrainingVideo]:
    """Sort `videos` and rename their groups by cache key, so that file names and paths do not affect the model."""
    sorted_videos = sorted(videos, key=lambda video: (video.item.key, video.labels))
    groups = map_to_lowest_keys([(video.item.key, video.group) for video in sorted_videos])
    return [video._replace(group=groups[video.item.key]) for video in sorted_videos]


def locate_spans(
    experiment: Experiment, videos: Iterable[Video], items: Mapping[str, KeyedVideo], read_new: bool = True
) -> dict[str, FileSpan]:
    """Return the file hash and time range of each of `videos` that is in `items`, by id."""
    keyed_videos = [video for video in videos if video.id in items]
    file_hashes = compute_file_hashes(experiment, [items[video.id] for video in keyed_videos], read_new)
    return {
        video.id: FileSpan(file_hashes[items[video.id].key], video.start or 0, video.end or inf)
        for video in keyed_videos
    }


def _hash_recordings(experiment: Experiment, read_new: bool = True) -> list[_HashedRecording]:
    """Return each recording that has a cache key, with its item and its file hash."""
    recordings = experiment.dataset.recordings
    if not recordings:
        return []
    items = assign_video_keys(experiment, [recording.to_video() for recording in recordings], read_new).items
    file_hashes = compute_file_hashes(experiment, list(items.values()), read_new)
    return [
        _HashedRecording(recording, item, file_hashes[item.key])
        for recording in recordings
        if (item := items.get(recording.id))
    ]


def _iter_scored_intervals(recordings: Iterable[_HashedRecording]) -> Iterator[tuple[str, FileSpan]]:
    """Yield (recording id, span) for every interval that is outside the training split."""
    for recording, _, file_hash in recordings:
        for interval in recording.split_intervals:
            if interval.split != "train":
                yield recording.id, FileSpan(file_hash, interval.start, interval.end)


def _describe_label_conflicts(
    videos: Iterable[Video], spans: Mapping[str, FileSpan], canonical_hashes: Mapping[str, str]
) -> list[str]:
    videos_by_span = defaultdict(list)
    for video in videos:
        span = spans.get(video.id)
        if span and span.file_hash:
            file_hash = canonical_hashes.get(span.file_hash, span.file_hash)
            videos_by_span[file_hash, span.start, span.end].append(video)
    conflicts = [
        " = ".join(f"{video.id} ({'; '.join(video.labels) or 'no label'})" for video in duplicates)
        for duplicates in videos_by_span.values()
        if len(duplicates) > 1 and len({frozenset(video.labels) for video in duplicates}) > 1
    ]
    return summarize_names("Copies of one video with conflicting labels. Correct or remove one", conflicts)


def _find_unusable_ids(experiment: Experiment, items: Sequence[KeyedVideo]) -> set[str]:
    """Return the ids of `items` with incomplete features that either failed in the last training or have no file."""
    excluded_keys = experiment.workdir.load_excluded_keys()
    excluded_items = [item for item in items if item.key in excluded_keys]
    if experiment.dataset.is_untrimmed:  # their features are stored by page, and each training tries them again
        return {item.id for item in excluded_items}
    request = build_feature_request(experiment, "training")
    items_without_files = [item for item in items if item.clip is None]
    unusable_items = find_pending_items(experiment, excluded_items, request)
    unusable_items += find_pending_items(experiment, items_without_files, request, by_count=True)
    return {item.id for item in unusable_items}


def build_training_list(experiment: Experiment, resolved: ResolvedVideos | None = None) -> TrainingList:
    """Return the usable training videos that share no footage with a val or test video.

    If `resolved` is given, it must cover all of the dataset's videos, and no file is read.
    """
    read_new = resolved is None
    labelled_videos = [video for video in experiment.dataset.videos if video.is_labelled]
    failures = experiment.index.get_entries(get_failures_topic(experiment))
    resolved = resolved or assign_video_keys(experiment, labelled_videos)
    items = {id: item for id, item in resolved.items.items() if item.key not in failures}
    train_videos = [video for video in labelled_videos if video.split == "train" and video.id in items]
    train_items = [items[video.id] for video in train_videos]
    scored_ids = [video.id for video in labelled_videos if video.split != "train" and video.id in items]

    recordings = _hash_recordings(experiment, read_new)
    if read_new and recordings:
        recording_items = [recording.item for recording in recordings]
        find_near_duplicates(experiment, recording_items, recording_items)
    elif read_new:
        find_near_duplicates(experiment, [items[id] for id in scored_ids], train_items)
    content_hashes = compute_content_hashes(experiment, items.values(), read_new)
    spans = locate_spans(experiment, labelled_videos, items, read_new=False)
    canonical_hashes = read_canonical_hashes(experiment.index)
    scored_spans = [*((id, spans[id]) for id in scored_ids), *_iter_scored_intervals(recordings)]
    scored_index = SpanIndex(scored_spans, canonical_hashes)

    unusable_ids = _find_unusable_ids(experiment, train_items)
    usable_videos = []
    duplicates = []
    duplicate_pairs = []
    for video in train_videos:
        if video.id in unusable_ids:
            continue
        labels = tuple(sorted(video.labels))
        training_video = TrainingVideo(items[video.id], labels, video.group, content_hashes[video.id], spans[video.id])
        if overlapping_ids := scored_index.find_overlaps(spans[video.id]):
            duplicates.append(training_video)
            duplicate_pairs.append(f"{video.id} = {overlapping_ids[0]}")
        else:
            usable_videos.append(training_video)
    message = "Training videos that are copies of val or test videos or overlap them, excluded from training"
    warnings = summarize_names(message, duplicate_pairs)
    warnings += _describe_label_conflicts(labelled_videos, spans, canonical_hashes)
    return TrainingList(usable_videos, _canonicalize_videos(usable_videos), duplicates, warnings)


def _select_training_recordings(experiment: Experiment, read_new: bool) -> list[tuple[Recording, KeyedVideo]]:
    """Return the recordings whose training intervals overlap no other recording's scored intervals.

    They are sorted by cache key, so that file names do not affect the model.
    """
    recordings = _hash_recordings(experiment, read_new)
    scored_index = SpanIndex(_iter_scored_intervals(recordings), read_canonical_hashes(experiment.index))
    usable_recordings = []
    for recording, item, file_hash in recordings:
        spans = [FileSpan(file_hash, *interval) for interval in recording.get_intervals("train")]
        overlapping_ids = {id for span in spans for id in scored_index.find_overlaps(span)}
        if spans and overlapping_ids <= {recording.id}:
            usable_recordings.append((recording, item))
    return sorted(usable_recordings, key=lambda pair: (pair[1].key, pair[0].events))


def select_detector_training_set(experiment: Experiment, resolved: ResolvedVideos | None = None) -> DetectorTrainingSet:
    """Return what shares no footage with a val or test video. `resolved` is as for `build_training_list`."""
    training_list = build_training_list(experiment, resolved)  # it also finds the near-duplicates among recordings
    if experiment.dataset.is_untrimmed:
        return DetectorTrainingSet([], training_list.videos, training_list.warnings)
    return DetectorTrainingSet(_select_training_recordings(experiment, resolved is None), [], training_list.warnings)


def merge_groups_of_copies(videos: Sequence[TrainingVideo]) -> list[str]:
    """Return each video's group, where groups that contain copies of one video are merged into one."""
    merged_groups = map_to_lowest_keys([(video.group, video.content_hash) for video in videos])
    return [merged_groups[video.group] for video in videos]


def exclude_failed_videos(experiment: Experiment, videos: Sequence[Video], ready_ids: Container[str]) -> None:
    """Store which of the training `videos` have no features, so that they do not make the model stale."""
    failed_items = assign_video_keys(experiment, [video for video in videos if video.id not in ready_ids]).items
    experiment.workdir.save_excluded_keys({item.key for item in failed_items.values()})


def build_training_metadata(
    experiment: Experiment, videos: Sequence[TrainingVideo], classes: Sequence[str]
) -> dict[str, Any]:
    """Return the ModelInfo fields that describe training data with video-level labels."""
    class_counts = Counter(label for video in videos for label in video.labels)
    spans = {video.span for video in videos if video.span}
    content_hashes = {video.content_hash for video in videos}
    return {
        "trained_videos": sorted(content_hashes),
        "trained_spans": [
            (file_hash, start, end if end < inf else None)
            for file_hash, start, end in sorted(spans)
            if file_hash not in content_hashes  # otherwise trained_videos already covers the whole file
        ],
        "videos_by_class": {name: class_counts[name] for name in classes},
    }


def build_detector_metadata(
    experiment: Experiment, training_set: DetectorTrainingSet, classes: Sequence[str]
) -> dict[str, Any]:
    """Return the ModelInfo fields that describe a detector's training data. A recording's gaps are part of it."""
    if experiment.dataset.is_untrimmed:
        return build_training_metadata(experiment, training_set.videos, classes)
    recordings = training_set.recordings
    file_hashes = compute_file_hashes(experiment, training_set.items)
    spans = {
        (file_hashes[item.key], *interval)
        for recording, item in recordings
        for interval in recording.get_intervals("train")
    }
    class_counts = Counter(event.label for recording, _ in recordings for event in recording.get_events("train"))
    return {
        "trained_spans": [(file_hash, start, end if end < inf else None) for file_hash, start, end in sorted(spans)],
        "videos_by_class": {name: class_counts[name] for name in classes},
    }


def _resolve_workdir_training_items(experiment: Experiment) -> list[KeyedVideo]:
    """Return the items of the workdir's own training split, even if `experiment` was opened on other videos."""
    dataset = experiment.workdir.load_dataset() if experiment.purpose else experiment.dataset
    workdir_experiment = replace(experiment, state=experiment.workdir.load_state())
    videos = [video for video in dataset.videos if video.split == "train"] if dataset else []
    return list(assign_video_keys(workdir_experiment, videos).items.values())


def find_trained_videos(experiment: Experiment, videos: Sequence[Video], info: ModelInfo) -> list[str]:
    """Return the ids of `videos` that share footage with the training data of the model described by `info`."""
    if not (videos and (info.trained_videos or info.trained_spans)):
        return []
    resolved = assign_video_keys(experiment, videos)
    items = {id: item for id, item in resolved.items.items() if id not in experiment.stats.failed}
    if any(video.split != "train" for video in videos):
        find_near_duplicates(experiment, list(items.values()), _resolve_workdir_training_items(experiment))
    content_hashes = compute_content_hashes(experiment, items.values())
    trained_spans = [
        *map(FileSpan, info.trained_videos),
        *(FileSpan(file_hash, start, end or inf) for file_hash, start, end in info.trained_spans),
    ]
    trained_index = SpanIndex((("", span) for span in trained_spans), read_canonical_hashes(experiment.index))
    trained_hashes = set(info.trained_videos)
    return [
        id
        for id, span in locate_spans(experiment, videos, items, read_new=False).items()
        if content_hashes[id] in trained_hashes or trained_index.find_overlaps(span)
    ]
