"""The videos on which `compare` scores its methods."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.annotations.names import summarize_names
from pipeline.comparison.recording_trials import join_workdir_paths
from pipeline.datasets import Video
from pipeline.datasets.groups import map_to_lowest_keys
from pipeline.experiment import diagnostics
from pipeline.experiment.duplicates import FileSpan, SpanIndex, read_canonical_hashes
from pipeline.experiment.extraction import (
    build_feature_request,
    ensure_features,
    ensure_untrimmed_features,
    get_split_videos,
)
from pipeline.experiment.near_duplicates import find_near_duplicates
from pipeline.experiment.session import Experiment
from pipeline.experiment.training_list import locate_spans
from pipeline.inference.evaluation import select_ground_truth
from pipeline.inference.models import resolve_workdir_model
from stages.extract import Purpose
from stages.layout import KeyedVideo
from vigat.errors import VigatError


@dataclass(frozen=True)
class ComparisonRequest:
    """The options of `compare`, named as in cli.py."""

    folds: int | None
    per_class: int | None  # the maximum number of training videos per class in each fold
    tables: Sequence[str]
    budgets: Sequence[float]  # GMACs per video, for the gates table or that of several workdirs
    frames: Sequence[int]  # frames per video, for the policies table


def select_evaluation_videos(experiment: Experiment, request: ComparisonRequest) -> list[Video]:
    """Return the training and validation videos if `request.folds` is set, and otherwise the labelled validation ones.

    In the second case, raise VigatError if the workdir's model is missing or stale.
    """
    if request.folds:
        videos = [video for video in experiment.dataset.videos if video.split != "test"]
        label_counts = Counter(label for video in videos for label in video.labels)
        max_per_class = request.per_class or len(videos)
        training_counts = {
            label: min(count * (request.folds - 1) // request.folds, max_per_class)
            for label, count in label_counts.items()
        }
        experiment.stats.add_warnings(diagnostics.describe_small_classes(training_counts))
        return videos
    videos = get_split_videos(experiment, "val")
    ground_truth = select_ground_truth(experiment, videos, resolve_workdir_model(experiment).info)
    return [video for video in videos if video.id in ground_truth]


def extract_evaluation_videos(
    experiment: Experiment, videos: Sequence[Video], request: ComparisonRequest
) -> dict[str, KeyedVideo]:
    """Extract what every method reads of `videos`, and return those that did not fail, by id."""
    if experiment.dataset.is_untrimmed:
        return {id: video.item for id, video in ensure_untrimmed_features(experiment, videos, "training").items()}
    purpose: Purpose = "all" if "policies" in request.tables else "training"
    return ensure_features(experiment, videos, build_feature_request(experiment, purpose))


def find_common_videos(
    experiments: Sequence[Experiment], extracted_videos: Sequence[Mapping[str, KeyedVideo]]
) -> list[Video]:
    """Return the videos that all `experiments` extracted, without duplicates.

    `extracted_videos` has each experiment's videos by id. The result is sorted by cache key, so file names do not
    affect its order.
    """
    experiment = experiments[0]
    common_keys = set.intersection(*({video.key for video in by_id.values()} for by_id in extracted_videos))
    keyed_videos = {video_id: video for video_id, video in extracted_videos[0].items() if video.key in common_keys}
    find_near_duplicates(experiment, list(keyed_videos.values()), list(keyed_videos.values()))
    spans = locate_spans(experiment, experiment.dataset.videos, keyed_videos)
    canonical_hashes = read_canonical_hashes(experiment.index)
    video_by_span: dict[FileSpan, Video] = {}
    duplicates = []
    for video in experiment.dataset.videos:
        if span := spans.get(video.id):
            canonical_span = span._replace(file_hash=canonical_hashes.get(span.file_hash, span.file_hash))
            original = video_by_span.setdefault(canonical_span, video)
            if original is not video:
                duplicates.append(f"{video.id} = {original.id}")
    experiment.stats.add_warnings(summarize_names("Videos that are copies of others, counted once", duplicates))
    if len(video_by_span) < 2:
        raise VigatError(
            f"{join_workdir_paths(experiments)}: compare needs at least 2 labelled, readable videos in common, and "
            f"found {len(video_by_span)}."
        )
    # Overlapping spans must share a fold, even if they are listed under different copies of their file.
    span_index = SpanIndex(((video.group, span) for span, video in video_by_span.items()), canonical_hashes)
    group_links = [
        (group, video.id)
        for span, video in video_by_span.items()
        for group in {video.group, *span_index.find_overlaps(span)}
    ]
    merged_groups = map_to_lowest_keys(group_links)
    videos = [video._replace(group=merged_groups[video.group]) for video in video_by_span.values()]
    return sorted(videos, key=lambda video: extracted_videos[0][video.id].key)
