"""Fitting the kernel classifiers in closed form, for all points and without each fold."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vigat.temporal.kernel import KernelClassifiers, build_contexts
from vigat.training.point_dataset import PointDataset
from vigat.training.threads import map_concurrently

MAX_KERNEL_POINTS = 12_000
RIDGE_PENALTY = 0.7
JITTER = 1e-4  # added to the diagonal, since equal centres make the system singular
CHUNK_ROWS = 2048


def fit_kernel_classifiers(dataset: PointDataset, components: Sequence[Tensor], centre_count: int) -> KernelClassifiers:
    """Return classifiers that are fitted to each stream's `components` (N×C)."""
    input_shape = (len(components), components[0].shape[1])
    classifiers = KernelClassifiers(input_shape, centre_count, dataset.layout.column_count)
    is_sampled, probabilities = dataset.sample_points(MAX_KERNEL_POINTS)
    contexts = torch.cat(
        [
            build_contexts([rows[points] for rows in components])[:, is_sampled[points]]
            for points in dataset.recording_slices
        ],
        1,
    )
    weights = dataset.sample_weight[is_sampled] / probabilities
    weights /= weights.mean()
    view_count, _, column_count = classifiers.coefficients.shape
    centre_indices = torch.multinomial(weights, centre_count, replacement=centre_count > len(weights))
    classifiers.centres.copy_(contexts[:, centre_indices])
    classifiers.bandwidths.copy_(2 * contexts.var(1, correction=0).sum(1).clamp_min(1e-6))

    targets = torch.zeros(len(weights), column_count).double().scatter(1, dataset.targets[is_sampled], 1)
    targets -= (weights[:, None] * targets).mean(0)
    grams = torch.zeros(dataset.fold_count, view_count, centre_count, centre_count).double()
    moments = torch.zeros(dataset.fold_count, view_count, centre_count, column_count).double()

    def accumulate_fold(fold: int) -> None:
        for indices in torch.where(dataset.folds[is_sampled] == fold)[0].split(CHUNK_ROWS):
            kernels = torch.stack(list(classifiers.iter_kernels(contexts[:, indices]))).double()
            weighted_kernels = (kernels * weights[indices, None]).mT
            grams[fold] += weighted_kernels @ kernels
            moments[fold] += weighted_kernels @ targets[indices]

    map_concurrently(accumulate_fold, range(dataset.fold_count))
    penalty = RIDGE_PENALTY * torch.stack(list(classifiers.iter_kernels(classifiers.centres))).double()
    total_gram = grams.sum(0) + penalty + JITTER * torch.eye(centre_count)
    total_moment = moments.sum(0)
    classifiers.coefficients.copy_(_solve_systems(total_gram, total_moment))
    classifiers.fold_coefficients = torch.stack(
        map_concurrently(
            lambda fold: _solve_systems(total_gram - grams[fold], total_moment - moments[fold]), range(len(grams))
        )
    )
    return classifiers


def _solve_systems(matrices: Tensor, right_sides: Tensor) -> Tensor:
    """Return the solution of each view's linear system."""
    return torch.stack(list(map(torch.linalg.solve, matrices, right_sides, strict=True))).float()
