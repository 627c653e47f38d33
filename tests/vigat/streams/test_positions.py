"""The positions that a step selects among a clip's sampled frames."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vigat.streams.positions import select_spaced_positions


@pytest.mark.slow
@given(st.integers(1, 300))
def test_evenly_spaced_positions_are_nested_with_bounded_gaps(frame_count):
    selections = [select_spaced_positions(frame_count, count) for count in range(frame_count + 1)]
    assert selections[-1] == list(range(frame_count))
    for count in range(1, frame_count + 1):
        assert set(selections[count - 1]) < set(selections[count])
        assert np.diff([0, *selections[count], frame_count - 1]).max() <= 2 * frame_count / count + 1
