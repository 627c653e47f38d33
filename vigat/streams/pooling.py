"""Pooling …×n×W rows over time, to …×W. `presence` (…×n) weights the rows, and 0 excludes a row."""

from math import cos, pi
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

EPSILON = 1e-12


def mean(rows: Tensor, presence: Tensor | None = None) -> Tensor:
    """Return the weighted mean, or zeros where no row is present."""
    if presence is None:
        return rows.mean(-2)
    weights = presence / presence.sum(-1, keepdim=True).clamp_min(EPSILON)
    return (weights[..., None, :].to(rows.dtype) @ rows).squeeze(-2)


def spread(rows: Tensor, presence: Tensor | None = None) -> Tensor:
    """Return each feature's weighted standard deviation."""
    return mean((rows - mean(rows, presence)[..., None, :]).square(), presence).sqrt()


def order(rows: Tensor, presence: Tensor | None = None, terms: int = 1) -> Tensor:
    """Return …×(terms·W) DCT coefficients over time, which contrast early with late, then ends with middle."""
    count = rows.shape[-2]
    deviations = rows - mean(rows, presence)[..., None, :]
    basis = rows.new_tensor(
        [[cos(pi * term * (index + 0.5) / count) for index in range(count)] for term in range(1, terms + 1)]
    )
    by_term = mean(deviations[..., None, :, :] * basis[..., None], None if presence is None else presence[..., None, :])
    return by_term.flatten(-2)
