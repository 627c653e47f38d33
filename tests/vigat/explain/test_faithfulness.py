"""Faithfulness measures on features with a planted class signal."""

import numpy as np
import pytest
import torch
from scipy.stats import ttest_rel

from pipeline import config
from tests.support.random_models import make_random_model
from tests.support.synthetic_features import ArraySource
from vigat.explain.evidence import Evidence, ExitState
from vigat.explain.faithfulness import run_trials, run_video_trials, summarize_trials
from vigat.models.info import ModelInfo
from vigat.models.model import Model


def test_attribution_finds_planted_frame_and_object():
    """One frame, and one object in each frame, show class a. Everything else is slightly closer to class b."""
    model = make_random_model({}, paths=("linear",))
    model.classifier.linear.weights[:] = torch.cat([scale * torch.eye(8, 3) for scale in (40, 2, 0)])
    rng = np.random.default_rng(0)
    background = np.array([0, 0.05, 0, 1, 0, 0, 0, 0])
    frames = background + rng.normal(0, 0.002, (12, 16, 8))
    objects = background + rng.normal(0, 0.002, (12, 16, 12, 8))
    frames[np.arange(12), rng.integers(16, size=12)] = objects[:, :, 7] = np.eye(8)[0]
    source = ArraySource(frames, objects)

    trials = run_trials(model, source, {video_index: ["a"] for video_index in range(12)})
    assert trials[3] == run_trials(model, source, {3: ["a"]})[3]  # independent of the batch

    table = {(row["measure"], row["top"]): row for row in summarize_trials(list(trials.values()))}
    expected_means = {"increase in confidence": 100, "average drop": 0, "fidelity minus": 0, "fidelity plus": 100}
    for measure, expected_mean in expected_means.items():
        assert table[measure, 1]["attribution"]["mean"] == expected_mean
        assert table[measure, 1]["attribution"]["beats_random"]
        assert table[measure, 1]["wid"]["gain"] < 0  # an outlier frame has the lowest WiD
    assert table["fidelity plus", 8]["random"]["mean"] == pytest.approx(50, abs=10)
    assert table["object deletion", 3]["attribution"]["beats_random"]
    assert not table["object deletion", 3]["wid"]["beats_random"]


def test_reliance_and_motion_deletion_find_planted_burst():
    info = ModelInfo(
        recipe=config.load({"schedule": [{"global": 2, "motion": 8}]}).method,
        classes=list("abc"),
        multilabel=False,
        width=4,
        paths=("linear",),
        blocks={"frames": 4, "motion": 4},
        has_block_means=True,
    )
    model = Model(info)
    model.classifier.linear.weights_by_block["motion"][0, 0, 0] = 24
    arrays = {"global": {"features": np.ones((2, 4))}, "motion": {"features": np.eye(4)[[1, 1, 1, 1, 1, 0, 1, 1]]}}
    evidence = Evidence(model, ExitState({"global": [2, 6], "motion": [*range(8)]}, step=0), arrays)
    assert evidence.compute_reliance(0) == pytest.approx({"look": 0, "motion": 3})
    assert evidence.all_positions[evidence.score_all_positions(0).argmax()] == 5  # a position with no global frame
    [trial] = [trial for trial in run_video_trials(evidence, {"a"}) if trial["measure"] == "motion deletion"]
    assert trial["attribution"] > 0.6 > 2 * trial["random"]


def test_gain_margin_matches_paired_t_interval():
    ranked_values, random_values = np.random.default_rng(0).random((2, 9))
    video_trials = [
        [{"measure": "average drop", "top": 1, "attribution": value, "wid": value, "random": random_value}]
        for value, random_value in zip(ranked_values, random_values, strict=True)
    ]
    statistics = summarize_trials(video_trials)[0]["attribution"]
    interval = statistics["gain"] - statistics["margin"], statistics["gain"] + statistics["margin"]
    expected = ttest_rel(100 * random_values, 100 * ranked_values).confidence_interval()
    assert interval == pytest.approx(tuple(expected))
    assert not summarize_trials(video_trials[:1])[0]["attribution"]["beats_random"]
