"""The errors of annotation files."""

from pathlib import Path

from vigat.errors import VigatError

# What a parser raises when JSON has other keys or types than expected.
STRUCTURE_ERRORS = (KeyError, IndexError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)


class MissingVideoError(VigatError):
    """The times cannot be computed without a video that was not found."""


class UnreadableFileError(VigatError):
    """The file cannot be opened, is too large, or is not valid text, JSON or a workbook."""


def build_file_error(path: Path, line: int, message: str, error_type: type[VigatError] = VigatError) -> VigatError:
    """Return an error that prefixes `message` with `path` and `line`. Line 0 refers to the whole file."""
    return error_type(f"{path}, line {line}: {message}" if line else f"{path}: {message}")
