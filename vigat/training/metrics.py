"""Classification metrics, in percent. The metrics for events are in `vigat/temporal/metrics.py`.

To add a metric, add a key to the dictionary that one of these functions returns:

- `compute_metrics`, for a metric of the class scores. `pipeline/output/scoring.py` merges it into the result of `run`
  and `infer`, and into each gate's row. Keep the primary metric first, because gate selection and `compare` use it.
- `compute_class_metrics`, for a metric of the predicted labels. It is merged into the same result, and into the
  model's `gate_report`.

The key then appears in the output of `--json` and in the result of `pipeline.api.Study`. The text summary
(`pipeline/output/tables.py`), the HTML report and the tables of `compare` (`Scorer.build_table`) show only the keys
that they name. Document the key in docs/commands.md.

Precision and recall are computed here because importing `sklearn.metrics` takes about a second, which only multilabel
sets need to spend.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np


def encode_targets(labels: Sequence[Sequence[str]], classes: Sequence[str]) -> np.ndarray:
    """Return the multi-hot encoding (N×G booleans) of each video's `labels`.

    A label that is not in `classes` sets no column, so a video with only such labels is always scored as wrong.
    """
    column_by_label = {label: column for column, label in enumerate(classes)}
    targets = np.zeros((len(labels), len(classes)), bool)
    for row, video_labels in enumerate(labels):
        targets[row, [column_by_label[label] for label in video_labels if label in column_by_label]] = True
    return targets


def compute_top_k_hits(scores: np.ndarray, targets: np.ndarray, k: int = 1) -> np.ndarray:
    """Return N booleans: whether a true class is among the `k` highest of each row of `scores` (N×G)."""
    top_columns = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(targets, top_columns, 1).sum(1) > 0


def compute_average_precisions(scores: np.ndarray, targets: np.ndarray) -> list[float | None]:
    """Return the average precision of each column of `scores` (N×G), or None if it has no positive in `targets`."""
    from sklearn.metrics import average_precision_score

    return [
        100 * float(average_precision_score(class_targets, class_scores)) if class_targets.any() else None
        for class_scores, class_targets in zip(scores.T, targets.T, strict=True)
    ]


def compute_metrics(scores: np.ndarray, targets: np.ndarray, multilabel: bool) -> dict[str, float]:
    """Return the metrics of `scores` against `targets` (both N×G), with the primary metric first.

    They are `top1` and, with more than 5 classes, `top5`. If `multilabel`, the only one is `map`, over the classes
    that have a positive target.
    """
    if not multilabel:
        k_values = (1, 5) if scores.shape[1] > 5 else (1,)
        return {f"top{k}": 100 * float(compute_top_k_hits(scores, targets, k).mean()) for k in k_values}
    average_precisions = [value for value in compute_average_precisions(scores, targets) if value is not None]
    return {"map": float(np.mean(average_precisions)) if average_precisions else 0.0}


def compute_primary_metric(scores: np.ndarray, targets: np.ndarray, multilabel: bool) -> float:
    """Return top-1 accuracy, or mAP if `multilabel`."""
    return next(iter(compute_metrics(scores, targets, multilabel).values()))


def compute_class_metrics(
    predictions: np.ndarray,
    targets: np.ndarray,
    classes: Sequence[str],
    multilabel: bool,
    scores: np.ndarray | None = None,
) -> dict[str, Any]:
    """Return the balanced accuracy, the F1, and each class's metrics, from N×G boolean `predictions` and `targets`.

    Balanced accuracy and macro F1 are means over the classes that have a positive target. Balanced accuracy averages
    their recalls; if `multilabel`, each is first averaged with that class's specificity. With `multilabel` and
    `scores`, each class also gets its average precision. `scores` may lack the last columns, whose classes get None.
    """
    true_counts = targets.sum(0)
    predicted_counts = predictions.sum(0)
    true_positives = (predictions & targets).sum(0)
    f1_scores = 200 * true_positives / (true_counts + predicted_counts).clip(min=1)
    class_rows: list[dict[str, Any]] = [
        {
            "class": label,
            "videos": int(true_count),
            "predicted": int(predicted_count),
            "precision": 100 * float(true_positive_count / predicted_count) if predicted_count else None,
            "recall": 100 * float(true_positive_count / true_count) if true_count else None,
            "f1": float(f1_score) if true_count or predicted_count else None,
        }
        for label, true_count, predicted_count, true_positive_count, f1_score in zip(
            classes, true_counts, predicted_counts, true_positives, f1_scores, strict=True
        )
    ]
    if multilabel and scores is not None:
        average_precisions = compute_average_precisions(scores, targets[:, : scores.shape[1]])
        for class_row, average_precision in zip_longest(class_rows, average_precisions):
            class_row["ap"] = average_precision
    is_present = true_counts > 0
    class_accuracies = true_positives[is_present] / true_counts[is_present]
    if multilabel:
        negative_counts = len(targets) - true_counts
        false_positive_rates = (predicted_counts - true_positives) / negative_counts.clip(min=1)
        class_accuracies = (class_accuracies + 1 - false_positive_rates[is_present]) / 2
    balanced_accuracy = 100 * float(class_accuracies.mean()) if len(class_accuracies) else 0.0
    return {
        "balanced_accuracy": balanced_accuracy,
        "macro_f1": float(f1_scores[is_present].mean()) if is_present.any() else 0.0,
        "micro_f1": 200 * float(true_positives.sum() / max(1, true_counts.sum() + predicted_counts.sum())),
        "by_class": class_rows,
    }


def compute_confusion_matrix(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return (G+1)×(G+1) counts, true class by predicted class, from N×G boolean `predictions` and `targets`.

    A correct label counts on the diagonal. Each missed label of a video counts once with each of its false labels, or
    in the last column if it has none. A false label in a video with no missed label counts in the last row. The last
    cell counts the videos with neither a true nor a predicted label.
    """
    is_missed = targets & ~predictions
    is_false = predictions & ~targets
    is_empty = ~(targets | predictions).any(1)
    row_flags = np.column_stack([is_missed, ~is_missed.any(1)]).astype(np.float64)  # a float product uses BLAS
    column_flags = np.column_stack([is_false, ~is_false.any(1)]).astype(np.float64)
    matrix = (row_flags.T @ column_flags).astype(np.int64)
    np.fill_diagonal(matrix, [*(predictions & targets).sum(0), is_empty.sum()])
    return matrix
