"""Training a detector on imported features, without videos or pretrained models."""

import numpy as np
import pytest

from tests.support.commands import run_command
from tests.support.synthetic_recordings import STEP, make_recording
from tests.support.tiny import read_predictions
from vigat.temporal.events import Event

DURATION = 60  # seconds
SPLITS = ("train", "train", "train", "val")
# The synthetic stream that each imported stream copies. Only the first shows class `a`, and only the second `c`.
SOURCE_STREAMS = {"rgb": "global", "flow": "motion"}


def make_events(offset):
    return [Event(label, offset + 12 * index, offset + 12 * index + 5) for index, label in enumerate("acac")]


def write_feature_dataset(directory):
    """Write events.csv, and <stream>/video<index>.npy for each of SPLITS. Return the last recording's events."""
    rows = ["id,label,start,end,split"]
    for index, split in enumerate(SPLITS):
        recording = make_recording(make_events(offset=3 + 2 * index), DURATION, seed=index)
        for stream, source_stream in SOURCE_STREAMS.items():
            (directory / stream).mkdir(exist_ok=True)
            np.save(directory / stream / f"video{index}.npy", recording.read_rows(source_stream)["features"])
        rows += [f"video{index},{event.label},{event.start},{event.end},{split}" for event in recording.events]
    (directory / "events.csv").write_text("\n".join(rows))
    return recording.events


def test_run_finds_events_in_imported_features(tmp_path):
    val_events = write_feature_dataset(tmp_path)
    workdir = tmp_path / "work"
    feature_options = [f"--features={stream}={tmp_path / stream}" for stream in SOURCE_STREAMS]
    input_options = "--dataset", tmp_path / "events.csv", *feature_options, "--feature-step", STEP
    run_command("import", *input_options, "--set", "head.folds=2", "--workdir", workdir)

    result = run_command("run", "--workdir", workdir)
    assert not any(result["computed"].values())
    assert result["timelines"]["f1_50"] == 100
    [row] = read_predictions({"predictions": workdir / "predictions/val-recordings.jsonl"})
    assert [(event["label"], event["start"], event["end"]) for event in row["events"]] == [
        pytest.approx(event[:3], abs=2 * STEP) for event in val_events
    ]
