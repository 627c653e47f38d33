"""Classify untrimmed videos for `compare`: with the workdir's model, or with a new one for each fold."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from pipeline.comparison.methods import MethodPrediction
from pipeline.comparison.recording_trials import IS_GATED_BY_METHOD
from pipeline.datasets import Video
from pipeline.experiment.detector_training import load_labelled_video, train_detector_model
from pipeline.experiment.session import Experiment
from pipeline.experiment.untrimmed import resolve_grid_videos
from pipeline.inference.dataset_job import make_dataset_job
from pipeline.inference.job import JobRequest, drop_failures, run_job
from stages.layout import KeyedVideo
from stages.train_detector import detect_in_memory
from vigat.inference.options import InferenceOptions
from vigat.inference.recording_rows import build_recording_row
from vigat.inference.rows import PredictionRow

MIN_PROBABILITY = 1e-12  # it keeps the logits finite

log = logging.getLogger(__name__)


def _build_prediction(experiment: Experiment, row: PredictionRow) -> MethodPrediction:
    """Return the prediction of `row`, with logits whose softmax, or sigmoid if multi-label, gives its scores."""
    scores = np.clip([row["scores"][name] for name in experiment.dataset.classes], MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    logits = logit(scores) if experiment.dataset.multilabel else np.log(scores)
    return MethodPrediction(logits, row["frames_seen"], 0, row["gmacs"])


def predict_validation_videos(experiment: Experiment, items: Sequence[KeyedVideo]) -> dict[str, list[MethodPrediction]]:
    """Return, by method, the saved model's prediction for each of `items`, as `infer` makes it."""
    predictions = {}
    for method, is_gated in IS_GATED_BY_METHOD.items():
        job = make_dataset_job(experiment, JobRequest(InferenceOptions(is_gated), split="val"))
        rows_by_id = {row["id"]: row for row in drop_failures(run_job(job, method).clips)}
        predictions[method] = [_build_prediction(experiment, rows_by_id[item.id]) for item in items]
    return predictions


def cross_validate_videos(
    experiment: Experiment, videos: Sequence[Video], items: Sequence[KeyedVideo], folds: np.ndarray
) -> dict[str, list[MethodPrediction]]:
    """Return, by method, the prediction for each of `videos` of a model that is trained on the other `folds`.

    `videos` give the labels and the groups, and `items` are the same videos in this experiment.
    """
    own_videos = {video.id: video for video in experiment.dataset.videos}
    grid_videos = resolve_grid_videos(experiment, [own_videos[item.id] for item in items]).videos
    classes = experiment.dataset.classes
    recordings = [
        load_labelled_video(
            experiment, grid_videos[item.id], tuple(name for name in classes if name in video.labels), video.group
        )
        for video, item in zip(videos, items, strict=True)
    ]
    is_trainable = np.array([bool(recording.labels) for recording in recordings]) | experiment.dataset.multilabel
    predictions: dict[str, dict[int, MethodPrediction]] = {method: {} for method in IS_GATED_BY_METHOD}
    fold_indices = np.unique(folds)
    for fold in fold_indices:
        log.info(f"{experiment.workdir.path.name}: fold {fold + 1} of {len(fold_indices)}")
        training_indices = np.flatnonzero((folds != fold) & is_trainable)
        model = train_detector_model(experiment, [recordings[index] for index in training_indices])
        for index in np.flatnonzero(folds == fold).tolist():
            for method, is_gated in IS_GATED_BY_METHOD.items():
                detections = detect_in_memory(model, recordings[index], InferenceOptions(is_gated))
                predictions[method][index] = _build_prediction(experiment, build_recording_row(detections, model.info))
    return {method: [by_index[index] for index in sorted(by_index)] for method, by_index in predictions.items()}
