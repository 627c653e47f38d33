"""The rows of the mover's streams, and their use in training, the graph head and explanations."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

from pipeline import config
from tests.support.encoders import make_float32_runtime
from tests.support.mover_scenes import Scene
from tests.support.random_models import make_random_model
from tests.support.synthetic_features import (
    WIDTH,
    compute_accuracy,
    make_class_centres,
    make_class_examples,
    make_recipe,
)
from tests.support.video_files import write_video
from vigat.encoders.pretrained import Pretrained
from vigat.explain.mover_box import build_mover_entry, insert_mover
from vigat.features.extractor import FeatureExtractor
from vigat.models.info import ModelInfo
from vigat.recognizer import Recognizer
from vigat.streams.mover import MOVER_BURST, MOVER_STREAM_NAMES
from vigat.streams.positions import select_spaced_positions
from vigat.training.examples import StreamRows
from vigat.training.fitting import train_classifier
from vigat.video import Clip, DecoderPool, decoding_pass
from vigat.video.requests import FrameRequest, SamplingOptions
from vigat.video.sampling import Sampler, run_in_process
from vigat.video.source import VideoSource

SUBJECT_CENTRE = (200, 60)
MOVER_BOX = np.array([0.4, 0.4, 0.5, 0.6])


def write_scene(path, scene, frame_count=8):
    return write_video(path, images=[scene.render_frame(index) for index in range(frame_count)], rate=8)


@pytest.fixture(scope="module")
def moving_path(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("mover") / "moving.mp4", Scene(SUBJECT_CENTRE, velocity=(3, 0)))


@pytest.mark.slow
def test_rows_are_present_only_where_something_moves(tiny_settings, moving_path, tmp_path):
    paths = [moving_path, write_scene(tmp_path / "still.mp4", Scene()), write_scene(tmp_path / "one.mp4", Scene(), 1)]
    moving, *motionless = (VideoSource(Clip(str(path))) for path in paths)
    recipe = config.load(config.merge_settings(tiny_settings, {"frames": {"max_side": 32}})).method
    with closing(DecoderPool(1, timeout=60)) as decoders:
        extractor = FeatureExtractor(Pretrained(recipe, make_float32_runtime()), decoders)
        features = extractor.extract(dict.fromkeys(MOVER_STREAM_NAMES, dict.fromkeys([moving, *motionless], (2, 8))))
    for rows in features.values():
        assert rows[moving]["presence"].all()
        assert rows[moving]["features"].any(1).all()
        centres = rows[moving]["boxes"].reshape(2, 2, 2).mean(1) * (320, 240)
        assert centres == pytest.approx(np.array([(203, 60), (212, 60)]), abs=6)
        for source in motionless:
            assert not rows[source]["presence"].any()
            assert not rows[source]["features"].any()


def test_decoding_in_chunks_gives_same_results(moving_path, monkeypatch):
    requests = [FrameRequest((3,), MOVER_BURST), FrameRequest((2, 0)), FrameRequest((0,), MOVER_BURST)]

    def read_values():
        first, images, last = Sampler(run_in_process).read_requests(moving_path, 4, requests, SamplingOptions())
        return first.descriptors.tobytes(), images.images.tobytes(), last.descriptors.tobytes()

    expected = read_values()
    monkeypatch.setattr(decoding_pass, "MAX_CHUNK_PIXELS", 1)
    assert read_values() == expected


def test_mover_is_graph_node_only_where_present():
    classifier = make_random_model({}, paths=("graph",)).classifier
    batch = {
        "global": {"features": torch.randn(1, 2, 8)},
        "objects": {"features": torch.randn(1, 1, 3, 8), "scores": torch.ones(1, 1, 3)},
    }
    features = torch.randn(1, 2, 8)

    def classify_mover(*presence):
        return classifier(batch | {"mover": {"features": features, "presence": torch.tensor([presence])}}, 0)

    torch.testing.assert_close(classify_mover(0.0, 0.0), classifier(batch, 0))
    assert not torch.allclose(classify_mover(0.0, 0.9), classifier(batch, 0), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("is_informative", [True, False])
def test_training_keeps_mover_only_if_it_helps(is_informative):
    recipe = make_recipe(schedule=[{"global": 2}, {"global": 2, "mover": 2}], head={"folds": 2})
    frame_examples = make_class_examples(recipe, [12] * 3, video_noise=5 if is_informative else 0.1, frame_noise=0.1)

    def read_example(index):
        rng = np.random.default_rng(index)
        presence = np.float32([index % 9 > 0, index % 3 > 0])  # a ninth of the videos have no mover
        signal = is_informative * frame_examples.targets[index] @ make_class_centres(3)
        features = presence[:, None] * (signal + rng.normal(0.5, 0.1, (2, WIDTH)))
        rows = StreamRows(select_spaced_positions(16, 2), {"features": features, "presence": presence})
        return {"global": frame_examples.read_example(index)["global"], "mover": rows}

    examples = replace(frame_examples, read_example=read_example)
    info = ModelInfo(recipe=recipe, classes=list("abc"), multilabel=False, width=WIDTH, paths=("graph",))
    model, _ = train_classifier(info, examples, {})
    assert model.info.pruned_streams == ([] if is_informative else ["mover"])
    assert compute_accuracy(model, examples) > 85
    # Videos with no mover do not shrink the mean of the unit vectors, which stands in for theirs.
    assert model.classifier.linear.means_by_block["mover"][-1].norm() > 0.9


def make_candidate(name, score, box=(0.7, 0.7, 0.9, 0.9)):
    return {"name": name, "score": score}, np.array(box)


@pytest.mark.parametrize(
    ("mover_score", "first_name", "are_attributed", "expected_index"),
    [
        (2, "person", True, 1),
        (4, "person", True, 0),
        (2, "person", False, 0),
        (-1, "person", False, 1),
        (None, None, False, 0),
    ],
)
def test_mover_ranks_by_attribution(mover_score, first_name, are_attributed, expected_index):
    mover = build_mover_entry(MOVER_BOX.tolist(), mover_score), MOVER_BOX
    ranked = insert_mover([make_candidate(first_name, 3), make_candidate(None, 1)], mover, are_attributed)
    assert len(ranked) == 3
    assert ranked[expected_index] is mover


def test_named_box_that_holds_mover_replaces_it():
    candidates = [make_candidate("person", 3), make_candidate("dog", 2, (0.35, 0.3, 0.55, 0.8))]
    ranked = insert_mover(candidates, (build_mover_entry(MOVER_BOX.tolist(), 1.5), MOVER_BOX), are_attributed=True)
    assert [entry for entry, _ in ranked] == [{"name": "dog", "score": 3.5, "moves": True}, candidates[0][0]]


def test_person_inside_larger_mover_replaces_it():
    mover_box = np.array([0.2, 0.2, 0.8, 0.9])
    mover = build_mover_entry(mover_box.tolist(), 1.5), mover_box
    [(entry, box)] = insert_mover([make_candidate("person", None, (0.4, 0.2, 0.6, 0.8))], mover, are_attributed=False)
    assert entry == {"name": "person", "score": 1.5, "moves": True}
    assert box.tolist() == [0.4, 0.2, 0.6, 0.8]


@pytest.mark.slow
def test_explanation_draws_mover_that_decided(tiny_settings, moving_path):
    overrides = {"events": None, "schedule": [{"global": 1, "mover_motion": 2}]}
    model = make_random_model(config.merge_settings(tiny_settings, overrides), width=64)
    model = model.copy_with_info(blocks={"frames": 64, "mover motion": 1181}, has_block_means=True)
    model.classifier.linear.weights_by_block["mover motion"][..., 0] = 1
    with Recognizer(model, Pretrained(model.info.recipe, make_float32_runtime())) as recognizer:
        explanation = recognizer.predict(moving_path)["explanation"]
    [entry] = explanation["frames"][0]["objects"]
    assert entry["named_by"] == "motion"
    assert 0 < entry["score"] < explanation["reliance"]["motion"]
    left, top, right, bottom = np.multiply(entry["box"], (320, 240, 320, 240))
    assert np.array([(left + right) / 2, (top + bottom) / 2]) == pytest.approx(SUBJECT_CENTRE, abs=20)
