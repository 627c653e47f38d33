"""`Recognizer`, as a service uses it."""

import io
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import vigat
from tests.support.commands import assert_predictions_close
from tests.support.tiny import read_predictions, write_clip
from vigat.encoders import owlvit
from vigat.streams.batch import FrameBatch


@pytest.fixture(scope="module")
def model_path(small_run):
    return small_run[1]["model"]


@pytest.fixture(scope="module")
def recognizer(model_path):
    with vigat.Recognizer.load(model_path) as recognizer:
        yield recognizer


def test_predict_matches_infer_command(recognizer, small_run, colour_dataset):
    for expected in read_predictions(small_run[1]):
        actual = recognizer.predict(colour_dataset / expected["id"])
        assert all(actual[key] == expected[key] for key in ("label", "exit_step", "frames"))
        assert actual["scores"] == pytest.approx(expected["scores"], abs=0.02)


def test_all_input_types_give_same_prediction(recognizer, colour_dataset):
    path = colour_dataset / "val/red/red_4.mp4"
    frames = vigat.sample_frames(path, 20).images
    inputs = [vigat.Clip(str(path)), path.read_bytes(), io.BytesIO(path.read_bytes()), frames]
    rows = list(recognizer.predict_many(inputs, fps=10))
    assert_predictions_close(rows, [recognizer.predict(path)] * 4)
    assert [row["id"] for row in rows] == [str(path), "video 1", "video 2", "video 3"]


def test_clip_prediction_uses_only_its_time_range(recognizer, tmp_path):
    path = str(write_clip(tmp_path / "two.mp4", ["red", "blue"], 0))
    assert [recognizer.predict(vigat.Clip(path, start, start + 2))["label"] for start in (0, 2)] == ["red", "blue"]


@pytest.mark.parametrize(
    ("video", "message"),
    [(b"", "video 0 is empty"), (b"words", "video 0 is not a video"), (np.zeros((3, 8, 8, 3)), "as uint8")],
)
def test_invalid_input_raises_video_error(recognizer, video, message):
    with pytest.raises(vigat.VideoError, match=message):
        recognizer.predict(video)


def test_concurrent_predictions_match_sequential(model_path, recognizer, colour_dataset):
    paths = sorted(colour_dataset.glob("val/*/*.mp4"))
    expected_rows = [recognizer.predict(path) for path in paths]
    with vigat.Recognizer.load(model_path) as cold_recognizer, ThreadPoolExecutor(6) as executor:
        assert_predictions_close(list(executor.map(cold_recognizer.predict, paths * 3)), expected_rows * 3)
    with pytest.raises(vigat.VigatError, match="closed"):
        cold_recognizer.predict(paths[0])


def test_warm_up_loads_all_encoders(model_path):
    with vigat.Recognizer.load(model_path) as recognizer:
        assert not recognizer.pretrained.loaded_models
        assert recognizer.warm_up().pretrained.loaded_models.keys() == {"backbone", "detector"}


def test_thorough_warm_up_loads_open_vocabulary_detector_if_labels_name_objects(model_path, monkeypatch):
    calls = []
    fake_detector = SimpleNamespace(detect_by_name=lambda *arguments: calls.append(arguments))
    monkeypatch.setattr(owlvit, "OwlVitDetector", lambda _: fake_detector)
    with vigat.Recognizer.load(model_path) as recognizer:
        recognizer.warm_up(thorough=True)
        assert not calls
        recognizer.model.info = recognizer.model.info.model_copy(update={"classes": ["red", "kick ball", "blue"]})
        recognizer.warm_up(thorough=True)
        assert calls


def test_public_names_resolve():
    assert [getattr(vigat, name).__name__ for name in vigat.__all__] == vigat.__all__ == list(vigat._MODULE_BY_NAME)


@pytest.mark.slow
def test_search_and_its_explanation_encode_each_frame_once(recognizer, tmp_path, monkeypatch):
    path = write_clip(tmp_path / "long.mp4", ["red"] * 6, 0)
    encode_frames = FrameBatch.encode_frames
    encoded_frames = []

    def record_frames(batch, frames):
        encoded_frames.extend(frames)
        return encode_frames(batch, frames)

    monkeypatch.setattr(FrameBatch, "encode_frames", record_frames)
    row = recognizer.predict(path, window=0)
    start, end = row["span"]
    assert row["label"] == "red"
    assert len(encoded_frames) == row["frames_seen"]
    assert all(start <= frame["time"] <= end for frame in row["explanation"]["seen"])
