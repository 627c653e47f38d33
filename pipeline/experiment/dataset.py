"""Select an experiment's videos from its dataset, and adapt the recipe to them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.annotations.names import compute_spelling_key, normalize_class_name
from pipeline.datasets import Dataset, Video, read_unlabelled_dataset
from vigat.settings import Recipe
from vigat.streams import remove_detector_streams
from vigat.video import Clip


def make_video_clip(video: Video) -> Clip | None:
    return Clip(video.path, video.start, video.end, video.maybe_cut, snap=video.snap) if video.path else None


def limit_dataset(dataset: Dataset, limit: int | None) -> Dataset:
    """Keep at most `limit` videos per split, taken round-robin from the classes in sorted order.

    Videos without a file are taken last.
    """
    if limit is None:
        return dataset
    class_counts: Counter[tuple[str, tuple[str, ...]]] = Counter()
    sort_keys_by_split: dict[str, list[tuple[bool, int, tuple[str, ...], int]]] = {}
    for index, video in enumerate(dataset.videos):
        class_counts[video.split, video.labels] += video.path is not None
        sort_key = (video.path is None, class_counts[video.split, video.labels], video.labels, index)
        sort_keys_by_split.setdefault(video.split, []).append(sort_key)
    indices = [index for sort_keys in sort_keys_by_split.values() for *_, index in sorted(sort_keys)[:limit]]
    videos = [dataset.videos[index] for index in sorted(indices)]
    paths = {video.path for video in videos}
    recordings = [recording for recording in dataset.recordings if recording.path in paths]
    return replace(dataset, videos=videos, recordings=recordings)


def snap_to_grid(dataset: Dataset, recipe: Recipe) -> Dataset:
    """Make labelled spans take their frames from their recording's grid, if `recipe` detects events.

    Otherwise drop the recordings, so that the spans are plain clips.
    """
    if not (dataset.recordings and recipe.events):
        return replace(dataset, recordings=[])
    step = recipe.events.step
    videos = [video._replace(snap=step) if video.is_labelled else video for video in dataset.videos]
    return replace(dataset, videos=videos)


def adapt_recipe(dataset: Dataset, recipe: Recipe) -> Recipe:
    """Return `recipe` without the object detector's streams for a segment detector, or without `events` for clips.

    On a recording, every correction of a span would change the frames that the object detector examines.
    """
    return remove_detector_streams(recipe) if dataset.trains_detector else recipe.model_copy(update={"events": None})


def read_video_directory(directory: Path, classes: Sequence[str], multilabel: bool) -> Dataset:
    """Return every video under `directory`.

    Videos are labelled only if the parent directory of every one is named after one of `classes`, and the model is
    single-label.
    """
    dataset = read_unlabelled_dataset(directory)
    classes_by_spelling = {compute_spelling_key(name): name for name in classes}
    parent_names = [normalize_class_name(Path(video.id).parent.name) for video in dataset.videos]
    labels = [
        name if name in classes else classes_by_spelling.get(compute_spelling_key(name), name) for name in parent_names
    ]
    if multilabel or not set(labels) <= set(classes):
        return dataset
    videos = [video._replace(labels=(label,)) for video, label in zip(dataset.videos, labels, strict=True)]
    return replace(dataset, videos=videos)
