"""The ridge classifiers, beside scikit-learn's."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from vigat.training import ridge
from vigat.training.ridge import compute_sample_weights, fit_ridges


@pytest.mark.parametrize("balance", [False, True])
@pytest.mark.parametrize(("row_count", "width"), [(30, 200), (60, 50), (300, 20)])
def test_each_map_equals_weighted_ridge_regression(monkeypatch, row_count, width, balance):
    """The inputs are far from the origin, as a fixed camera's features are."""
    monkeypatch.setattr(ridge, "RIDGE_PENALTIES", (0.1,))
    monkeypatch.setattr(ridge, "GRAM_CHUNK_ROWS", 128)
    generator = torch.Generator().manual_seed(row_count)
    inputs = torch.randn(row_count, width, generator=generator) + 50
    targets = torch.eye(3)[torch.arange(row_count) % 7 % 3]
    all_rows = torch.arange(row_count)
    splits = [(all_rows[all_rows % 2 != fold], all_rows[all_rows % 2 == fold]) for fold in range(2)]
    maps = fit_ridges(inputs, targets, splits, balance)
    for affine, rows in zip(maps, [splits[0][0], splits[1][0], all_rows], strict=True):
        sample_weight = compute_sample_weights(targets[rows], balance).numpy()
        fit_inputs = inputs[rows].double().numpy()
        penalty = 0.1 * np.cov(fit_inputs.T, aweights=sample_weight, ddof=0).trace()
        expected = Ridge(penalty).fit(fit_inputs, targets[rows].numpy(), sample_weight).predict(inputs.numpy())
        np.testing.assert_allclose(affine(inputs), expected, atol=2e-3)
