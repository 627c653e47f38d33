"""Each class's threshold for a multi-label model."""

import numpy as np
import pytest
import torch

from vigat.training.class_thresholds import fit_class_thresholds


def make_predictions(positive_counts, boundaries, video_count=2000):
    """Return N×G logits and targets. Each class's positives and negatives lie about 1 from its boundary logit."""
    targets = torch.arange(video_count)[:, None] < torch.tensor(positive_counts)
    noise = torch.from_numpy(np.random.default_rng(0).normal(0, 0.3, targets.shape)).float()
    return torch.tensor(boundaries) + torch.where(targets, 1, -1) + noise, targets.float()


def fit_threshold_logits(*arguments):
    return torch.tensor(fit_class_thresholds(*make_predictions(*arguments))).logit().tolist()


def test_frequent_classes_get_their_own_thresholds():
    assert fit_threshold_logits([1000, 1000, 1000], [-1.5, 0, 1.5]) == pytest.approx([-1.5, 0, 1.5], abs=0.35)


def test_rare_and_absent_classes_get_about_the_common_threshold():
    *_, rare_threshold, absent_threshold = fit_threshold_logits([1000, 1000, 1000, 3, 0], [-1.0, -1, -1, 2, 2])
    assert absent_threshold == pytest.approx(-1, abs=0.3)
    assert absent_threshold < rare_threshold < absent_threshold + 0.2


@pytest.mark.parametrize("target", [0, 1])
def test_thresholds_are_one_half_without_both_kinds_of_example(target):
    assert fit_class_thresholds(torch.full((5, 2), 3.0), torch.full((5, 2), float(target))) == [0.5, 0.5]
