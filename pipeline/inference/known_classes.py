"""Whether videos are known to show one of the class names, in which case none may go without a label."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pipeline.annotations.names import compute_spelling_key, normalize_class_name
from pipeline.datasets import Video
from vigat.inference.options import InferenceOptions
from vigat.models.info import ModelInfo


def require_choice_if_known(options: InferenceOptions, videos: Iterable[Video], info: ModelInfo) -> InferenceOptions:
    """Return `options`, with `force_choice` set if every video's label, or else its directory, names a class.

    This applies only to a model that rejects unknown videos by default, and only if --unknown is not given.
    """
    if info.default_false_reject_percent is None or options.false_reject_percent is not None:
        return options
    return replace(options, force_choice=are_classes_known(videos, info))


def are_classes_known(videos: Iterable[Video], info: ModelInfo) -> bool:
    """Return whether every video's label, or else its directory, names one of the model's classes."""
    classes = set(map(compute_spelling_key, info.classes))

    def is_known(video: Video) -> bool:
        names = video.labels or [normalize_class_name(Path(video.path or "").absolute().parent.name)]
        return not classes.isdisjoint(map(compute_spelling_key, names))

    return all(map(is_known, videos))
