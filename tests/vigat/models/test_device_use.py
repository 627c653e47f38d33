"""How the model and its loop use a GPU, checked on the CPU: tensor placement, synchronisation and reproducibility."""

from collections import Counter

import numpy as np
import pytest
import torch

from pipeline import config
from tests.support import synthetic_features as synthetic
from tests.support.fake_cuda import CUDA, make_fake_mode, move_to_fake_cuda
from tests.support.synthetic_recordings import make_random_detector
from vigat.method.policy import compute_cosine_wids, select_positions
from vigat.models import loop
from vigat.models.info import ModelInfo
from vigat.models.model import Model
from vigat.temporal.detector import GridInputs
from vigat.temporal.info import LegacyDetectorInfo
from vigat.temporal.sequences import interpolate_rows

pytestmark = pytest.mark.slow

SYNCHRONISING_METHODS = ("item", "tolist", "cpu", "__float__", "__int__", "__bool__")


@pytest.mark.parametrize("gate_type", ["confidence", "paper"])
@torch.no_grad()
def test_model_outputs_stay_on_cuda(gate_type):
    detector_info = LegacyDetectorInfo(
        tracks=[[0, 1], [2]], widths={"global": 8, "motion": 6}, text_streams=[], ensemble_size=2, typical_seconds=2
    )
    info = ModelInfo(
        recipe=config.load({}).method,
        classes=list("abc"),
        multilabel=False,
        width=8,
        paths=("graph", "linear"),
        gates=gate_type,
        blocks={"frames": 8, "order": 8, "objects": 8, "motion": 6, "motion spread": 6},
        has_block_means=True,
        temporal_detector=detector_info,
    )
    model = Model(info)
    fake_mode = make_fake_mode()
    move_to_fake_cuda(model, fake_mode)
    with fake_mode:
        frames = torch.empty(2, 4, 8, device=CUDA)
        motion = torch.empty(2, 8, 6, device=CUDA)
        objects = torch.empty(2, 1, 3, 8, device=CUDA)
        batch = {
            "global": {"features": frames},
            "motion": {"features": motion},
            "objects": {"features": objects, "scores": objects[..., 0]},
        }
        logits, rho, _ = model.classifier.classify_encodings(model.classifier.encode_batch(batch), 4)
        projected = {
            "global": model.temporal_detector.projections["global"](frames[0]),
            "motion": model.temporal_detector.projections["motion"](motion[0, :4]),
        }
        no_positions = torch.empty(2, 0, dtype=torch.long, device=CUDA)
        outputs = [
            model.gates.compute_scores(logits[:, None], rho, rho[:, None]),
            model.open_set_score(logits, frames[:, 0]),
            select_positions(frames, compute_cosine_wids(frames), [0, 2, 4, 6], 2, no_positions),
            model.temporal_detector(projected),
            model.temporal_detector.compute_switch_costs(projected),
        ]
    assert {output.device for output in outputs} == {CUDA}


def test_segment_detector_outputs_stay_on_cuda():
    _, detector = make_random_detector({"global": 8, "motion": 8})
    fake_mode = make_fake_mode()
    move_to_fake_cuda(detector, fake_mode)
    arrays = {"features": np.ones((3, 8)), "signal": np.ones((3, 2))}
    with fake_mode:
        rows = {
            stream: {
                key: interpolate_rows(np.array([0, 4, 8]), values, 10) for key, values in projection(arrays).items()
            }
            for stream, projection in detector.projections.items()
        }
        evidence = detector(GridInputs(rows, torch.ones(10, 2, device=CUDA)))
        outputs = [*rows["motion"].values(), *evidence, detector.compute_point_log_probabilities(evidence)]
    assert {output.device for output in outputs} == {CUDA}


@pytest.fixture(scope="module")
def examples():
    return synthetic.make_examples(synthetic.make_recipe(), synthetic.make_one_hot_targets([6, 6]))


@pytest.fixture(scope="module")
def model(examples):
    return synthetic.train_model(examples)[0]


def test_training_uses_stored_positions_when_policy_differs(model, examples, monkeypatch):
    """Another device can round differently, and so select other positions than the cached ones."""
    monkeypatch.setattr(loop, "select_positions", lambda *args: (select_positions(*args) + 1) % 16)
    stored_positions = [examples.read_example(index)["objects"].positions for index in range(12)]
    assert [result.examined for result in examples.iter_outcomes(model)] == stored_positions


def test_synchronisation_count_is_independent_of_video_count(model, monkeypatch):
    generator = np.random.default_rng(0)
    frames = generator.normal(size=(40, 16, synthetic.WIDTH))
    objects = generator.normal(size=(40, 16, 3, synthetic.WIDTH))
    source = synthetic.ArraySource(frames, objects)
    call_counts = Counter()

    def count_calls(method):
        def call_method(tensor):
            call_counts[video_count] += 1
            return method(tensor)

        return call_method

    for name in SYNCHRONISING_METHODS:
        monkeypatch.setattr(torch.Tensor, name, count_calls(getattr(torch.Tensor, name)))
    for video_count in (2, 40):
        loop.run_loop(model, source, range(video_count), early_exit=False)
    assert call_counts[2] == call_counts[40] > 0
