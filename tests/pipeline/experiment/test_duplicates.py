"""Overlap queries on spans of files."""

from math import inf

import pytest

from pipeline.experiment.duplicates import FileSpan, SpanIndex


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        (FileSpan("a", 10.1, 20), ["event"]),
        (FileSpan("a", 19.5, 30), []),
        (FileSpan("a", 12, 12.5), ["event"]),
        (FileSpan("a", 0, inf), ["event"]),
        (FileSpan("re-encoded a", 15, 25), ["event"]),
        (FileSpan("b", 0, inf), ["whole file"]),
        (FileSpan("c", 10, 20), []),
    ],
)
def test_span_index_finds_overlaps_across_file_copies(span, expected):
    spans = [("event", FileSpan("a", 10, 20)), ("whole file", FileSpan("b"))]
    assert SpanIndex(spans, {"re-encoded a": "a"}).find_overlaps(span) == expected
