"""Stratified group folds: a group stays in one fold, and each class is spread evenly over the folds.

scikit-learn's `StratifiedGroupKFold` does not replace this. It rejects multilabel targets and sets with fewer videos
than folds, and it assigns other folds, which would change existing splits.
"""

from collections.abc import Sequence

import numpy as np

MAX_CLUSTERED_VIDEOS = 10_000  # per class, because the pairwise distances need quadratic memory


def _find_rarest_classes(targets: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
    """Return, for each row of `targets` (N×G), the index of its class with the lowest count, or 0 if it has none."""
    return np.where(targets, class_counts, np.inf).argmin(1)


def assign_folds(targets: np.ndarray, groups: Sequence[str], fold_count: int, seed: int) -> np.ndarray:
    """Return a fold index for each row of `targets` (N×G booleans).

    Fewer than `fold_count` folds are used only if there are fewer groups.
    """
    _, first_rows, group_indices, group_sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    # A group is stratified by the rarest class of its first video.
    group_classes = _find_rarest_classes(targets[first_rows], targets.sum(0))
    tie_breakers = np.random.default_rng(seed).permutation(len(first_rows))
    class_fold_sizes = np.zeros((targets.shape[1], fold_count), int)
    fold_sizes = np.zeros(fold_count, int)
    group_folds = np.empty(len(first_rows), int)
    # Within each class, the largest group goes first, to the fold with the fewest videos of that class.
    for group in np.lexsort((tie_breakers, -group_sizes, group_classes)):
        class_sizes: np.ndarray = class_fold_sizes[group_classes[group]]
        fold = np.lexsort((fold_sizes, class_sizes))[0]
        group_folds[group] = fold
        class_fold_sizes[group_classes[group], fold] += group_sizes[group]
        fold_sizes[fold] += group_sizes[group]
    return group_folds[group_indices]


def find_single_group_classes(targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return G booleans: whether each class has several videos, all in one group."""
    return np.array([has_class.sum() > 1 and len(set(groups[has_class])) == 1 for has_class in targets.T])


def group_by_scene(groups: np.ndarray, features: np.ndarray, targets: np.ndarray, max_distance: float) -> np.ndarray:
    """Return `groups`, with the single-video groups of each class merged by scene.

    A scene is a cluster of `features` (N×D) within the cosine distance `max_distance`. A user's clips often come from
    a few cameras, and splitting a scene across folds would reward a model that memorises the background.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    video_classes = _find_rarest_classes(targets, targets.sum(0))
    centred_features = features - features.mean(0)
    can_cluster = (group_sizes[group_indices] == 1) & centred_features.any(1)
    merged_groups = groups.tolist()
    for class_index in np.unique(video_classes):
        rows = np.flatnonzero(can_cluster & (video_classes == class_index))
        if 1 < len(rows) <= MAX_CLUSTERED_VIDEOS:
            clusters = fcluster(linkage(centred_features[rows], "average", "cosine"), max_distance, "distance")
            for row, cluster in zip(rows, clusters, strict=True):
                merged_groups[row] = f"class {class_index}, scene {cluster}"
    return np.array(merged_groups)


def assign_testable_folds(targets: np.ndarray, groups: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Like `assign_folds`, but assign the videos of a single-group class individually.

    Otherwise that class could never be both trained on and held out. If there is only one group, all videos are
    assigned individually.
    """
    is_ungrouped = targets @ find_single_group_classes(targets, groups)
    fold_groups = [f"{group}, video {row}" if is_ungrouped[row] else group for row, group in enumerate(groups.tolist())]
    if len(set(fold_groups)) <= 1:
        fold_groups = [str(row) for row in range(len(fold_groups))]
    return assign_folds(targets, fold_groups, fold_count, seed)
