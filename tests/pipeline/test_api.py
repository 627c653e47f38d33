"""`Study.video` on recordings, and on videos that an external model classified."""

import shutil

import numpy as np
import pytest

from pipeline.api import Study
from tests.support.commands import run_command
from tests.support.tiny import write_clip
from vigat.errors import VigatError


def test_span_features_come_from_recording_grid(recordings_run):
    study = Study(recordings_run[0])
    recording_arrays = study.video("val.mp4").streams["global"]
    assert recording_arrays["positions"].tolist() == list(range(52))
    assert recording_arrays["times"] == pytest.approx(0.5 * np.arange(52) + 0.25, abs=0.1)
    spans = list(study.videos("val"))
    assert len(spans) == 4
    for span in spans:
        start, end = map(float, span.id.partition("@")[2].split("-"))
        span_arrays = span.streams["global"]
        assert start <= span_arrays["times"].min() <= span_arrays["times"].max() <= end
        grid_indices = np.searchsorted(recording_arrays["times"], span_arrays["times"])
        assert np.array_equal(span_arrays["features"], recording_arrays["features"][grid_indices])


@pytest.mark.parametrize("detects_events", [False, True])
def test_study_reads_videos_of_last_inference(reference_run, recordings_run, tmp_path, detects_events):
    video_directory = tmp_path / "videos"
    write_clip(video_directory / "short.mp4", ["red"], 0)
    write_clip(video_directory / "long.mp4", ["green"] * 16 + ["red"] * 2, 1)
    model_path = (recordings_run if detects_events else reference_run)[1]["model"]
    options = "--workdir", tmp_path / "work", "--cache", tmp_path / "cache"
    result = run_command("infer", "--dataset", video_directory, "--model", model_path, *options)

    study = Study(tmp_path / "work")
    long_arrays, short_arrays = (video.streams["global"] for video in study.videos())
    assert len(long_arrays["features"]) + len(short_arrays["features"]) == result["computed"]["global"]
    assert (np.diff(long_arrays["times"]) > 0).all()
    assert (np.diff(long_arrays["positions"]) > 0).all()
    assert long_arrays["times"][0] < 2
    assert long_arrays["times"][-1] > 34
    assert short_arrays["times"].max() < 2

    if detects_events:
        recording = Study(tmp_path / "work", cache=tmp_path / "empty-cache").recording("long.mp4")
        assert len(recording.features["global"]) == 72
        assert recording.times[recording.probabilities[:, recording.classes.index("red")] > 0.5][0] == 32.25
    else:
        with pytest.raises(VigatError, match="gives no probabilities over time"):
            study.recording("long.mp4")

    shutil.rmtree(video_directory)
    assert np.array_equal(study.video("short.mp4").streams["global"]["features"], short_arrays["features"])
    with pytest.raises(VigatError, match=r"valid id is 'long\.mp4'"):
        study.video("absent.mp4")
