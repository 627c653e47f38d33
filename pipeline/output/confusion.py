"""The confusion matrix of prediction rows, as CSV."""

import csv
import io
from collections.abc import Mapping, Sequence

from pipeline.annotations.cells import escape_formula
from pipeline.output.scoring import encode_row_labels
from vigat.inference.rows import PredictionRow
from vigat.training.metrics import compute_confusion_matrix

CORNER_HEADER = "true \\ predicted"
NO_LABEL_HEADER = "(none)"


def encode_confusion_csv(
    rows: Sequence[PredictionRow], true_labels: Mapping[str, Sequence[str]], model_classes: Sequence[str]
) -> bytes:
    """Return a square matrix of counts, with a line for each true class. `true_labels` must have every row's id.

    The last line and column, NO_LABEL_HEADER, are omitted if they have only zeros.
    """
    predictions, targets, classes = encode_row_labels(rows, true_labels, model_classes)
    matrix = compute_confusion_matrix(predictions, targets)
    headers = list(map(escape_formula, classes))
    if matrix[-1].any() or matrix[:, -1].any():
        headers.append(NO_LABEL_HEADER)
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow([CORNER_HEADER, *headers])
    writer.writerows([header, *matrix[index, : len(headers)].tolist()] for index, header in enumerate(headers))
    return buffer.getvalue().encode("utf-8-sig", "backslashreplace")
