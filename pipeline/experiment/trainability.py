"""Reject a dataset that cannot train a model, before extraction and again once the readable videos are known."""

from collections.abc import Sequence

from pipeline.datasets.assembly import find_singleton_classes
from pipeline.experiment.extraction import get_split_videos
from pipeline.experiment.plan import assign_video_keys
from pipeline.experiment.session import Experiment
from vigat.errors import VigatError
from vigat.models.info import read_model_info


def check_event_count(experiment: Experiment, event_count: int) -> None:
    """Raise VigatError if `event_count` training events are too few for a segment detector."""
    if event_count < 2:
        raise VigatError(
            f"{experiment.state.dataset}: training needs two events or more in the training split, in readable "
            "recordings. Annotate more events."
        )


def check_readable_labels(experiment: Experiment, labels: Sequence[tuple[str, ...]]) -> None:
    """Raise VigatError unless `labels`, which are those of each readable training video, differ."""
    label_set_count = len(set(labels))
    if label_set_count < 2 or len(experiment.dataset.classes) < 2:
        raise VigatError(
            f"{experiment.state.dataset}: training needs readable videos of two classes or more, but found "
            f"{len(labels)} videos with {label_set_count} distinct labels. See `status`."
        )


def check_trainable(experiment: Experiment) -> None:
    """Raise VigatError unless the training split has at least two distinct label sets, and enough videos per class."""
    dataset = experiment.dataset
    dataset_name = experiment.state.dataset
    limit = experiment.state.limit
    videos = get_split_videos(experiment, "train")
    if dataset.recordings:
        check_event_count(experiment, sum(len(recording.get_events("train")) for recording in dataset.recordings))
    elif not experiment.options.operating_point.is_default:
        raise VigatError(
            f"{dataset_name}: --target-recall and --max-false-alarms-per-hour apply to events in recordings, and this "
            f"is a dataset of {'untrimmed videos' if dataset.is_untrimmed else 'clips'}. Omit them, or give a list "
            "with the times of events."
        )
    missing_ids = assign_video_keys(experiment, [video for video in videos if not video.path], read_new=False).failed
    label_sets = {frozenset(video.labels) for video in videos if video.id not in missing_ids}
    if not dataset.recordings and min(len(label_sets), len(dataset.classes)) < 2:
        labels = ", ".join(sorted(frozenset().union(*label_sets)))
        remedy = "Add videos of another class."
        if missing_ids:
            remedy = f"Supply the {len(missing_ids):,} missing files, such as {next(iter(missing_ids))}."
        elif limit:
            remedy = "Raise --limit, or add videos of another class."
        elif dataset.spans:
            remedy += " One class is enough for recordings, which need dataset.gaps_are_nothing=true and not `paper`."
        elif dataset.is_untrimmed:
            remedy = "Add videos of another class, or videos in which nothing happens as the class `normal`."
        raise VigatError(
            f"{dataset_name}: training needs videos of two classes or more, and all available ones have the same "
            f"labels ({labels or 'none'}). {remedy}"
        )
    singletons = [] if limit else find_singleton_classes(dataset.videos)
    model_path = experiment.workdir.model
    if singletons and not (model_path.exists() and read_model_info(model_path).classes == dataset.classes):
        raise VigatError(
            f"{dataset_name}: nearly every class has one video ({len(singletons):,} classes, such as "
            f"{singletons[0]!r}), so none can be learned and scored. Keep only the class name in each label, or add "
            "videos."
        )
