"""Train on a sample of a large dataset first, to find out whether the object detector is worth running on the rest."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from pipeline.experiment.extraction import (
    build_feature_request,
    ensure_features,
    load_pretrained_metadata,
)
from pipeline.experiment.plan import resolve_videos
from pipeline.experiment.session import Experiment
from pipeline.experiment.training import build_training_examples, retry_on_damaged_record
from pipeline.experiment.training_list import TrainingVideo
from pipeline.experiment.workdir import ScreeningResult
from vigat.training.round_robin import sample_round_robin

MIN_VIDEOS_PER_CLASS = 8  # in the sample, on average
MAX_SAMPLE_FRACTION = 0.5  # of the training videos. A larger sample would save little

log = logging.getLogger(__name__)


def select_sample(videos: Sequence[TrainingVideo], size: int) -> list[TrainingVideo]:
    """Return `size` videos, taken from each class in turn. They are chosen by content, so file names have no effect."""
    videos_by_class = defaultdict(list)
    for video in sorted(videos, key=lambda video: video.item.key):
        videos_by_class[video.labels[:1]].append(video)
    return sample_round_robin(videos_by_class.values(), lambda _: 1, size, size, seed=0)


def _is_detector_pruned(experiment: Experiment, sample: Sequence[TrainingVideo]) -> bool:
    """Return whether a classifier that is trained on `sample` gives none of the detector's streams any weight."""
    from stages.train_head import train_head

    sample_ids = {video.item.id for video in sample}
    videos = [video for video in experiment.dataset.videos if video.id in sample_ids]
    ready_items = ensure_features(experiment, videos, build_feature_request(experiment, "training"))
    readable_videos = [video for video in sample if video.item.id in ready_items]
    if len(readable_videos) < len(sample) / 2 or len({video.labels for video in readable_videos}) < 2:
        return False  # the sample shows nothing
    examples = build_training_examples(experiment, readable_videos)
    dataset = experiment.dataset
    model, _ = train_head(examples, dataset.classes, dataset.multilabel, load_pretrained_metadata(experiment))
    return "objects" in model.info.pruned_streams


def screen_detector(experiment: Experiment) -> None:
    """Decide once for the workdir whether its recipe keeps the detector's streams, and update `experiment.recipe`."""
    recipe = experiment.recipe
    is_optional = recipe.uses_objects and recipe.head.blend and not recipe.requires_objects
    if not (recipe.detector_sample and is_optional and experiment.layout.has_pixels) or experiment.screening_result:
        return
    split_videos = [video for video in experiment.dataset.videos if video.split == "train" and video.is_labelled]
    sample_size = max(recipe.detector_sample, MIN_VIDEOS_PER_CLASS * len(experiment.dataset.classes))
    if sample_size > MAX_SAMPLE_FRACTION * len(split_videos):
        return
    items = resolve_videos(experiment, split_videos).items
    videos = [
        TrainingVideo(item, tuple(sorted(video.labels)), video.group, content_hash=item.key)
        for video in split_videos
        if (item := items.get(video.id))
    ]
    if sample_size > MAX_SAMPLE_FRACTION * len(videos):
        return
    log.info(f"Training on a sample of {sample_size} videos, to find out whether the object detector helps.")
    sample = select_sample(videos, sample_size)
    is_pruned = retry_on_damaged_record([experiment], lambda: _is_detector_pruned(experiment, sample))
    experiment.state.screening = ScreeningResult(stamp=experiment.screening_stamp, is_detector_pruned=is_pruned)
    experiment.workdir.save_state(experiment.state)
    experiment.apply_screening_result()
