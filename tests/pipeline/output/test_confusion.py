"""The confusion matrix, each class's F1 and AP, and the score columns of the predictions CSV."""

import csv
import io
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pipeline.output.confusion import encode_confusion_csv
from pipeline.output.predictions import encode_csv_header, encode_csv_rows
from pipeline.output.scoring import evaluate_rows, evaluate_rows_by_class
from pipeline.output.tables import format_class_metrics
from vigat.training.metrics import compute_confusion_matrix


def parse_csv(content):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"))))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=1, max_size=12))
def test_single_label_matrix_counts_each_pair(pairs):
    true_indices, predicted_indices = np.array(pairs).T  # the predicted index 3 is no label
    one_hot = np.eye(4, 3, dtype=bool)
    expected = np.zeros((4, 4), int)
    np.add.at(expected, (true_indices, predicted_indices), 1)
    assert compute_confusion_matrix(one_hot[predicted_indices], one_hot[true_indices]).tolist() == expected.tolist()


@given(arrays(bool, (2, 6, 3)))
def test_multi_label_matrix_covers_every_label(masks):
    predictions, targets = masks
    matrix = compute_confusion_matrix(predictions, targets)
    assert matrix.diagonal()[:-1].tolist() == (predictions & targets).sum(0).tolist()
    assert (matrix.sum(1)[:-1] >= targets.sum(0)).all()
    assert (matrix.sum(0)[:-1] >= predictions.sum(0)).all()


def test_csv_has_foreign_classes_unlabelled_videos_and_escaped_names():
    rows = [{"id": "1", "label": "=a"}, {"id": "2", "label": None}, {"id": "3", "label": "b,c"}]
    truth = {"1": ["=a"], "2": ["=a"], "3": ["new"]}
    assert parse_csv(encode_confusion_csv(rows, truth, ["=a", "b,c"])) == [
        ["true \\ predicted", "'=a", "b,c", "new", "(none)"],
        ["'=a", "1", "0", "0", "1"],
        ["b,c", "0", "0", "0", "0"],
        ["new", "0", "1", "0", "0"],
        ["(none)", "0", "0", "0", "0"],
    ]
    assert parse_csv(encode_confusion_csv(rows[:1], truth, ["=a"])) == [["true \\ predicted", "'=a"], ["'=a", "1"]]


@pytest.mark.slow  # it imports scikit-learn
def test_multi_label_classes_have_f1_and_average_precision():
    info = SimpleNamespace(classes=["a", "b", "c"], multilabel=True, costs=None)
    truth = {"0": ["a"], "1": ["b", "new"], "2": ["a"]}
    rows = [
        {"id": str(index), "labels": labels, "scores": dict(zip("abc", scores, strict=True))}
        | {"unknown": False, "frames_seen": 1, "frames_examined": 0}
        for index, (labels, scores) in enumerate([(["a"], [0.9, 0, 0]), (["a", "b"], [0.8, 1, 0]), ([], [0.1, 0, 0])])
    ]
    result = evaluate_rows_by_class(rows, truth, info)
    assert [row["f1"] for row in result["by_class"]] == [50, 100, None, 0]
    assert [row["ap"] for row in result["by_class"]] == [pytest.approx(250 / 3), 100, None, None]
    assert (result["macro_f1"], result["micro_f1"]) == pytest.approx((50, 400 / 7))
    assert evaluate_rows(rows, truth, info)["map"] == pytest.approx((250 / 3 + 100) / 2)
    assert format_class_metrics(result["by_class"])[0].split()[5:7] == ["f1", "ap"]


def test_score_columns_are_text_and_keep_full_precision():
    scores = {"=1+1": 0.999999999, "1-2": 1e-9, 'a,"b"': 0.0}
    rows = [
        {"id": "clip.mp4", "label": "=1+1", "scores": scores, "frames": []},
        {"id": "broken.mp4", "label": None, "scores": {}, "frames": [], "failed": "damaged"},
    ]
    header, line, failed_line = parse_csv(encode_csv_header(scores) + encode_csv_rows(rows, {}, scores))
    assert header[-3:] == [f"#score:{name}" for name in scores]
    assert list(map(float, line[-3:])) == list(scores.values())
    assert failed_line[-3:] == ["", "", ""]
