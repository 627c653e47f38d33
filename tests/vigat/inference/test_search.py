"""Searching a long video with a model of trimmed clips, and the label of a timeline."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline import config
from vigat.features.store import MemoryStore
from vigat.inference.options import InferenceOptions
from vigat.inference.predictor import Predictor
from vigat.inference.search import select_segments
from vigat.inference.windows import choose_search_step, get_evidence_source, is_searched
from vigat.models.info import ModelInfo
from vigat.models.model import Model
from vigat.streams.costs import Costs
from vigat.video import Clip
from vigat.video.source import Failure, VideoSource
from vigat.video.timeline import find_nearest_grid_points

CLASSES = ["fall", "fight", "normal"]
SCENES = [*CLASSES, "unrelated"]  # a frame's feature is its scene, one-hot
RECIPE = config.load({"events": None, "schedule": [[2, 0], [8, 0]]}).method
FRAME_GMACS = 4


def make_model(classes=CLASSES, **changes):
    """Return a model of 5 s clips. A scene has a logit of 8 and an open-set score of 10 for its class, else 0."""
    info = ModelInfo(
        recipe=RECIPE,
        classes=classes,
        multilabel=False,
        width=len(SCENES),
        paths=("graph", "linear"),
        blocks={"frames": len(SCENES)},
        gates="confidence",
        costs=Costs(FRAME_GMACS, 0, 0),
        typical_seconds=5,
        longest_seconds=8,
        trained_spans=[],
    )
    model = Model(info.model_copy(update=changes)).requires_grad_(False)
    prototypes = torch.eye(len(SCENES))[: len(classes)]
    model.classifier.linear.weights[:] = 8 * prototypes.T
    model.classifier.linear.bias[:] = -4
    model.open_set_score.logit_weight.zero_()
    model.open_set_score.prototypes[:] = 10 * prototypes
    model.open_set_score.quantiles[:] = torch.linspace(5, 9, len(model.open_set_score.quantiles))
    return model


class SceneExtractor:
    """Stands in for a FeatureExtractor on one file, which shows `background` except during `events`."""

    def __init__(self, duration, events=(), background="unrelated", readable_seconds=np.inf):
        self.duration = duration
        self.scene_indices = np.full(duration, SCENES.index(background))  # by second
        for scene, start, end in events:
            self.scene_indices[start:end] = SCENES.index(scene)
        self.readable_seconds = readable_seconds
        self.read_seconds = set()
        self.store = MemoryStore()
        self.failure_reasons = {}
        self.pretrained = SimpleNamespace(recipe=RECIPE, runtime=SimpleNamespace(batch_size=16))

    def measure_durations(self, sources):
        return {source: (source.clip.end or self.duration) - (source.clip.start or 0) for source in sources}

    def extract(self, requests, upcoming=None):
        rows = {}
        for source, positions in requests["global"].items():
            start = source.clip.start or 0
            end = source.clip.end or self.duration
            if source.clip.step:
                seconds = int(start) + np.array(positions)
            else:
                seconds = find_nearest_grid_points(start, end, RECIPE.frames.count, self.duration, 1)[positions]
            self.read_seconds.update(seconds.tolist())
            if seconds.max() < self.readable_seconds:
                rows[source] = {"features": np.eye(len(SCENES), dtype=np.float32)[self.scene_indices[seconds]]}
            else:
                self.failure_reasons[source] = "damaged"
        return {"global": rows}

    def prefetch(self, requests):
        pass

    def release_sources(self, sources, keep_rows=False):
        pass


def predict_video(model, extractor, clip=None, **options):
    source = VideoSource(clip or Clip("video"))
    return Predictor(model, InferenceOptions(**options)).predict_videos([source], extractor)[source]


@pytest.mark.parametrize("background", ["unrelated", "normal"])
@pytest.mark.parametrize(("duration", "start"), [(11, 0), (59, 55), (61, 30), (130, 62), (3600, 2000)])
def test_search_finds_short_event_and_reports_true_cost(background, duration, start):
    extractor = SceneExtractor(duration, [("fight", start, start + 4)], background)
    row = predict_video(make_model(), extractor)
    assert row["label"] == next(iter(row["scores"])) == "fight"
    assert start <= np.mean(row["span"]) <= start + 4
    assert row["span"] == list(row["window"].values())
    assert row["candidates"][0]["label"] == "fight"
    assert row["interval"] == [0, duration]
    assert "timeline" not in row
    assert row["gmacs"] == FRAME_GMACS * row["frames_seen"] == FRAME_GMACS * len(extractor.read_seconds)
    assert row["frames_seen"] < duration * 0.6 + 10


def test_confident_segment_ends_search_unless_ungated():
    extractor = SceneExtractor(64, [("fall", 20, 40)])
    assert predict_video(make_model(), extractor)["frames_seen"] <= 8 + 2
    assert predict_video(make_model(), extractor, gated=False)["frames_seen"] >= 32


def test_short_video_is_classified_whole():
    row = predict_video(make_model(), SceneExtractor(10, background="fall"))
    assert (row["label"], row["frames_seen"]) == ("fall", 2)
    assert not {"span", "window", "candidates"} & row.keys()


@pytest.mark.parametrize("window", [0, None])
def test_negative_class_is_the_label_only_without_an_event(window):
    row = predict_video(make_model(), SceneExtractor(60, background="normal"), window=window)
    assert (row["label"], row["span"]) == ("normal", None)
    assert "normal" not in {candidate["label"] for candidate in row["candidates"]}
    row = predict_video(make_model(), SceneExtractor(60, [("fall", 20, 25)], "normal"), window=window)
    assert row["label"] == "fall"


@pytest.mark.parametrize(
    ("classes", "default_percent", "options", "label", "has_span"),
    [
        (CLASSES, 2, {}, "normal", False),
        (CLASSES, 2, {"force_choice": True}, "normal", False),
        (CLASSES, None, {"false_reject_percent": 2}, None, False),
        (CLASSES[:2], 2, {}, None, False),
        (CLASSES[:2], 2, {"force_choice": True}, "fall", True),
    ],
)
def test_video_that_matches_no_class(classes, default_percent, options, label, has_span):
    model = make_model(classes, default_false_reject_percent=default_percent)
    row = predict_video(model, SceneExtractor(40), **options)
    assert (row["label"], row["unknown"], bool(row["span"])) == (label, label is None, has_span)
    assert label in (None, next(iter(row["scores"])))
    assert sum(row["scores"].values()) == pytest.approx(1)


@pytest.mark.parametrize("window", [0, None])
def test_multilabel_video_gets_every_event_and_no_negative_class(window):
    extractor = SceneExtractor(70, [("fall", 5, 15), ("fight", 50, 60)], "normal")
    row = predict_video(make_model(multilabel=True), extractor, window=window)
    assert sorted(row["labels"]) == ["fall", "fight"]
    assert SCENES[extractor.scene_indices[int(np.mean(row["span"]))]] == row["labels"][0]


def test_timeline_has_span_and_merged_candidates():
    row = predict_video(make_model(), SceneExtractor(60, [("fall", 20, 30)], "normal"), window=None)
    assert [segment["label"] for segment in row["timeline"]] == ["normal", "fall", "normal"]
    assert (row["span"], row["frames_seen"]) == ([20, 25], 24)
    assert list(row["candidates"][0].values())[:3] == ["fall", 20, 30]


def test_search_of_span_stays_inside_it():
    extractor = SceneExtractor(200, [("fall", 10, 60), ("fight", 98, 104)])
    clip = Clip("video", 70.5, 102.5)
    row = predict_video(make_model(), extractor, clip)
    assert row["label"] == "fight"
    assert all(70.5 <= candidate["start"] < candidate["end"] <= 102.5 for candidate in row["candidates"])
    assert extractor.read_seconds <= set(range(70, 103))
    assert get_evidence_source(VideoSource(clip), row, make_model().info).clip == Clip("video", *row["span"], snap=1)


def test_unreadable_page_fails_the_video():
    assert predict_video(make_model(), SceneExtractor(200, readable_seconds=100)) == Failure("damaged")


@pytest.mark.parametrize("overrides", [{"recipe": "paper"}, {"frames": {"count": 64}}])
def test_paper_and_long_video_models_are_not_searched(overrides):
    info = make_model().info
    assert is_searched(1000, info)
    assert not is_searched(1000, info.model_copy(update={"recipe": config.load(overrides).method}))


@given(typical_seconds=st.floats(0.01, 1000))
def test_search_step_gives_typical_video_4_to_16_points(typical_seconds):
    step = choose_search_step(SimpleNamespace(typical_seconds=typical_seconds))
    assert 4 <= typical_seconds / step <= 16


@given(values=st.lists(st.floats(-9, 9), min_size=1, max_size=40), size=st.integers(1, 16), count=st.integers(1, 5))
def test_segments_are_distinct_and_cover_best_point(values, size, count):
    points = range(7, 7 + len(values))
    relevances = dict(zip(points, values, strict=True))
    segments = select_segments(relevances, [], points, size, count)
    assert max(relevances, key=relevances.get) in segments[0]
    assert len(segments) <= count
    segments += select_segments(relevances, segments, points, size, count)
    assert max(Counter(segments).values()) == 1
    assert all(set(segment) <= set(points) and len(segment) == min(size, len(points)) for segment in segments)
