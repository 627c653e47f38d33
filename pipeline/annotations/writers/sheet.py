"""Write rows as gated-vigat's own CSV."""

import csv
import io
from collections.abc import Callable, Sequence

from pipeline.annotations.cells import escape_formula, escape_separators
from pipeline.annotations.row import AnnotationRow


def _format_number(number: float | None) -> str:
    return "" if number is None else repr(round(number, 6))


REQUIRED_COLUMNS: dict[str, Callable[[AnnotationRow], str]] = {
    "path": lambda row: escape_formula(row.name),
    "label": lambda row: escape_formula(";".join(map(escape_separators, row.labels))),
    "start": lambda row: _format_number(row.start),
    "end": lambda row: _format_number(row.end),
}
OPTIONAL_COLUMNS: dict[str, Callable[[AnnotationRow], str]] = {
    "split": lambda row: row.split or "",
    "group": lambda row: escape_formula(row.group),
    "subject": lambda row: escape_formula(row.subject),
    "track": lambda row: escape_formula(row.track),
    "modifiers": lambda row: escape_formula(row.modifiers),
    "event_type": lambda row: "point" if row.kind == "point" else "",
    "probability": lambda row: _format_number(row.probability),
}


def encode_sheet(rows: Sequence[AnnotationRow]) -> bytes:
    """Return the CSV. It has an optional column only if a row has a value for it, and `track` only if there are two."""
    columns = REQUIRED_COLUMNS | {
        name: get_cell for name, get_cell in OPTIONAL_COLUMNS.items() if any(map(get_cell, rows))
    }
    if len({row.track for row in rows if row.labels and row.kind != "checked"}) < 2:
        columns.pop("track", None)
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    writer.writerows([get_cell(row) for get_cell in columns.values()] for row in rows)
    text = buffer.getvalue()
    # Excel needs the byte-order mark to read UTF-8.
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")
