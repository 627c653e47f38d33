"""Metrics of predictions that are marked unknown."""

import pytest

from pipeline.output.scoring import evaluate_rows
from vigat.models.info import read_model_info


@pytest.mark.parametrize(("multilabel", "metric", "expected"), [(False, "top1", 100 / 6), (True, "map", 400 / 9)])
def test_unknown_prediction_counts_as_incorrect(reference_run, multilabel, metric, expected):
    info = read_model_info(reference_run[1]["model"]).model_copy(update={"multilabel": multilabel})
    labels_by_id = {str(index): [info.classes[index % 3]] for index in range(6)}
    costs = {"frames_seen": 1, "frames_examined": 0, "gmacs": 1}
    rows = [
        {"id": id, "unknown": id != "0", "scores": {name: float(name in labels) for name in info.classes}, **costs}
        for id, labels in labels_by_id.items()
    ]
    result = evaluate_rows(rows, labels_by_id, info)
    assert (result["evaluated"], result[metric]) == (6, pytest.approx(expected))
