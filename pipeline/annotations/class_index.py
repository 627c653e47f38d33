"""Parse classInd.txt, which names the classes of a list that has numeric labels."""

import re
from pathlib import Path

from pipeline.annotations.errors import build_file_error
from pipeline.annotations.names import normalize_class_name
from pipeline.annotations.text import read_text


def read_class_names(path: Path) -> dict[int, str]:
    """Return the class names by number, from rows of a number and a name. A title or header may precede them."""
    names: dict[int, str] = {}
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        match = re.fullmatch(r'[\s"]*(\d+)(?:\.0)?[ ,;"]+(.+?)[ ,;"]*', normalize_class_name(line))
        if match and names.setdefault(int(match[1]), match[2]) == match[2]:
            continue
        if match or (names and line.strip(' \t,;"\x1a')):
            message = "expected a class number not used before, then its name. Correct the row."
            raise build_file_error(path, line_number, message)
    if not names:
        raise build_file_error(path, 0, "names no classes. Expected rows such as `0,Archery`.")
    return names
