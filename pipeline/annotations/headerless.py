"""Parse lists that have no header, such as UCF101's."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pipeline.annotations.cells import NUMBER, parse_labels
from pipeline.annotations.errors import build_file_error
from pipeline.annotations.names import get_suffix, parse_split_name
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.sheet import HEADER_SEARCH_LINES, SEPARATORS, split_lines
from vigat.video.formats import VIDEO_SUFFIXES

MAX_COUNTED_WIDTH = 3  # rows with this many cells or more have one form: `id frames label...`


def parse_headerless_list(path: Path, lines: list[str]) -> Iterator[AnnotationRow]:
    """Yield a row for each line of the form `video`, `video label...` or `id frames label...`."""
    separator = _detect_separator(lines)
    table = [(line_number, [*filter(None, cells)]) for line_number, cells in split_lines(path, lines, separator)]
    if separator == " ":
        table = [(line_number, _join_path_cells(cells)) for line_number, cells in table]
    width_counts = Counter(min(len(cells), MAX_COUNTED_WIDTH) for _, cells in table)
    for line_number, (name, *values) in table:
        is_file_name = get_suffix(name) in VIDEO_SUFFIXES
        has_modal_width = width_counts[min(len(values) + 1, MAX_COUNTED_WIDTH)] == max(width_counts.values())
        if is_file_name and not _may_include_non_labels(values):
            labels = [" ".join(values)] if separator == " " else values
        elif not is_file_name and all(map(str.isdecimal, values)) and has_modal_width:
            labels = values[1:] or values  # the first of several numbers is the frame count
        else:
            raise build_file_error(
                path,
                line_number,
                f"{lines[line_number - 1][:80]!r} differs in form from the other rows, or is not `video label` or "
                "`id frames label`. Correct or delete the row, or add a header such as `path,label`.",
            )
        yield AnnotationRow(line_number, name, parse_labels(";".join(labels).replace("\n", " "), ";|"))


def _detect_separator(lines: list[str]) -> str:
    """Return the first of SEPARATORS that occurs in most of the first lines, or else a space."""
    sample = [line for line in lines[:HEADER_SEARCH_LINES] if line.strip()]
    for separator in SEPARATORS:
        if 2 * sum(separator in line for line in sample) > len(sample):
            return separator
    return " "


def _join_path_cells(cells: list[str]) -> list[str]:
    """Return `cells` with a path that was split at its spaces joined again. The path ends at its video suffix."""
    last_index = next((index for index, cell in enumerate(cells) if get_suffix(cell) in VIDEO_SUFFIXES), 0)
    return [" ".join(cells[: last_index + 1]), *cells[last_index + 1 :]]


def _may_include_non_labels(cells: list[str]) -> bool:
    """Return whether one of several `cells` could be a time, a count or a split instead of a label."""
    return len(cells) > 1 and any(NUMBER.fullmatch(cell) or ":" in cell or parse_split_name(cell) for cell in cells)
