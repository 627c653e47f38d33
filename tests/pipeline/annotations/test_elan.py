"""ELAN documents, and its export as tab-delimited text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pympi import Eaf
from pympi.Elan import to_string

from tests.support.annotations import draw_events, read_events, read_rows
from vigat.errors import VigatError

FORMATTERS = {
    "hh:mm:ss.ms": lambda seconds: f"00:{seconds // 60:02.0f}:{seconds % 60:06.3f}",
    "ss.msec": lambda seconds: f"{seconds:.3f}",
    "msec": lambda seconds: f"{1000 * seconds:.0f}",
    "PAL": lambda seconds: f"00:00:{round(25 * seconds) // 25:02}:{round(25 * seconds) % 25:02}",
}


def make_document(origin=None):
    document = Eaf()
    document.add_linked_file("file:///C:/v/sound.wav")
    document.add_linked_file("file:///C:/v/a.mp4", "./a.mp4", time_origin=origin)
    return document


@settings(max_examples=20)
@given(draw_events(), st.sampled_from([0, 1500]))
def test_document_gives_times_in_the_video(tmp_path_factory, events, origin):
    document = make_document(origin)
    for label, start, end in events:
        document.add_annotation("default", round(1000 * start), round(1000 * end), label)
    expected = [("a.mp4", label, *(round(time + origin / 1000, 3) for time in times)) for label, *times in events]
    assert read_events(tmp_path_factory.mktemp("elan") / "x.eaf", to_string(document)) == expected


def test_dependent_tiers_divide_their_parent(tmp_path):
    document = make_document()
    document.add_annotation("default", 1000, 4000, "")
    start, end = document.timeslots
    document.timeslots["ts9"] = None
    document.add_tier("words", parent="phases")
    document.add_tier("phases", parent="default")
    document.tiers["phases"][0].update(a7=(start, "ts9", "lift", None), a8=("ts9", end, "hold", None))
    document.tiers["words"][1].update(a11=("a8", "second", "a10", None), a10=("a8", "first", None, None))
    assert sorted(event[1:] for event in read_events(tmp_path / "x.eaf", to_string(document))) == [
        ("default", 1, 4),
        ("first", 2.5, 3.25),
        ("hold", 2.5, 4),
        ("lift", 1, 2.5),
        ("second", 3.25, 4),
    ]


@settings(max_examples=40)
@given(
    draw_events(("walk", "7", "déjà vu"), units_per_second=25, max_gap=75),
    st.sets(st.sampled_from(list(FORMATTERS)), min_size=1),
    st.sampled_from([["hand", ""], ["hand", "P1"], ["hand"], []]),
    st.booleans(),
)
def test_export_in_any_time_formats(tmp_path_factory, events, formats, prefix, has_tier_columns):
    formats = [name for name in FORMATTERS if name in formats]
    rows = []
    for label, start, end in events:
        times = [FORMATTERS[name](time) for time in (start, end, end - start) for name in formats]
        rows.append([*times, "", f"{label} [a1]"] if has_tier_columns else [*prefix, *times, label])
    if has_tier_columns:
        rows.insert(0, [*(f"{time} - {name}" for time in ("Début", "Fin", "Durée") for name in formats), "x", "y"])
    text = "\n".join(['"#file:///v/a.mp4 -- offset: 0, duration: 00:01:00.000"', "", *map("\t".join, rows)])
    actual = read_events(tmp_path_factory.mktemp("elan") / "x.txt", text, fps=25)
    assert actual == [("/v/a.mp4", *event) for event in events]


def test_export_of_several_documents(tmp_path):
    text = "t\t\t1.0\t2.0\twalk\ta.eaf\tC:\\d\\a.eaf\nt\t\t3.0\t4.0\trun\tb.eaf\tC:\\d\\b.eaf"
    assert read_events(tmp_path / "x.txt", text) == [("C:/d/a", "walk", 1, 2), ("C:/d/b", "run", 3, 4)]


def test_ntsc_timecode_is_drop_frame(tmp_path):
    text = "Begin Time - NTSC\tEnd Time - NTSC\thand\n00:01:00:02\t01:00:00:00\twalk"
    [row] = read_rows(tmp_path / "x.txt", text)
    assert (row.start, row.end) == pytest.approx((1800 * 1.001 / 30, 3600), abs=0.005)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.eaf", "<ANNOTATION_DOCUMENT>", "cannot be read as an ELAN document"),
        ("x.txt", "t\t\t00:00:01:05\t00:00:02:00\twalk", "line 1: the timecode 00:00:01:05 needs a frame rate"),
        ("x.txt", '"#file:///a.mp4 -- offset: 500"\nt\t\t1.0\t2.0\twalk', "has an offset of 0.5 s"),
        ("x.txt", "t\t\t1.0\t2.0\twalk\n" * 6 + "t\t\t1.0\tn/a\twalk", "line 7: 'n/a' is an invalid"),
    ],
)
def test_ambiguous_input_is_named(tmp_path, name, content, message):
    with pytest.raises(VigatError, match=message):
        read_events(tmp_path / name, content)


def test_real_document_agrees_with_the_export_of_elan(shared_directory):
    directory = shared_directory / "data/annotations/elan"
    document_events, export_events = (
        sorted(event[1:] for event in read_events(directory / name, None, label_format="{track}: {label}"))
        for name in ("test.eaf", "test.eaf.tsv")
    )
    assert len(document_events) == 43
    assert document_events == export_events
