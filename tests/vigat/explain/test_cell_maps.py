import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from vigat.explain.cell_maps import find_peak_region, sum_cell_maps

CELL_MAPS = arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=4), elements=st.integers(0, 9))


@given(st.lists(CELL_MAPS, max_size=3))
def test_sum_preserves_total_of_non_negative_maps(cell_maps):
    assert sum_cell_maps(cell_maps).sum() == pytest.approx(sum(cell_map.sum() for cell_map in cell_maps))


def test_region_excludes_cells_that_are_not_connected_to_peak():
    cell_map = np.array([[0.9, 0, 0, 0], [0, 0.1, 1, 0.5]])
    assert find_peak_region(cell_map).tolist() == [0.5, 0.5, 1, 1]
