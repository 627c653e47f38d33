"""The gated loop, with a classifier trained on synthetic features."""

from collections import defaultdict
from copy import deepcopy

import numpy as np
import pytest
import torch

from tests.support.synthetic_features import (
    WIDTH,
    ArraySource,
    make_examples,
    make_one_hot_targets,
    make_recipe,
    train_model,
)
from vigat.method.policy import plan_examined_positions
from vigat.models.loop import run_loop

pytestmark = pytest.mark.slow

VIDEO_COUNT = 12
FRAME_COUNT = 16
FAILING_VIDEO = 1
OBJECTLESS_VIDEO = 2


class SpySource(ArraySource):
    """Logs the requested positions. It returns no objects for FAILING_VIDEO, and zero scores for OBJECTLESS_VIDEO."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        frames = rng.normal(0.2, 0.6, (VIDEO_COUNT, FRAME_COUNT, WIDTH))
        objects = rng.normal(0, 1, (VIDEO_COUNT, FRAME_COUNT, 3, WIDTH))
        super().__init__(frames, objects)
        self.requested_positions = defaultdict(list)  # by stream and video

    def extract(self, requests, upcoming=None):
        features = super().extract(requests)
        for stream, positions_by_video in requests.items():
            for video, positions in positions_by_video.items():
                self.requested_positions[stream, video].extend(positions)
        if "objects" in features:
            features["objects"] = {
                video: arrays | {"scores": arrays["scores"] * (video != OBJECTLESS_VIDEO)}
                for video, arrays in features["objects"].items()
                if video != FAILING_VIDEO
            }
        return features


@pytest.fixture(scope="module")
def model():
    return train_model(make_examples(make_recipe(), make_one_hot_targets([20] * 3)))[0]


def test_loop_requests_only_positions_it_uses(model):
    source = SpySource(0)
    outcomes = run_loop(model, source, range(VIDEO_COUNT))
    assert set(outcomes) == set(range(VIDEO_COUNT)) - {FAILING_VIDEO}
    assert len({outcome.exit_step for outcome in outcomes.values()}) > 1
    schedule = model.info.recipe.schedule
    for video, outcome in outcomes.items():
        planned_positions = plan_examined_positions(source.frames[video], schedule, FRAME_COUNT)
        assert sorted(source.requested_positions["global", video]) == outcome.seen
        assert source.requested_positions["objects", video] == outcome.examined
        assert outcome.examined == planned_positions[: len(outcome.examined)]
        assert outcome.final_step == schedule[outcome.exit_step]
        assert np.isfinite(outcome.logits).all()


def test_batched_loop_matches_single_video_loop(model):
    source = SpySource(1)
    for video, batched in run_loop(model, source, range(VIDEO_COUNT)).items():
        single = run_loop(model, source, [video])[video]
        assert single.examined == batched.examined
        np.testing.assert_allclose(single.logits, batched.logits, atol=1e-4)


def test_only_objects_with_positive_scores_affect_logits(model):
    source = SpySource(2)
    original = run_loop(model, source, [0, OBJECTLESS_VIDEO])
    source.objects = -source.objects
    negated = run_loop(model, source, [0, OBJECTLESS_VIDEO])
    assert np.abs(original[0].logits[0] - negated[0].logits[0]).max() > 0.01
    np.testing.assert_array_equal(original[OBJECTLESS_VIDEO].logits, negated[OBJECTLESS_VIDEO].logits)


@torch.no_grad()
def test_rounding_noise_in_static_video_keeps_logits(model):
    torch.manual_seed(0)
    classifier = deepcopy(model.classifier)
    classifier.linear.weights.normal_()
    static_features = torch.eye(WIDTH)[:1].expand(1, 4, -1)
    noisy_features = static_features + 1e-6 * torch.randn(static_features.shape)
    expected = classifier({"global": {"features": static_features}}, 1)
    torch.testing.assert_close(classifier({"global": {"features": noisy_features}}, 1), expected, atol=1e-2, rtol=0)
