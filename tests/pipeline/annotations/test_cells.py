"""Parsing and escaping of single cells."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.annotations.cells import escape_formula, escape_separators, parse_labels, parse_seconds


@given(st.lists(st.text("ab ,;|='-", min_size=1).map(lambda name: " ".join(name.split())), unique=True))
def test_class_names_round_trip_through_cell(names):
    names = [name for name in names if name and name[0] != "'"]
    assert parse_labels(escape_formula("; ".join(map(escape_separators, names)))) == tuple(names)


@given(st.integers(0, 10**7))
def test_time_formats_parse_to_same_seconds(tenths):
    minutes, seconds = divmod(tenths, 600)
    clock_times = f"{minutes}:{seconds / 10:04.1f}", f"{minutes // 60}:{minutes % 60:02}:{seconds / 10:04.1f}"
    assert [*map(parse_seconds, clock_times), parse_seconds(str(100 * tenths), 1000)] == pytest.approx(
        [tenths / 10] * 3
    )
