"""Learning from video-level labels, on synthetic grid features."""

from functools import cache

import numpy as np
import pytest
import torch

from stages.train_detector import train_detector
from tests.support.short_training import shorten_detector_training
from tests.support.synthetic_recordings import METADATA, detect_events, make_recipe, make_recording
from vigat.models.model import Model
from vigat.temporal.events import Event
from vigat.temporal.info import COMPONENT_COUNT
from vigat.temporal.instance_scorers import AttentionScorer, LinearScorer, score_points
from vigat.temporal.metrics import compute_iou
from vigat.training import attention_scorer, event_inference
from vigat.training.bags import Bags

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")


def make_video(label, seed, duration=40):
    """Return a video with only its label, and its event of 4 s, which it has if the label is one of `abc`."""
    start = np.random.default_rng(seed).integers(0, duration - 4)
    events = [Event(label, start, start + 4)] if label in "abc" else []
    return make_recording(events, duration, seed)._replace(events=[], labels=(label,)), events


def train_model(videos, classes, multilabel=False):
    with pytest.MonkeyPatch.context() as monkeypatch:
        shorten_detector_training(monkeypatch)
        return train_detector(make_recipe(), classes, multilabel, videos, METADATA, CPU)


@cache
def train_normal_model():
    classes = ["a", "c", "normal"]
    return train_model([make_video(label, seed)[0] for seed, label in enumerate(classes * 6)], classes)


@pytest.mark.parametrize("duration", [10, 40, 3600])
@pytest.mark.parametrize("label", ["a", "c"])
def test_event_is_labelled_and_located_in_video_of_any_length(label, duration):
    video, [event] = make_video(label, 100, duration)
    detections = detect_events(train_normal_model(), video, gated=False)
    assert next(iter(detections.video_scores)) == detections.candidates[0].label == label
    assert compute_iou(detections.candidates[0], event) > 0.6


@pytest.mark.parametrize("duration", [10, 40, 3600])
def test_video_without_event_gets_negative_class(duration):
    detections = detect_events(train_normal_model(), make_video("normal", 100, duration)[0])
    assert next(iter(detections.video_scores)) == "normal"
    assert sum(detections.video_scores.values()) == pytest.approx(1)
    assert "normal" not in {candidate.label for candidate in detections.candidates}


def test_saved_model_gives_same_detections(tmp_path):
    (tmp_path / "model").write_bytes(train_normal_model().to_bytes())
    video, _ = make_video("a", 100)
    assert detect_events(Model.load(tmp_path / "model"), video) == detect_events(train_normal_model(), video)


def test_multilabel_video_gets_each_label_and_empty_one_none():
    videos = [make_video(label, seed)[0] for seed, label in enumerate(["a", "b", "-"] * 6)]
    videos = [video._replace(labels=()) if video.labels == ("-",) else video for video in videos]
    model = train_model(videos, ["a", "b", "unseen"], multilabel=True)
    both = make_recording([Event("a", 5, 9), Event("b", 25, 29)], 40, 100)
    for video, expected in ((both, {"a", "b"}), (make_recording([], 40, 101), set())):
        scores = detect_events(model, video, gated=False).video_scores
        assert {label for label, score in scores.items() if score >= 0.5} == expected


def test_two_videos_of_one_point_give_finite_model():
    videos = [make_recording([Event(label, 0, 0.5)], 0.5, 0)._replace(events=[], labels=(label,)) for label in "ab"]
    assert np.isfinite(list(detect_events(train_model(videos, ["a", "b"]), videos[0]).video_scores.values())).all()


def make_bags(class_count, event_class_count, video_count, scene_strength=0):
    """Return bags of two streams, and each event's mask. Events raise a component of both, scenes one of the first."""
    torch.manual_seed(0)
    classes = torch.arange(video_count) % class_count
    components = torch.zeros(video_count, 32, 2, COMPONENT_COUNT)
    components[..., :12] = torch.randn(video_count, 32, 2, 12)
    is_event = (torch.arange(32) - torch.randint(26, (video_count, 1))) // 6 == 0
    for index, class_index in enumerate(classes.tolist()):
        components[index, :, 0, 6 + class_index] += scene_strength
        if class_index < event_class_count:
            components[index, is_event[index], :, class_index] += 5
    text_scores = torch.zeros(video_count, 32, class_count)
    folds = torch.arange(video_count) // class_count % 2
    return Bags(list(components), list(text_scores), torch.eye(class_count)[classes], folds), is_event


@pytest.mark.parametrize(("event_class_count", "expected"), [(1, "y"), (2, None)])
def test_negative_class_is_found_without_its_name(event_class_count, expected):
    bags, _ = make_bags(2, event_class_count, 40)
    trial, negative_class = event_inference.choose_scorer(bags, ["x", "y"], CPU)
    assert negative_class == expected
    assert isinstance(trial.scorer, LinearScorer)


def test_transition_is_located_where_both_states_occur_in_all_videos():
    """An event goes from state -1 to state 1, and the videos without one go the other way."""
    torch.manual_seed(0)
    has_event = torch.arange(24) % 2
    transition_points = torch.randint(8, 24, (24,))
    components = torch.zeros(24, 32, 1, COMPONENT_COUNT)
    components[..., :12] = torch.randn(24, 32, 1, 12)
    components[:, :, 0, 0] += 3 * (torch.arange(32) - transition_points[:, None]).sign() * (2 * has_event[:, None] - 1)
    bags = Bags(list(components), list(torch.zeros(24, 32, 1)), has_event[:, None].float(), torch.arange(24) // 12)
    trial, _ = event_inference.choose_scorer(bags, ["fall"], CPU)
    peaks = torch.stack([scores.logits.argmax() for scores in trial.bags.iter_scores(trial.scorer)])
    assert trial.accuracy == 1
    assert (peaks - transition_points)[has_event == 1].abs().max() <= 2


def test_attention_scorer_locates_events_whose_scene_tells_the_class(monkeypatch):
    monkeypatch.setattr(attention_scorer, "UPDATE_COUNTS", (120, 120))
    bags, is_event = make_bags(3, 3, 90, scene_strength=2)
    trial, _ = event_inference.choose_scorer(bags, ["x", "y", "z"], CPU)
    assert isinstance(trial.scorer, AttentionScorer)
    activations = torch.stack([scores.activations.amax(1) for scores in bags.iter_scores(trial.scorer)])
    assert activations[is_event].mean() > 2 * activations[~is_event].mean()


@pytest.mark.parametrize("scorer_type", [LinearScorer, AttentionScorer])
def test_video_logits_of_all_members_are_mean_of_each(scorer_type):
    torch.manual_seed(0)
    scorer = scorer_type(3, 2, 4).eval().requires_grad_(False)
    inputs = torch.randn(9, 2, COMPONENT_COUNT), torch.randn(9, 4)
    member_logits = torch.stack([scorer.pool_logits(score_points(scorer, *inputs, fold).logits) for fold in range(3)])
    torch.testing.assert_close(scorer.pool_logits(score_points(scorer, *inputs, None).logits), member_logits.mean(0))
