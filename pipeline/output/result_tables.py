"""The tables of `compare` and `sweep`, and their rendering as Markdown, LaTeX and CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tabulate import tabulate

from pipeline.annotations.cells import escape_formula
from pipeline.output.directory import OutputDirectory
from pipeline.output.tables import escape_markdown, escape_unprintable, format_table

MARKDOWN_FILENAME = "tables.md"
LATEX_FILENAME = "tables.tex"
CSV_DECIMALS = 4
LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # Braces stop a bracket or an asterisk from being read as an argument of the previous row's `\\`.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "–": "--",
    }
)


@dataclass(frozen=True)
class Number:
    """A cell's value with its format specification."""

    value: float | None
    spec: str = ".1f"

    def format_text(self) -> str | None:
        return None if self.value is None else f"{self.value:{self.spec}}"

    def list_fields(self) -> dict[str, float | None]:
        """Return the CSV fields, by the suffix of their column's title."""
        return {"": self.value}


@dataclass(frozen=True, kw_only=True)
class IntervalEstimate(Number):
    interval: Sequence[float] | None

    def format_text(self) -> str | None:
        text = super().format_text()
        if not (text and self.interval):
            return text
        return f"{text} [{self.interval[0]:{self.spec}}, {self.interval[1]:{self.spec}}]"

    def list_fields(self) -> dict[str, float | None]:
        low, high = self.interval or (None, None)
        return {"": self.value, " low": low, " high": high}


@dataclass(frozen=True, kw_only=True)
class MeanEstimate(Number):
    std: float | None

    def format_text(self) -> str | None:
        text = super().format_text()
        return text if self.std is None else f"{text} ± {self.std:{self.spec}}"

    def list_fields(self) -> dict[str, float | None]:
        return {" mean": self.value, " std": self.std}


type Cell = Number | str | float | None


class Table(NamedTuple):
    name: str  # in the name of its CSV file
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]  # all cells of a column are of one subclass of Number, or none is a Number


def _format_cell(cell: Cell) -> str:
    number = Number(cell) if isinstance(cell, float) else cell
    text = number.format_text() if isinstance(number, Number) else number
    return "–" if text is None else str(text)


def format_markdown(table: Table) -> str:
    rows = [[_format_cell(cell) for cell in row] for row in table.rows]
    return format_table(rows, [escape_markdown(_escape_line(header)) for header in table.headers], "github")


def _escape_line(text: str) -> str:
    return escape_unprintable(text).replace("\n", "\\n")


def escape_latex(text: str) -> str:
    return _escape_line(text).translate(LATEX_ESCAPES)


def format_latex(table: Table) -> str:
    """Return a `tabular` environment, which needs no package."""
    rows = [[escape_latex(_format_cell(cell)) for cell in row] for row in table.rows]
    headers = [escape_latex(header) for header in table.headers]
    alignments = ["left" if isinstance(cell, str) else "right" for cell in table.rows[0]] if rows else None
    return tabulate(rows, headers, "latex_raw", disable_numparse=True, colalign=alignments)


def _encode_field(value: str | float | None, decimals: int) -> str | float | None:
    if isinstance(value, float):
        return round(value, decimals)
    return escape_formula(value) if isinstance(value, str) else value


def encode_csv(table: Table, decimals: int = CSV_DECIMALS) -> bytes:
    """Return the table with a column for each number of a cell, such as a mean and its standard deviation."""
    rows: list[list[Mapping[str, str | float | None]]] = [
        [cell.list_fields() if isinstance(cell, Number) else {"": cell} for cell in row] for row in table.rows
    ]
    suffix_lists = [list(fields) for fields in rows[0]] if rows else [[""]] * len(table.headers)
    headers = [
        header + suffix for header, suffixes in zip(table.headers, suffix_lists, strict=True) for suffix in suffixes
    ]
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(escape_formula, headers))
    writer.writerows([_encode_field(value, decimals) for fields in row for value in fields.values()] for row in rows)
    # Without the byte order mark, Excel reads UTF-8 as a legacy code page.
    return buffer.getvalue().encode("utf-8-sig", "backslashreplace")


def list_table_filenames(table_names: Sequence[str]) -> list[str]:
    return [MARKDOWN_FILENAME, LATEX_FILENAME, *(f"table-{name}.csv" for name in table_names)]


def write_tables(
    outputs: OutputDirectory, tables: Sequence[Table], markdown_lines: Sequence[str], warnings: Sequence[str]
) -> list[str]:
    """Write the files of `list_table_filenames`, and return their paths. `markdown_lines` contain the tables."""
    warning_lines = [f"\nWarning: {escape_markdown(warning)}" for warning in warnings]
    contents = [
        escape_unprintable("\n".join([*markdown_lines, *warning_lines]) + "\n").encode(),
        "\n".join(f"% {table.name}\n{format_latex(table)}\n" for table in tables).encode(),
        *map(encode_csv, tables),
    ]
    filenames = list_table_filenames([table.name for table in tables])
    return [str(outputs.write(filename, content)) for filename, content in zip(filenames, contents, strict=True)]
