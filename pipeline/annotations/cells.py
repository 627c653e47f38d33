"""Parse and escape the text of one cell: labels, a time or a split.

An invalid or ambiguous cell raises ValueError with the remedy. The caller adds the file and the line.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from pipeline.annotations.names import normalize_class_name, parse_split_name

FORMULA_PREFIXES = ("=", "+", "-", "@")
LEGACY_UNKNOWN_LABEL = "(unknown)"  # written for "no class" in the predictions of release 0.1.0
UNCALCULATED_FORMULA = "#UNCALCULATED!"  # placeholder for a workbook formula that has no stored value
# Placeholders that R, pandas and annotators write for an empty cell.
MISSING_VALUE = re.compile(r"<?NA>?|NaN|nan|(?i:n/a|unlabell?ed)|-+|\?+")
AMBIGUOUS_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}")  # 4,300 is 4.3 or 4300
FULLWIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # as Japanese and Chinese keyboards type
CLOCK_TIME = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:\.\d*)?)")
NUMBER = re.compile(r"(\d{1,12}(\.\d*)?|\.\d+)([eE][-+]?0?\d)?")


def escape_formula(text: str) -> str:
    """Return `text` with a leading apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip().startswith(FORMULA_PREFIXES) else text


def unescape_formula(cell: str) -> str:
    """Return `cell` without the apostrophe that `escape_formula` added, if any."""
    return cell[1:] if cell[:1] == "'" and escape_formula(cell[1:]) == cell else cell


def escape_separators(name: str) -> str:
    """Return a class name with a backslash before each label separator: comma, semicolon and vertical bar."""
    return re.sub(r"([,;|])", r"\\\1", name)


def split_at_separators(text: str, separators: str) -> list[str]:
    """Split `text` at each unescaped character of `separators`, and undo `escape_separators` in the parts."""
    return [re.sub(r"\\([,;|])", r"\1", part) for part in re.split(rf"(?<!\\)[{separators}]", text)]


@lru_cache(maxsize=4096)
def parse_labels(cell: str, separators: str = ";|,") -> tuple[str, ...]:
    """Return the distinct, normalised class names in `cell`, in order. A numeric label such as 3.0 becomes 3."""
    if "\n" in cell:
        raise ValueError("the label spans several lines. Close its quote, and separate labels with `;`.")
    parts = split_at_separators(unescape_formula(cell), separators)
    names = (re.sub(r"^(\d+)\.0$", r"\1", normalize_class_name(part)) for part in parts)
    return tuple(dict.fromkeys(name for name in names if name not in ("", LEGACY_UNKNOWN_LABEL)))


def find_ambiguous_label_cells(cells: Sequence[str]) -> set[str]:
    """Return the `cells` in which a comma could either separate labels or belong to a class name.

    A comma is a separator only if at least two rows have several labels, and each label that it would produce also
    occurs in a different set of labels.
    """
    row_counts = {cell: count for cell, count in Counter(cells).items() if "\n" not in cell}
    multilabel_row_count = sum(count for cell, count in row_counts.items() if len(parse_labels(cell)) > 1)
    label_sets = {frozenset(parse_labels(cell)) for cell in row_counts}
    set_counts = Counter(label for label_set in label_sets for label in label_set)
    ambiguous_cells = set()
    for cell in row_counts:
        comma_labels = set(parse_labels(cell)) - set(parse_labels(cell, ";|"))
        if comma_labels and (multilabel_row_count < 2 or min(set_counts[label] for label in comma_labels) < 2):
            ambiguous_cells.add(cell)
    return ambiguous_cells


@lru_cache(maxsize=64)
def parse_split_cell(cell: str) -> str | None:
    """Return train, val or test, or None for an empty cell."""
    split = parse_split_name(cell.translate(FULLWIDTH_TO_ASCII))
    if cell and split is None:
        raise ValueError(f"{cell!r} is not a split. Write train, val or test.")
    return split


@lru_cache(maxsize=4096)
def parse_seconds(cell: str, units_per_second: int = 1) -> float | None:
    """Return a time in seconds, or None for an empty cell. `units_per_second` is 1000 for a column of milliseconds.

    In a column of seconds a comma is a decimal separator: the caller must confirm that for an AMBIGUOUS_COMMA.
    """
    if not cell:
        return None
    text = cell.translate(FULLWIDTH_TO_ASCII).replace(",", ".")
    if NUMBER.fullmatch(text) and not (units_per_second > 1 and AMBIGUOUS_COMMA.fullmatch(cell)):
        return float(text) / units_per_second
    if match := CLOCK_TIME.fullmatch(text):
        hours, minutes, seconds = match.groups(default="0")
        return float(seconds) + 60 * float(minutes) + 3600 * float(hours)
    raise ValueError(describe_ambiguous_time(cell))


def describe_ambiguous_time(cell: str) -> str:
    return f"{cell!r} is an invalid or ambiguous time. Write seconds (75.5) or h:mm:ss (0:01:15.5)."
