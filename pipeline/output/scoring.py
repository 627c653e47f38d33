"""Accuracy and cost metrics of prediction rows. Each `labels` parameter maps row ids to true labels."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from vigat.encoders.catalogue import get_model_spec
from vigat.inference.rows import PredictionRow, get_predicted_labels
from vigat.models.info import ModelInfo
from vigat.settings import Recipe
from vigat.training.metrics import compute_class_metrics, compute_metrics, encode_targets


def build_score_matrix(rows: Sequence[PredictionRow], classes: Sequence[str]) -> np.ndarray:
    """Return the rows×classes scores."""
    return np.array([[row["scores"][name] for name in classes] for row in rows])


def encode_row_labels(
    rows: Sequence[PredictionRow], labels: Mapping[str, Sequence[str]], model_classes: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the rows×classes predictions and targets, and those classes: the model's, then any other true ones."""
    true_labels = [labels[row["id"]] for row in rows]
    classes = [*model_classes, *sorted({name for names in true_labels for name in names}.difference(model_classes))]
    predictions = encode_targets([get_predicted_labels(row) for row in rows], classes)
    return predictions, encode_targets(true_labels, classes), classes


def _build_ranking_scores(rows: Sequence[PredictionRow], classes: Sequence[str]) -> np.ndarray:
    """Return the rows×classes scores that average precision ranks by. A row that is marked unknown has zeros."""
    return build_score_matrix(rows, classes) * np.array([[not row["unknown"]] for row in rows])


def evaluate_rows(
    rows: Sequence[PredictionRow], labels: Mapping[str, Sequence[str]], info: ModelInfo
) -> dict[str, Any]:
    """Return the accuracy metrics of the rows whose ids are in `labels`, and the mean cost of all rows."""
    labelled_rows = [row for row in rows if row["id"] in labels]
    result: dict[str, Any] = {"predicted": len(rows), "evaluated": len(labelled_rows)}
    if labelled_rows:
        targets = encode_targets([labels[row["id"]] for row in labelled_rows], info.classes)
        scores = _build_ranking_scores(labelled_rows, info.classes)
        if not info.multilabel:  # a row marked unknown has no predicted label, so it counts as an error
            targets[[row["unknown"] for row in labelled_rows]] = False
        result |= compute_metrics(scores, targets, info.multilabel)
    return result | {
        "mean_global_frames": fmean(row["frames_seen"] for row in rows) if rows else None,
        "mean_object_frames": fmean(row["frames_examined"] for row in rows) if rows else None,
        "gmacs_per_video": fmean(row["gmacs"] or 0 for row in rows) if rows and info.costs else None,
    }


def evaluate_rows_by_class(
    rows: Sequence[PredictionRow], labels: Mapping[str, Sequence[str]], info: ModelInfo
) -> dict[str, Any]:
    """Return per-class metrics, including true classes that the model lacks, or {} if no row is labelled."""
    labelled_rows = [row for row in rows if row["id"] in labels]
    if not labelled_rows:
        return {}
    predictions, targets, classes = encode_row_labels(labelled_rows, labels, info.classes)
    scores = _build_ranking_scores(labelled_rows, info.classes) if info.multilabel else None
    return compute_class_metrics(predictions, targets, classes, info.multilabel, scores)


def evaluate_rows_by_gate(
    rows: Sequence[PredictionRow], labels: Mapping[str, Sequence[str]], info: ModelInfo
) -> list[dict[str, Any]]:
    """Return the paper's per-gate table: each step's frame counts, and the metrics of the videos that exit there."""
    return [
        {
            "gate": step_index,
            "global_frames": step.seen,
            "object_frames": step.examined,
            **evaluate_rows([row for row in rows if row["exit_step"] == step_index], labels, info),
        }
        for step_index, step in enumerate(info.schedule)
    ]


def describe_encoders(recipe: Recipe) -> dict[str, str | None]:
    """Return descriptions of the backbone, the detector and any plug-ins of `recipe`.

    Every result includes them, because no built-in detector is the paper's, which was trained on Visual Genome.
    """
    if recipe.has_imported_encoders:
        return {"backbone": "imported features", "detector": "imported features"}
    if recipe.detector.weights and not recipe.detector.sha256:  # a copy of published weights has their SHA-256
        weights_origin = f"weights from {recipe.detector.weights}"
    else:
        weights_origin = "the user's own" if recipe.detector.code else "trained on COCO"
    detector = f"{get_model_spec(recipe.detector).title}, {weights_origin}"
    backbones = [recipe.backbone.name] + ([recipe.second.name] if recipe.second else [])
    descriptions = {"backbone": " and ".join(backbones), "detector": detector if recipe.uses_objects else None}
    if recipe.plugin_digests:
        descriptions["own_code"] = ", ".join(recipe.plugin_digests)
    return descriptions
