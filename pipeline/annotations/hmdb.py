"""Parse HMDB51's split lists. There is one file for each class and fold."""

import re
from collections.abc import Iterator
from pathlib import Path

from pipeline.annotations.errors import build_file_error
from pipeline.annotations.row import AnnotationRow

HMDB_LIST_NAME = re.compile(r"(.+)_test_split\d\.txt", re.IGNORECASE)  # group 1 is the class
SPLITS_BY_CODE = {"1": "train", "2": "val"}  # code 0 marks an unused video


def parse_hmdb_list(path: Path, lines: list[str], label: str) -> Iterator[AnnotationRow]:
    """Yield a row of the class `label` for each line `<file name> <split code>`. HMDB51's test split becomes val."""
    for line_number, line in enumerate(lines, 1):
        if match := re.fullmatch(r"\s*(.+?)\s+([012])\s*", line):
            file_name, code = match.groups()
            if code in SPLITS_BY_CODE:
                yield AnnotationRow(line_number, f"{label}/{file_name}", (label,), SPLITS_BY_CODE[code])
        elif line.strip():
            message = "expected a file name, then 1 (train), 2 (test) or 0 (unused). Correct the row."
            raise build_file_error(path, line_number, message)
