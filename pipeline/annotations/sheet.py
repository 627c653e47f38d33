"""Read an annotation file as lines, locate its header, and split the lines into columns.

A "sheet" is a list that has a header: delimited text, or a worksheet of an Excel workbook.
"""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pipeline.annotations.columns import VIDEO_NAME_ROLES, Column, get_header_role
from pipeline.annotations.errors import build_file_error
from pipeline.annotations.names import get_suffix
from pipeline.annotations.text import read_text
from pipeline.annotations.workbook import read_worksheets_as_csv
from vigat.video.formats import VIDEO_SUFFIXES

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MAX_LINES = 2_000_000
HEADER_SEARCH_LINES = 30
SEPARATORS = ",;\t|"
KINETICS_HEADER = ["label", "youtube_id", "time_start", "time_end", "split", "is_cc"]
KINETICS_ROW = re.compile(r'("[^"]+"|[^,;\t]+)([,;\t])"?[\w-]{11}"?(\2"?\d+(\.\d+)?"?){2}(\2"?[a-zA-Z].*)?')


class Header(NamedTuple):
    data_start: int  # the index of the first data line, which is also the header's line number
    separator: str
    names: list[str]

    @property
    def roles(self) -> set[str]:
        return set(map(get_header_role, set(self.names))) - {""}

    @property
    def is_predictions_header(self) -> bool:
        """Whether the sheet is a predictions CSV that gated-vigat wrote."""
        return "exit_step" in self.names


def read_lines(path: Path) -> list[str]:
    """Return the lines of a text file, or those of the one worksheet that lists videos, as CSV."""
    return select_sheet(path, read_worksheets(path)) if is_spreadsheet(path) else split_text(path, read_text(path))


def is_spreadsheet(path: Path) -> bool:
    return path.suffix.lower() in (*WORKBOOK_SUFFIXES, ".xls", ".ods", ".numbers")


def read_worksheets(path: Path) -> dict[str, list[str]]:
    """Return the lines of each visible worksheet as CSV, by title."""
    suffix = path.suffix.lower()
    if suffix not in WORKBOOK_SUFFIXES:
        raise build_file_error(path, 0, f"the {suffix} format is not supported. Save it as .xlsx, or as CSV UTF-8.")
    return {title: split_text(path, text) for title, text in read_worksheets_as_csv(path).items()}


def select_sheet(path: Path, lines_by_title: dict[str, list[str]]) -> list[str]:
    """Return the lines of the one sheet that lists videos, or else of the first sheet."""
    list_titles = [title for title, lines in lines_by_title.items() if find_header(lines)]
    if len(list_titles) > 1:
        message = f"the sheets {' and '.join(list_titles)} each list videos. Merge them, or hide all but one."
        raise build_file_error(path, 0, message)
    return lines_by_title[list_titles[0]] if list_titles else next(iter(lines_by_title.values()), [])


def split_text(path: Path, text: str) -> list[str]:
    """Split `text` at CR, LF or CRLF, without the DOS end-of-file character."""
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise build_file_error(path, 0, f"over the limit of {MAX_LINES:,} lines. Split the dataset.")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a").split("\n")


def split_lines(path: Path, lines: list[str], separator: str, start_index: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the stripped cells of each non-empty CSV row in `lines[start_index:]`."""
    reader = csv.reader((line + "\n" for line in lines[start_index:]), delimiter=separator, skipinitialspace=True)
    line_number = start_index + 1
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells):
                yield line_number, cells
            line_number = start_index + reader.line_num + 1
    except csv.Error as error:
        raise build_file_error(path, line_number, f"{error}. Look for a quote that is never closed.") from error


def list_header_candidates(line_index: int, line: str, separators: str = SEPARATORS) -> Iterator[Header]:
    """Yield `line` as a header, split at each of `separators` in turn."""
    for separator in separators:
        names = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
        yield Header(line_index + 1, separator, [name.strip() for name in names])


def find_header(lines: list[str]) -> Header | None:
    """Return the header: the line near the top that names a video column and has the most recognised roles.

    A table in Kinetics' column order needs no header line, and gets KINETICS_HEADER.
    """
    best_header = None
    for line_index, line in enumerate(lines[:HEADER_SEARCH_LINES]):
        if best_header is None and (match := KINETICS_ROW.fullmatch(line)):
            return Header(line_index, match[2], KINETICS_HEADER)
        for header in list_header_candidates(line_index, line):
            roles = header.roles
            if roles.intersection(VIDEO_NAME_ROLES) and (best_header is None or len(roles) > len(best_header.roles)):
                best_header = header
    return best_header


def read_columns(path: Path, lines: list[str], header: Header) -> tuple[list[int], list[Column]]:
    """Return the line number of each data row, and the columns that have a header or a non-empty cell."""
    _check_title_rows(path, lines, header)
    header_cells = {index: name for index, name in enumerate(header.names) if name}
    columns = [Column(name, index + 1) for index, name in enumerate(header.names)]
    line_numbers: list[int] = []
    for line_number, cells in split_lines(path, lines, header.separator, header.data_start):
        if any(cells[len(columns) :]):
            message = "more cells than the header has. Put quotes around a cell that contains the separator."
            raise build_file_error(path, line_number, message)
        non_empty_cells = {index: cell for index, cell in enumerate(cells) if cell}
        if non_empty_cells != header_cells:  # concatenated lists repeat the header
            for index, cell in non_empty_cells.items():
                columns[index].cells[len(line_numbers)] = cell
            line_numbers.append(line_number)
    return line_numbers, [column for column in columns if column.header or column.cells]


def _check_title_rows(path: Path, lines: list[str], header: Header) -> None:
    """Raise VigatError if a row above the header looks like data, because it would be skipped."""
    is_implied = header.names is KINETICS_HEADER
    title_line_count = header.data_start if is_implied else header.data_start - 1
    for line_number, cells in split_lines(path, lines[:title_line_count], header.separator):
        values = [cell for cell in cells if cell]
        if len(values) > 1 and (is_implied or any(get_suffix(value) in VIDEO_SUFFIXES for value in values)):
            message = "this row is neither a title nor in the form of the rows below. Put a header above it."
            raise build_file_error(path, line_number, message)
