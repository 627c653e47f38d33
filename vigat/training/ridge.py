"""Ridge classifiers, with the penalty chosen by cross-validation. Shapes: N videos, G classes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vigat.training.threads import map_concurrently

RIDGE_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0)  # in units of the videos' mean squared distance from their mean
GRAM_CHUNK_ROWS = 4096
DUAL_ROW_FACTOR = 1.4  # with fewer rows than this multiple of the inputs' width, the dual form is faster

type Split = tuple[Tensor, Tensor]  # the row indices to fit on, and those held out


class Affine(NamedTuple):
    weights: Tensor  # inputs×G
    bias: Tensor  # G

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weights + self.bias


type Ridges = list[Affine]  # one for each penalty


def compute_sample_weights(targets: Tensor, balance: bool) -> Tensor:
    """Return N weights with a mean of 1, from N×G `targets`.

    With `balance`, a video's weight is inversely proportional to the size of its rarest class. The videos with no
    class count as one more class.
    """
    if not balance:
        return torch.ones(len(targets))
    membership = torch.cat([targets.bool(), ~targets.bool().any(1, keepdim=True)], 1)
    weights = (membership / membership.sum(0).clamp_min(1)).amax(1)
    return weights / weights.mean()


def _iter_solutions(gram: Tensor, right_side: Tensor, row_count: int, penalties: Sequence[float]) -> Iterator[Tensor]:
    """Yield the solution of `gram`'s system for each penalty. `gram` is that of `row_count` centred inputs."""
    unit_penalty = (gram.trace() / row_count).clamp_min(1e-9)
    for penalty in penalties:
        regularized_gram = gram.clone()
        regularized_gram.diagonal().add_(penalty * unit_penalty)
        yield torch.cholesky_solve(right_side, torch.linalg.cholesky_ex(regularized_gram).L)


def _solve_primal(inputs: Tensor, targets: Tensor, balance: bool, rows: Tensor, penalties: Sequence[float]) -> Ridges:
    """Return a ridge regression on `rows` for each penalty. Many rows are read in chunks, to avoid a copy."""
    sample_weight = torch.zeros(len(inputs))
    sample_weight[rows] = compute_sample_weights(targets[rows], balance)
    input_mean = sample_weight @ inputs / len(rows)
    target_mean = sample_weight @ targets / len(rows)
    width = inputs.shape[1]
    gram = torch.zeros(width, width, dtype=torch.float64)
    right_side = torch.zeros(width, targets.shape[1], dtype=torch.float64)
    for chunk in rows.split(GRAM_CHUNK_ROWS):
        scales = sample_weight[chunk, None].sqrt()
        chunk_inputs = (inputs[chunk] - input_mean) * scales
        gram += chunk_inputs.T @ chunk_inputs
        right_side += chunk_inputs.T @ ((targets[chunk] - target_mean) * scales)
    solutions = (solution.float() for solution in _iter_solutions(gram, right_side, len(rows), penalties))
    return [Affine(weights, target_mean - input_mean @ weights) for weights in solutions]


def _make_dual_solver(inputs: Tensor, targets: Tensor, balance: bool) -> Callable[[Tensor, Sequence[float]], Ridges]:
    """Return the equivalent of `_solve_primal` for few rows. All its calls share one N×N matrix of dot products."""
    offset = inputs.mean(0)  # subtracted first, so that centring the products loses no precision
    inputs = inputs - offset
    products = inputs @ inputs.T

    def solve_dual(rows: Tensor, penalties: Sequence[float]) -> Ridges:
        sample_weight = compute_sample_weights(targets[rows], balance)
        fractions = sample_weight / len(rows)
        scales = sample_weight[:, None].sqrt()
        gram = products[rows][:, rows]
        gram -= fractions @ gram
        gram -= gram @ fractions[:, None]
        target_mean = fractions @ targets[rows]
        solutions = _iter_solutions(
            scales * gram * scales.T, scales * (targets[rows] - target_mean), len(rows), penalties
        )
        fit_inputs = inputs[rows]
        input_mean = fractions @ fit_inputs
        fit_inputs -= input_mean
        all_weights = fit_inputs.T @ (scales * torch.cat(list(solutions), 1))
        return [
            Affine(weights, target_mean - (offset + input_mean) @ weights)
            for weights in all_weights.split(targets.shape[1], 1)
        ]

    return solve_dual


def mark_testable_rows(targets: Tensor, split: Split) -> Tensor:
    """Return a mask over the split's held-out rows, false where a row has a class that no fitted row has."""
    fit_rows, held_out_rows = split
    return (targets[held_out_rows] * ~targets[fit_rows].bool().any(0)).sum(1) == 0


def fit_ridges(inputs: Tensor, targets: Tensor, splits: Sequence[Split], balance: bool = False) -> list[Affine]:
    """Return a ridge classifier for each split, then one on all rows, at the penalty of least held-out error."""
    is_dual = len(inputs) < DUAL_ROW_FACTOR * inputs.shape[1]
    solve = _make_dual_solver(inputs, targets, balance) if is_dual else partial(_solve_primal, inputs, targets, balance)
    map_splits = map_concurrently if len(inputs) <= GRAM_CHUNK_ROWS else map  # larger products use all threads
    ridges_by_split = list(map_splits(lambda split: solve(split[0], RIDGE_PENALTIES), splits))
    sample_weight = compute_sample_weights(targets, balance)
    errors = []
    for ridges, split in zip(ridges_by_split, splits, strict=True):
        _, rows = split
        held_out_inputs = inputs[rows]
        row_weights = sample_weight[rows] * mark_testable_rows(targets, split)
        errors.append(
            [float(row_weights @ (ridge(held_out_inputs) - targets[rows]).square().sum(1)) for ridge in ridges]
        )
    best_index = int(np.sum(errors, 0).argmin())
    [final_ridge] = solve(torch.arange(len(inputs)), [RIDGE_PENALTIES[best_index]])
    return [*(ridges[best_index] for ridges in ridges_by_split), final_ridge]
