"""Appending to runs.jsonl, and reading its latest records."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.output.runs import format_runs, summarize_run
from pipeline.runs.log import append_record, iter_latest_records


def make_record(index, **fields):
    return {"time": f"2027-01-01T00:00:{index:02}+00:00", "kind": "train", "metrics": {}} | fields


@given(st.text(max_size=20), st.data())
def test_append_after_truncation_leaves_only_valid_lines(tmp_path_factory, text, data):
    path = tmp_path_factory.mktemp("log") / "runs.jsonl"
    records = [make_record(index, note=text) for index in range(3)]
    content = "".join(f"{json.dumps(record)}\n" for record in records[:2]).encode()
    length = data.draw(st.integers(0, len(content)))
    path.write_bytes(content[:length])
    complete_records = records[: content[: length + 1].count(b"\n")]
    assert list(iter_latest_records(path)) == complete_records[::-1]

    append_record(path, records[2])
    assert [json.loads(line) for line in path.read_bytes().splitlines()] == [*complete_records, records[2]]


@pytest.mark.parametrize("text", [b"my notes", b"[1, 2]", b'{"time": "1"},', b"\0\0\xff", b"[" * 100_000], ids=len)
def test_other_text_is_kept_and_skipped(tmp_path, text):
    path = tmp_path / "runs.jsonl"
    path.write_bytes(text)
    append_record(path, make_record(0))
    assert path.read_bytes().startswith(text + b"\n")
    assert list(iter_latest_records(path)) == [make_record(0)]


def test_status_table_names_only_differing_overrides():
    records = [
        make_record(0, overrides={"seed": 0, "recipe": "glance"}, metrics={"gates": {"accuracy": 80}}),
        make_record(1, overrides={"seed": 1, "recipe": "glance"}, metrics={"timelines": {"f1_50": 60.0}, "top1": 9.0}),
    ]
    table = format_runs({"runs": list(map(summarize_run, records)), "run_log": "runs.jsonl"})[-1]
    first_row, second_row = table.splitlines()[2:]
    assert "held-out top-1 80.0" in first_row and first_row.endswith("seed=0")
    assert "F1 at 0.5 60.0" in second_row and "glance" not in table


@given(
    st.recursive(st.none() | st.floats() | st.text(max_size=3), lambda items: st.lists(items, max_size=2), max_leaves=3)
)
def test_status_table_tolerates_edited_records(value):
    fields = dict.fromkeys(("dataset", "model", "options", "overrides", "workdir"), value)
    metrics = dict.fromkeys(("top1", "gates", "tables", "finder", "timelines", "totals"), value)
    runs = [summarize_run(make_record(0, **fields, metrics=metrics))]
    assert "2027-01-01 00:00" in format_runs({"runs": runs, "run_log": "runs.jsonl"})[-1]
