"""Tables as Markdown, LaTeX and CSV."""

import csv
import io
import re

from hypothesis import given
from hypothesis import strategies as st

from pipeline.annotations.cells import FORMULA_PREFIXES, unescape_formula
from pipeline.output.result_tables import (
    IntervalEstimate,
    MeanEstimate,
    Table,
    encode_csv,
    escape_latex,
    format_latex,
    format_markdown,
)

TEXTS = st.text('ab =+-@|\\&%$#_{}^~<>[]*,"\n\r\t\x1b摔', max_size=8)
LATEX_ESCAPE_PATTERN = r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[][*]\}"


def read_csv(table):
    return list(csv.reader(io.StringIO(encode_csv(table).decode("utf-8-sig"), newline="")))


def test_estimates_are_text_in_documents_and_columns_in_csv():
    row = ["a", MeanEstimate(91.25, std=0.123456), IntervalEstimate(-2.0, "+.1f", interval=(-3.0, 1.0)), None]
    table = Table("t", ["name", "top-1", "gain", "GMACs"], [row])
    assert re.search(r"\| 91.2 ± 0.1 +\| -2.0 \[-3.0, \+1.0\] +\| – ", format_markdown(table))
    assert r"91.2 $\pm$ 0.1" in format_latex(table)
    assert read_csv(table) == [
        ["name", "top-1 mean", "top-1 std", "gain", "gain low", "gain high", "GMACs"],
        ["a", "91.25", "0.1235", "-2.0", "-3.0", "1.0", ""],
    ]


@given(TEXTS, TEXTS)
def test_text_stays_text_in_every_format(header, text):
    table = Table("t", [header, "seeds"], [[text, 3]])
    markdown_lines = format_markdown(table).splitlines()
    assert [re.sub(r"\\.", "", line).count("|") for line in markdown_lines] == [3, 3, 3]

    assert not set(re.sub(LATEX_ESCAPE_PATTERN, "", escape_latex(text))) & set("\\&%$#_{}^~<>|[]*\n\r")
    assert [re.sub(r"\\.", "", line).count("&") for line in format_latex(table).splitlines()] == [0, 0, 1, 0, 1, 0, 0]

    cells = [row[0] for row in read_csv(table)]
    assert list(map(unescape_formula, cells)) == [header, text]
    assert not any(cell.lstrip().startswith(FORMULA_PREFIXES) for cell in cells)
