"""The list of videos, labels and events that a store describes, as a CSV that `import` uses if it is given none."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from cache import compute_fingerprint, write_atomically
from cache.dense.reader import DenseReader
from cache.dense.writer import Attributes
from pipeline.annotations.cells import escape_formula, escape_separators
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options

FILE_NAME_PREFIX = "imported-videos-"
CHECKED_LABEL = "checked"

type Row = dict[str, Any]


def add_store_list(options: Options, store: DenseReader) -> Options:
    """Return `options` with the store's own list, unless the options or the workdir name another dataset.

    The file is named after its original content, so an edited copy is never replaced.
    """
    workdir = Workdir(options.workdir)
    saved_dataset = workdir.load_state().dataset
    if options.dataset or (saved_dataset and not Path(saved_dataset).name.startswith(FILE_NAME_PREFIX)):
        return options
    has_recordings = any("event_labels" in attributes for attributes in store.video_attributes.values())
    build_rows = _iter_recording_rows if has_recordings else _iter_clip_rows
    rows = [row for name, attributes in store.video_attributes.items() for row in build_rows(name, attributes)]
    path = workdir.path / f"{FILE_NAME_PREFIX}{compute_fingerprint(rows)}.csv"
    if not path.exists():
        write_atomically(path, _encode_rows(rows))
    # A recording's last row may end up to half a step before its last event does.
    assignments = ("dataset.clip_segments=true",) if has_recordings else ()
    return replace(options, dataset=str(path), assignments=(*assignments, *options.assignments))


def _iter_clip_rows(name: str, attributes: Attributes) -> Iterator[Row]:
    yield {
        "id": attributes["id"],
        "path": name.replace("@", "_at_"),  # in a path, `@` would start a span
        "label": "; ".join(map(escape_separators, attributes["labels"])),
        "split": attributes["split"],
        "group": attributes["group"],
    }


def _iter_recording_rows(name: str, attributes: Attributes) -> Iterator[Row]:
    """Yield a row for each event and each checked interval, or if there are none, one for the whole recording."""

    def read_columns(prefix: str, column: str) -> list[tuple[str, float, float]]:
        columns = (attributes.get(f"{prefix}_{suffix}", ()) for suffix in (column, "starts", "ends"))
        return list(zip(*columns, strict=True))

    def build_row(label: str, start: float | None, end: float | None, split: str) -> Row:
        return {"path": name, "label": label, "start": start, "end": end, "split": split, "group": attributes["group"]}

    intervals = read_columns("interval", "splits")
    rows = []
    for label, start, end in read_columns("event", "labels"):
        split, _, _ = max(intervals, key=lambda interval: min(end, interval[2]) - max(start, interval[1]))
        rows.append(build_row(escape_separators(label), start, end, split))
    if not attributes.get("fully_annotated", True):
        rows += [build_row(CHECKED_LABEL, start, end, split) for split, start, end in intervals]
    yield from rows or [build_row("", None, None, attributes["split"])]


def _encode_rows(rows: list[Row]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(rows[0])
    for row in rows:
        writer.writerow(escape_formula(value) if isinstance(value, str) else value for value in row.values())
    return buffer.getvalue().encode()
