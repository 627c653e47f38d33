"""Prediction files: their names, their escaping, and incremental writing."""

import csv
import io
from functools import partial

from pipeline.output import directory
from pipeline.output.predictions import encode_csv_header, encode_csv_rows
from tests.support.commands import run_command
from tests.support.tiny import read_predictions
from vigat.features import batching


def test_csv_escapes_formulas_and_keeps_other_labels():
    labels = ["<script>", "</script><img src=x onerror=alert(1)>", "$\\oops$", "=1+1"]
    rows = [{"id": "clip.mp4", "label": label, "scores": {label: 1.0}, "frames": []} for label in labels]
    text = (encode_csv_header() + encode_csv_rows(rows, {})).decode("utf-8-sig")
    assert [line["label"] for line in csv.DictReader(io.StringIO(text))] == [*labels[:-1], "'=1+1"]


def test_each_model_gets_separate_prediction_files(reference_run, recordings_run, colour_dataset, tmp_path):
    arguments = "infer", "--dataset", colour_dataset / "val/red", "--workdir", tmp_path
    results = [run_command(*arguments, "--model", result["model"]) for _, result in (reference_run, recordings_run)]
    class_lists = [sorted(read_predictions(result)[0]["scores"]) for result in results]
    assert class_lists == [["blue", "green", "red"], ["blue", "red"]]
    assert results[0]["predictions_csv"] != results[1]["predictions_csv"]


def log_atomic_writes(log_path):
    """Use batches of one video, and log the line count of every whole-file write to an output directory."""
    original_write = directory.write_atomically

    def log_and_write(path, content):
        with log_path.open("a") as log_file:
            print(content.count(b"\n"), file=log_file)
        original_write(path, content)

    batching.compute_video_batch_size = lambda *_: 1
    directory.write_atomically = log_and_write


def test_predict_appends_each_batch_to_csv(reference_run, colour_dataset, tmp_path):
    csv_path = tmp_path / "labels.csv"
    arguments = "predict", colour_dataset / "val/red", "--model", reference_run[1]["model"], "--csv", csv_path
    run_command(*arguments, prepare=partial(log_atomic_writes, tmp_path / "log"))
    assert (tmp_path / "log").read_text().split() == ["1"]  # only the header
    assert len(csv_path.read_text().splitlines()) == 3
