"""Assigning videos to cross-validation folds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.synthetic_features import (
    make_one_hot_targets,
)
from vigat.training.folds import assign_folds

pytestmark = pytest.mark.slow


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 25)), min_size=1, max_size=60), st.integers(2, 5))
def test_folds_keep_groups_together(videos, fold_count):
    labels, groups = np.transpose(videos)
    folds = assign_folds(np.eye(4, dtype=bool)[labels], groups.astype(str), fold_count, seed=0)
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    assert len(set(folds)) == min(fold_count, len(set(groups)))


@given(st.lists(st.integers(1, 20), min_size=2, max_size=5), st.integers(2, 5))
def test_folds_spread_each_class_evenly(class_sizes, fold_count):
    targets = make_one_hot_targets(class_sizes)
    folds = assign_folds(targets, np.arange(len(targets)).astype(str), fold_count, seed=1)
    assert all(np.ptp(np.bincount(folds[is_member], minlength=fold_count)) <= 1 for is_member in targets.T)
