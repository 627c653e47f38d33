"""Parse a sheet that has a header: CSV, TSV, an Excel worksheet or a Kinetics table."""

import re
from pathlib import Path

from pipeline.annotations.cells import (
    AMBIGUOUS_COMMA,
    MISSING_VALUE,
    NUMBER,
    UNCALCULATED_FORMULA,
    find_ambiguous_label_cells,
    parse_labels,
    parse_seconds,
    parse_split_cell,
    unescape_formula,
)
from pipeline.annotations.columns import TIME_ROLES, Column, TableSchema, infer_schema
from pipeline.annotations.errors import build_file_error
from pipeline.annotations.names import summarize_names
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.sheet import Header, read_columns

FORMULA_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#N/A", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")


def parse_table(path: Path, lines: list[str], header: Header, notes: list[str]) -> list[AnnotationRow]:
    """Return the rows below `header`, and append messages about how the columns were interpreted to `notes`."""
    line_numbers, columns = read_columns(path, lines, header)
    try:
        schema = infer_schema(columns)
    except ValueError as error:
        raise build_file_error(path, header.data_start, str(error)) from error
    notes += _describe_schema(path, schema)
    label_cells = _join_label_cells(schema, len(line_numbers))
    ambiguous_cells = find_ambiguous_label_cells(label_cells)
    rows = []
    for row_index, (line_number, label_cell) in enumerate(zip(line_numbers, label_cells, strict=True)):
        try:
            if label_cell in ambiguous_cells:
                raise ValueError(
                    f"{label_cell!r} could be one class or several. Separate classes with `;`, "
                    "and write a comma within a name as `\\,`."
                )
            rows.append(_parse_row(schema, row_index, line_number, parse_labels(label_cell)))
        except ValueError as error:
            raise build_file_error(path, line_number, str(error)) from error
    if any(row.ambiguous_time for row in rows) and _has_decimal_commas(schema):
        rows = [row._replace(ambiguous_time="") for row in rows]
    return [row._replace(is_prediction=True) for row in rows] if header.is_predictions_header else rows


def _describe_schema(path: Path, schema: TableSchema) -> list[str]:
    """Return notes on the columns that are unused, or are used in a role that their header does not name."""
    notes = []
    if schema.name_column.role != "youtube":
        unused_headers = [column.header for column in schema.unused_columns]
        notes += summarize_names(f"Columns of {path.name} that are not used", unused_headers)
    if schema.label_columns and not schema.label_columns[0].role:
        notes.append(f"No column of {path.name} is named `label`, so {schema.label_columns[0]} gives the labels.")
    if schema.subject_column:
        notes.append(
            f"{path.name} has no `group`, so {schema.subject_column} gives the groups. "
            "Put # before its name to group by file alone."
        )
    return notes


def _join_label_cells(schema: TableSchema, row_count: int) -> list[str]:
    """Return each row's cells from all label columns, joined by semicolons."""
    label_cells = [""] * row_count
    for column in schema.label_columns:
        for row_index, cell in column.cells.items():
            label_cells[row_index] += f";{cell}" if label_cells[row_index] else cell
    return label_cells


def _has_decimal_commas(schema: TableSchema) -> bool:
    """Return whether some time, such as 7,25, has a comma that cannot be a thousands separator."""
    cells = (cell for role in TIME_ROLES if role in schema.by_role for cell in schema.by_role[role].values)
    return any("," in cell and not re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", cell) for cell in cells)


def _check_formula_result(text: str) -> str:
    """Return `text`. Raises ValueError if it stands for a formula that failed or was never calculated."""
    if text == UNCALCULATED_FORMULA:
        raise ValueError("a formula has no stored value. Open the workbook in a spreadsheet program and save it.")
    if text in FORMULA_ERRORS:
        raise ValueError(f"a cell contains the formula error {text}. Import the column into the spreadsheet as text.")
    return text


def _get_cell(column: Column | None, row_index: int) -> str:
    return _check_formula_result(column.cells.get(row_index, "")) if column else ""


def _parse_time(column: Column | None, row_index: int) -> float | None:
    """Return a cell's time in seconds, or None if the column is missing or the cell is empty."""
    cell = _get_cell(column, row_index)
    if not (column and cell):
        return None
    seconds = parse_seconds(cell, column.units_per_second)
    if seconds and column.has_clock_header and ":" not in cell:
        raise ValueError(
            f"{cell!r} under {column} has no colon, so it could be minutes or seconds. "
            "Write it as m:ss, or remove the unit from the header if the times are seconds."
        )
    if seconds and column.has_misread_minutes:
        raise ValueError(
            f"{cell!r} under {column} has three parts, which suggests that a spreadsheet parsed m:ss as h:mm. "
            "Write it as m:ss, or put h:mm:ss in the header."
        )
    return seconds


def _parse_row(schema: TableSchema, row_index: int, line_number: int, labels: tuple[str, ...]) -> AnnotationRow:
    columns = schema.by_role
    if all(MISSING_VALUE.fullmatch(_get_cell(columns[role], row_index)) for role in TIME_ROLES if role in columns):
        columns = {role: column for role, column in columns.items() if role not in TIME_ROLES}  # the row has no times
    name = unescape_formula(_get_cell(schema.name_column, row_index))
    if not name or "\n" in name:
        raise ValueError("no video is named, or a quote is never closed. Correct or delete the row.")
    for label in labels:
        _check_formula_result(label)
    start = _parse_time(columns.get("start"), row_index)
    end = _parse_time(columns.get("end"), row_index)
    time_roles = ["start", "end"]
    if start is not None and end is None:
        duration = _parse_time(columns.get("duration"), row_index)
        if duration is not None:
            end = round(start + duration, 9)
            time_roles.append("duration")
    is_youtube = schema.name_column.role == "youtube"
    if is_youtube and (start is None) != (end is None):
        raise ValueError("the clip has only one of its start and end times. Add the other.")
    time_cells = [columns[role].cells.get(row_index, "") for role in time_roles if role in columns]
    ambiguous_times = [cell for cell in time_cells if "," in cell and AMBIGUOUS_COMMA.fullmatch(cell)]
    details = {header: column.cells.get(row_index, "") for header, column in schema.details.items()}
    is_point = details.get("eventtype", "").lower() == "point" and start is not None and end in (start, None)
    probability = details.get("probability", "")
    return AnnotationRow(
        line_number,
        name,
        labels,
        split=parse_split_cell(_get_cell(columns.get("split"), row_index)),
        id=_get_cell(columns.get("id"), row_index) if schema.name_column.role == "path" else "",
        group=_get_cell(columns.get("group"), row_index),
        start=start,
        end=start if is_point else end,
        is_youtube=is_youtube,
        subject=_get_cell(schema.subject_column, row_index),
        ambiguous_time=ambiguous_times[-1] if ambiguous_times else "",
        kind="point" if is_point else "state",
        track=unescape_formula(details.get("track", "")),
        modifiers=unescape_formula(details.get("modifiers", "")),
        probability=float(probability) if NUMBER.fullmatch(probability) else None,
    )
