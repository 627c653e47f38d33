"""Explanations returned by `Recognizer.predict`, with tiny random encoders."""

import json
from collections import Counter

import pytest
import torch
from torchvision.ops import box_iou

from pipeline import config
from tests.support.random_models import make_random_model
from tests.support.tiny import write_clip
from vigat.encoders.pretrained import Pretrained
from vigat.encoders.runtime import Runtime
from vigat.errors import VideoError
from vigat.explain import frame_boxes
from vigat.explain.evidence import Evidence
from vigat.explain.frame_boxes import MAX_DISTINCT_IOU
from vigat.recognizer import Recognizer

pytestmark = pytest.mark.slow


def make_recognizer(tiny_settings, overrides, **model_options):
    model = make_random_model(
        config.merge_settings(tiny_settings, {"events": None}, overrides), width=64, **model_options
    )
    return Recognizer(model, Pretrained(model.info.recipe, Runtime.choose("cpu")))


@pytest.fixture(scope="module")
def clip_path(tmp_path_factory):
    """A 6-second video with three colours."""
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4", ["red", "green", "blue"], 0)


@pytest.fixture(scope="module")
def ungated_recognizer(tiny_settings):
    """A recognizer that takes every video to the last step."""
    with make_recognizer(tiny_settings, {}) as recognizer:
        recognizer.model.gates.thresholds.fill_(1e9)
        yield recognizer


def list_objects(view):
    return [detection for frame in view["frames"] for detection in frame["objects"]]


def count_inputs(monkeypatch, encoder, method_name, counts):
    """Make each call of the encoder's method add the length of its first argument to `counts[method_name]`."""
    original_method = getattr(encoder, method_name)

    def count_and_call(inputs, *args, **kwargs):
        counts[method_name] += len(inputs)
        return original_method(inputs, *args, **kwargs)

    monkeypatch.setattr(encoder, method_name, count_and_call)


@pytest.mark.parametrize(("window", "window_count"), [(0, 1), (2, 3)])
def test_explanation_needs_no_extra_encoder_pass(ungated_recognizer, clip_path, window, window_count, monkeypatch):
    pretrained = ungated_recognizer.pretrained
    counts = Counter()
    count_inputs(monkeypatch, pretrained.backbone, "encode_frames", counts)
    count_inputs(monkeypatch, pretrained.backbone, "encode_regions", counts)
    count_inputs(monkeypatch, pretrained.detector, "detect", counts)
    row = ungated_recognizer.predict(clip_path, window=window)
    assert counts == {
        "encode_frames": 16 * window_count,
        "encode_regions": 4 * window_count,
        "detect": 4 * window_count,
    }

    assert json.loads(json.dumps(row, allow_nan=False)) == row
    explanation = row["explanation"]
    assert explanation["label"] == row["label"] and explanation["objects_decided"]
    assert [frame["position"] for frame in explanation["seen"]] == row["seen"]
    assert explanation["frames"][0]["score"] == max(frame["attribution"] for frame in explanation["seen"])
    assert list_objects(explanation)
    assert all(frame["position"] in row["frames"] for frame in explanation["frames"] if frame["objects"])
    start, end = row["window"].values() if window else (0, 6)
    assert all(start <= frame["time"] < end for frame in explanation["seen"])


def test_missing_video_raises_video_error(ungated_recognizer, tmp_path):
    with pytest.raises(VideoError, match="missing"):
        ungated_recognizer.predict(tmp_path / "absent.mp4")


def test_glance_detects_objects_only_when_thorough(tiny_settings, clip_path):
    with make_recognizer(tiny_settings, {"recipe": "glance"}) as recognizer:
        default_row = recognizer.predict(clip_path)
        assert not list_objects(default_row["explanation"])
        assert "detector" not in recognizer.pretrained.loaded_models
        thorough_row = recognizer.predict(clip_path, thorough=True)
    assert thorough_row["scores"] == default_row["scores"] and thorough_row["frames"] == []
    explanation = thorough_row["explanation"]
    assert not explanation["objects_decided"] and "did not affect" in explanation["note"]
    assert explanation["frames"] and all(frame["objects"] for frame in explanation["frames"])


@pytest.mark.parametrize("is_trackable", [True, False])
def test_models_run_once_on_each_untracked_frame(tiny_settings, clip_path, monkeypatch, is_trackable):
    monkeypatch.setattr(frame_boxes, "track_boxes", lambda _, __, boxes: boxes / 2 if is_trackable else None)
    monkeypatch.setattr(Evidence, "score_all_positions", lambda *_: torch.tensor([4.0, 3.0, 2.0, 1.0]))
    counts = Counter()
    with make_recognizer(tiny_settings, {"schedule": [{"global": 4}]}, paths=("graph",)) as recognizer:
        count_inputs(monkeypatch, recognizer.pretrained.backbone, "encode_frames", counts)
        count_inputs(monkeypatch, recognizer.pretrained.detector, "detect", counts)
        first_frame, *later_frames = recognizer.predict(clip_path, thorough=True)["explanation"]["frames"]
    detected_count = 1 if is_trackable else 3
    assert counts == {"encode_frames": 4 + detected_count, "detect": detected_count}
    first_object = first_frame["objects"][0]
    assert "tracked_from" not in first_object and first_object["score"] is not None
    for frame in later_frames:
        later_object = frame["objects"][0]
        assert later_object.get("tracked_from") == (first_frame["position"] if is_trackable else None)
        if is_trackable:
            assert later_object["box"] == pytest.approx([side / 2 for side in first_object["box"]], abs=1e-3)
            assert later_object["score"] is None and "heat" not in frame


def test_multilabel_paper_model_explains_each_label(tiny_settings, clip_path):
    overrides = {"recipe": "paper", "detector": {"max_objects": 10}, "frames": {"count": 6}, "schedule": [[6, 2]]}
    with make_recognizer(tiny_settings, overrides, paths=("graph",), gates="paper", multilabel=True) as recognizer:
        recognizer.model.classifier.head.output[3].bias[:] = torch.tensor([9.0, -9.0, 5.0])
        explanation = recognizer.predict(clip_path, thorough=True)["explanation"]
    views = [explanation, *explanation["alternatives"]]
    expected = [("a", "attribution"), ("a", "wid"), ("c", "attribution")]
    assert [(view["label"], view["ranking"]) for view in views] == expected
    assert views[0]["frames"] != views[2]["frames"] and list_objects(views[1])
    for frame in (frame for view in views for frame in view["frames"]):
        boxes = torch.tensor([detection["box"] for detection in frame["objects"]]).view(-1, 4)
        assert (box_iou(boxes, boxes).triu(1) <= MAX_DISTINCT_IOU + 1e-3).all()
