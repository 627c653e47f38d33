"""The paper's frame selection policy, and the FrameExit baseline."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vigat.method.baseline_policies import compute_frameexit_order
from vigat.method.policy import compute_cosine_wids, select_frames


@given(st.integers(1, 12), st.integers(1, 4), st.integers(0, 99))
def test_selection_has_no_duplicates_and_resumes_from_prefix(frame_count, distinct_count, seed):
    torch.manual_seed(seed)
    features = torch.randn(2, distinct_count, 6)[:, torch.randint(distinct_count, (frame_count,))]
    wids = compute_cosine_wids(features)
    selected = select_frames(features, wids, frame_count)
    assert selected.sort().values.tolist() == [list(range(frame_count))] * 2
    assert select_frames(features, wids, frame_count, selected[:, : frame_count // 2]).equal(selected)


@pytest.mark.parametrize("features", [torch.ones(1, 5, 4), torch.zeros(1, 5, 4)], ids=["ones", "zeros"])
def test_identical_frames_are_selected_in_time_order(features):
    assert select_frames(features, compute_cosine_wids(features), 5).tolist() == [[0, 1, 2, 3, 4]]


def test_frameexit_order_is_coarse_to_fine_permutation():
    assert compute_frameexit_order(9) == [4, 0, 8, 2, 6, 1, 3, 5, 7]
    for frame_count in range(1, 40):
        assert sorted(compute_frameexit_order(frame_count)) == list(range(frame_count))
