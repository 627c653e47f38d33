"""Detecting a stale model: one that was trained on other inputs than its experiment has now.

A stamp holds a fingerprint for each kind of training input in STALE_CAUSES. A model stores the stamp of its training.
"""

from collections.abc import Sequence
from typing import Any

from cache import compute_fingerprint
from pipeline.experiment.session import Experiment
from pipeline.experiment.training_list import DetectorTrainingSet, TrainingList, TrainingVideo
from pipeline.migrations import compute_settings_fingerprint
from vigat.models.info import ModelInfo
from vigat.settings import Recipe, TrainingSettings, serialize_schedule

type Stamp = dict[str, str]
DETECTOR_GATE_SETTINGS = ("max_drop", "target_recall", "max_false_alarms_per_hour")  # of `events`; they train nothing
STALE_CAUSES = {
    "features": "other features",
    "classes": "other classes",
    "videos": "another training list",
    "head": "other settings of the head or the schedule",
    "gates": "other settings of the gates",
    "events": "other recordings, or other settings of `events`",
    "grid": "other features, or other settings of `events`",
}


def compute_features_stamp(experiment: Experiment) -> Stamp:
    """Return the stamp of the features and classes, which is all that an imported head depends on."""
    namespaces = experiment.layout.namespaces
    dataset = experiment.dataset
    other_namespaces = [namespaces[stream] for stream, _ in experiment.recipe.schedule[-1].other_counts]
    return {
        "features": compute_fingerprint(
            [namespaces["global"], experiment.recipe.uses_objects and namespaces["objects"], *other_namespaces]
        ),
        "classes": compute_fingerprint([dataset.classes, dataset.multilabel]),
    }


def _list_detector_settings(recipe: Recipe) -> list[Any]:
    return [recipe.head.folds, recipe.seed]


def _list_detector_gate_settings(recipe: Recipe) -> list[Any]:
    return [recipe.events and getattr(recipe.events, name) for name in DETECTOR_GATE_SETTINGS]


def _compute_videos_fingerprint(videos: Sequence[TrainingVideo]) -> str:
    return compute_fingerprint([(video.item.key, video.labels, video.group) for video in videos])


def compute_detector_stamp(experiment: Experiment, training_set: DetectorTrainingSet) -> Stamp:
    """Return the whole stamp of a segment detector that is trained on `training_set`."""
    recipe = experiment.recipe
    assert recipe.events
    grid_settings = recipe.events.dump_fingerprint_fields(*DETECTOR_GATE_SETTINGS)
    namespaces = [experiment.layout.namespaces[stream] for stream in recipe.events.streams]
    if experiment.dataset.is_untrimmed:
        input_stamp = {
            "videos": _compute_videos_fingerprint(training_set.videos),
            "grid": compute_fingerprint([grid_settings, namespaces]),
        }
    else:
        annotations = [
            (item.key, recording.get_intervals("train"), recording.get_events("train"))
            for recording, item in training_set.recordings
        ]
        input_stamp = {"events": compute_fingerprint([grid_settings, namespaces, annotations])}
    model_file = experiment.workdir.model
    return {
        "classes": compute_features_stamp(experiment)["classes"],
        "head": compute_settings_fingerprint(model_file, "head", recipe, _list_detector_settings),
        **input_stamp,
        "gates": compute_settings_fingerprint(model_file, "gates", recipe, _list_detector_gate_settings),
    }


def _list_head_settings(recipe: Recipe) -> list[Any]:
    settings = [
        recipe.head.dump_fingerprint_fields(),
        serialize_schedule(recipe.training_schedule),
        recipe.saliency,
        recipe.seed,
    ]
    settings += [recipe.policy.dump_fingerprint_fields()] if recipe.policy else []
    return [*settings, recipe.objects.weigh_by_confidence]


def compute_head_stamp(experiment: Experiment, videos: Sequence[TrainingVideo]) -> Stamp:
    """Return the stamp of a head that is trained on `videos`."""
    return {
        **compute_features_stamp(experiment),
        "videos": _compute_videos_fingerprint(videos),
        "head": compute_settings_fingerprint(experiment.workdir.model, "head", experiment.recipe, _list_head_settings),
    }


def _list_gate_settings(recipe: Recipe) -> list[Any]:
    """Return the settings that the recipe's kind of gates depends on."""
    gates = recipe.gates
    if gates.targets == "beta" and gates.beta:
        unused = ["max_drop", "budget"]
    elif gates.targets == "beta":
        unused = ["max_drop" if gates.budget else "budget"]
    else:
        unused = ["beta", *TrainingSettings.model_fields, "max_drop" if gates.budget else "budget"]
    return [gates.dump_fingerprint_fields(*unused), serialize_schedule(recipe.schedule), recipe.saliency]


def compute_gates_stamp(experiment: Experiment) -> Stamp:
    return {
        "gates": compute_settings_fingerprint(experiment.workdir.model, "gates", experiment.recipe, _list_gate_settings)
    }


def list_stale_parts(info: ModelInfo, stamp: Stamp) -> list[str]:
    """Return each part of `stamp` that differs from the model's. An imported head has no `videos` or `head`."""
    parts = [part for part in stamp if info.is_trained_locally or part not in ("videos", "head")]
    return [part for part in parts if info.training_stamp.get(part) != stamp[part]]


def describe_stale_parts(parts: Sequence[str]) -> str:
    """Return text such as "other classes and another training list"."""
    return " and ".join(STALE_CAUSES[part] for part in parts)


def select_training_videos(experiment: Experiment, info: ModelInfo, training_list: TrainingList) -> list[TrainingVideo]:
    """Return the videos to compare the model's stamp with.

    They include the duplicates of validation videos if the model was trained on those. It stays usable, since such
    videos are not scored.
    """
    recorded_hashes = set(info.trained_videos)
    # A model that records no hashes may have been trained on any of the duplicates.
    duplicates = [
        video for video in training_list.duplicates if video.content_hash in recorded_hashes or not recorded_hashes
    ]
    if duplicates:
        videos = training_list.merge_duplicates(duplicates)
        if compute_head_stamp(experiment, videos)["videos"] == info.training_stamp.get("videos"):
            return videos
    return training_list.videos
