"""Construction of an experiment's trials: its saved model on the validation split, or a new model for each fold."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pipeline.comparison.methods import Trial
from pipeline.datasets import Video
from pipeline.experiment.diagnostics import describe_divergence
from pipeline.experiment.extraction import load_pretrained_metadata
from pipeline.experiment.session import Experiment
from pipeline.experiment.training import build_held_out_stamp, build_training_examples, prepare_training_set
from pipeline.experiment.training_list import TrainingVideo
from stages.examples import ExampleReader
from stages.layout import KeyedVideo
from stages.train_gates import load_held_out, train_gates
from stages.train_head import train_head
from vigat.models.model import Model
from vigat.training.examples import Examples

NO_CLASS = -1  # the pseudo-class under which videos without a label are counted

log = logging.getLogger(__name__)


def build_video_examples(
    experiment: Experiment, videos: Sequence[Video], keyed_videos: Sequence[KeyedVideo]
) -> Examples:
    training_videos = [
        TrainingVideo(keyed_video, video.labels, video.group, keyed_video.key)
        for keyed_video, video in zip(keyed_videos, videos, strict=True)
    ]
    return build_training_examples(experiment, training_videos)


def expand_to_all_frames(experiment: Experiment, examples: Examples, keyed_videos: Sequence[KeyedVideo]) -> Examples:
    """Return a copy of `examples` that reads every stream at every position."""
    recipe = examples.recipe.model_copy(update={"schedule": (examples.recipe.full_step,), "saliency": "head"})
    reader = ExampleReader(replace(experiment.layout, recipe=recipe), keyed_videos)
    return replace(examples, recipe=recipe, read_example=reader)


def load_validation_trial(experiment: Experiment, test: Examples) -> Trial:
    """Return the trial of the workdir's saved model on `test`."""
    training_videos, stamp = prepare_training_set(experiment)
    held_out = load_held_out(experiment.workdir.held_out, build_held_out_stamp(experiment, stamp))
    model = Model.load(experiment.workdir.model).to(test.device)
    metadata = load_pretrained_metadata(experiment)
    return Trial(model, held_out, metadata, build_training_examples(experiment, training_videos), test)


def _subsample_per_class(examples: Examples, per_class: int, rng: np.random.Generator) -> Examples:
    """Return a random subset of `examples`. A video is added while any of its classes has under `per_class` videos."""
    class_counts: Counter[int] = Counter()
    rows = []
    for row in rng.permutation(len(examples)):
        class_indices = np.flatnonzero(examples.targets[row]).tolist() or [NO_CLASS]
        if any(class_counts[class_index] < per_class for class_index in class_indices):
            class_counts.update(class_indices)
            rows.append(row)
    return examples.select_subset(np.sort(rows))


def iter_fold_trials(
    experiment: Experiment, examples: Examples, folds: np.ndarray, per_class: int | None
) -> Iterator[Trial]:
    """Yield a trial for each fold, with a model trained on the other folds.

    This is nested cross-validation: the gate thresholds are fitted on inner folds, never on the test fold.
    """
    dataset = experiment.dataset
    metadata = load_pretrained_metadata(experiment)
    fold_indices = np.unique(folds)
    is_trainable = examples.targets.any(1) | dataset.multilabel  # an empty label set is a valid multilabel target
    for fold in fold_indices:
        log.info(f"{experiment.workdir.path.name}: fold {fold + 1} of {len(fold_indices)}")
        train = examples.select_subset(np.flatnonzero((folds != fold) & is_trainable))
        if per_class:
            train = _subsample_per_class(train, per_class, np.random.default_rng([experiment.recipe.seed, fold]))
        head, held_out = train_head(train, dataset.classes, dataset.multilabel, metadata)
        model, held_out = train_gates(head, train, held_out)
        experiment.stats.add_warnings(describe_divergence(model.info))
        yield Trial(model, held_out, metadata, train, examples.select_subset(np.flatnonzero(folds == fold)))
