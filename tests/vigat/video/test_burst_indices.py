"""The choice of the three frames from which motion is computed at each position."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vigat.encoders.burst import BURST_GAP_SECONDS
from vigat.video.timeline import Timeline


@pytest.mark.slow
@given(st.integers(1, 200), st.sampled_from([1, 5, 24, 30, 120]), st.floats(0, 0.9), st.floats(0.05, 1))
def test_burst_frames_are_evenly_spaced_within_span(frame_count, fps, start_fraction, length_fraction):
    timeline = Timeline(np.arange(frame_count) / fps, frame_count / fps, np.zeros(frame_count), (1, 1), False, False)
    start = start_fraction * frame_count / fps
    end = min(start_fraction + length_fraction, 1) * frame_count / fps
    frame_indices = timeline.choose_frame_indices(start, end, 8, False)
    burst_indices = timeline.choose_burst_indices(frame_indices, start, end, BURST_GAP_SECONDS)
    assert timeline.times[burst_indices].max() < end
    assert timeline.times[burst_indices].min() > start - 1 / fps - 1e-5
    if end - start > max(3 / fps, 3 * BURST_GAP_SECONDS):
        assert (np.diff(burst_indices) == max(1, round(BURST_GAP_SECONDS * fps))).all()
