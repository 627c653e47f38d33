"""Convert an Excel workbook to CSV text, at a cost proportional to its non-empty cells."""

import csv
import datetime
import io
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pipeline.annotations.cells import UNCALCULATED_FORMULA
from pipeline.annotations.errors import UnreadableFileError, build_file_error
from pipeline.annotations.text import MAX_BYTES

type SparseRows = dict[int, dict[int, str]]  # cell text by row number and column number

MAX_ROW_NUMBER = 1 << 20  # Excel's own limit


def read_worksheets_as_csv(path: Path) -> dict[str, str]:
    """Return each visible worksheet as CSV text, by title. Empty columns are omitted."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(sum(entry.file_size for entry in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of unsupported styles and extensions
            workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True)
            sheets = [sheet for sheet in workbook if sheet.sheet_state == "visible"]
            return {sheet.title: _format_csv(_read_cells(sheet)) for sheet in sheets}
    except Exception as error:  # openpyxl raises arbitrary exceptions for a file that is not a workbook
        message = f"cannot be read as an Excel workbook ({error}). Save it as CSV UTF-8."
        raise build_file_error(path, 0, message, UnreadableFileError) from error


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise ValueError(f"its uncompressed size is over the limit of {MAX_BYTES // 10**6} MB")


def _read_cells(sheet: Any) -> SparseRows:
    """Return the non-empty cells of a read-only worksheet.

    This calls openpyxl's parser directly. `iter_rows` pads each row up to its last styled cell, and in read-only mode
    exposes neither merged ranges nor whether a formula has a stored value.
    """
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class CellParser(WorkSheetParser):
        def parse_cell(self, element: Any) -> Any:
            cell = super().parse_cell(element)
            # The type "str" marks a formula whose stored value is text, which may be empty.
            if cell["value"] is None and cell["data_type"] != "str" and element.find(FORMULA_TAG) is not None:
                cell["value"] = UNCALCULATED_FORMULA
            return cell

    workbook = sheet.parent
    rows: SparseRows = {}
    with sheet._get_source() as source:
        parser: Any = CellParser(
            source, sheet._shared_strings, True, workbook.epoch, workbook._date_formats, workbook._timedelta_formats
        )
        for row_number, cells in parser.parse():
            for cell in cells:
                if cell["value"] not in (None, "") and row_number <= MAX_ROW_NUMBER:
                    rows.setdefault(row_number, {})[cell["column"]] = _format_cell(ReadOnlyCell(sheet, **cell))
    _fill_merged_cells(rows, parser.merged_cells.mergeCell if parser.merged_cells else ())
    return rows


def _fill_merged_cells(rows: SparseRows, merged_ranges: Iterable[Any]) -> None:
    """Copy each merged range's value down its first column, into the rows that have non-empty cells."""
    row_numbers = sorted(rows)
    byte_count = 0
    for merged_range in merged_ranges:
        if text := rows.get(merged_range.min_row, {}).get(merged_range.min_col):
            start_index = bisect_left(row_numbers, merged_range.min_row)
            end_index = bisect_right(row_numbers, merged_range.max_row)
            covered_rows = row_numbers[start_index:end_index]
            byte_count += len(covered_rows) * len(f"<c><v>{text}</v></c>")
            _check_size(byte_count)
            for row_number in covered_rows:
                rows[row_number][merged_range.min_col] = text


def _format_csv(rows: SparseRows) -> str:
    column_numbers = sorted({number for cells in rows.values() for number in cells})
    output = io.StringIO()
    writer = csv.writer(output)
    for row_number in range(1, max(rows, default=0) + 1):
        cells = rows.get(row_number, {})
        width = bisect_right(column_numbers, max(cells, default=0))
        writer.writerow([cells.get(number) for number in column_numbers[:width]])
        _check_size(output.tell())
    return output.getvalue()


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if not isinstance(value, datetime.timedelta):
        return str(value)
    minutes, seconds = divmod(value.total_seconds(), 60)
    hours_and_minutes = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
    # Excel stores a typed 0:40 as 40 minutes, but displays and exports it as typed.
    return f"{hours_and_minutes}:{seconds:06.3f}" if "s" in cell.number_format.lower() else hours_and_minutes
