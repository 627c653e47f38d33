"""Read a directory that has an annotation tool's file for each video or observation."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pipeline.annotations.boris_project import PROJECT_SUFFIXES
from pipeline.annotations.context import ReadContext
from pipeline.annotations.errors import UnreadableFileError
from pipeline.annotations.names import parse_split_name
from pipeline.annotations.reader import check_not_empty, read_tool_rows
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.tool_rows import finalize_rows

# Only the first group that has an annotation file is read, since the later ones may be exports of it.
SUFFIX_GROUPS = ((".eaf", *PROJECT_SUFFIXES), (".csv", ".tsv", ".txt", ".xlsx", ".json"))
MAX_FAILURE_COUNT = 20  # after this many other files, and no annotation file, a subdirectory's files are not opened


def read_directory_rows(directory: Path, file_names: Sequence[str], context: ReadContext) -> list[AnnotationRow]:
    """Return the rows of the annotation tools' files among `file_names`, which are relative to `directory`.

    A file under a directory such as train/ belongs to that split. The result is empty if there is no such file.
    """
    for suffixes in SUFFIX_GROUPS:
        rows: list[AnnotationRow] = []
        failure_counts: Counter[str] = Counter()  # by top-level directory
        annotated_directories = set()
        other_names = []
        for name in (name for name in file_names if name.lower().endswith(suffixes)):
            top_directory = name.partition("/")[0] if "/" in name else ""
            is_opened = top_directory in annotated_directories or failure_counts[top_directory] < MAX_FAILURE_COUNT
            file_rows = _read_file(directory / name, context) if is_opened else None
            if file_rows is None:
                failure_counts[top_directory] += 1
                other_names.append(name)
                continue
            annotated_directories.add(top_directory)
            split = parse_split_name(top_directory)
            rows += [row._replace(line=0, split=row.split or split) for row in file_rows]
        if annotated_directories:
            context.add_warning("Files that are in no annotation tool's format, skipped", *other_names)
            return check_not_empty(directory, finalize_rows(directory, rows, context))
    return []


def _read_file(path: Path, context: ReadContext) -> list[AnnotationRow] | None:
    try:
        return read_tool_rows(path, context)
    except UnreadableFileError:
        if path.name.lower().endswith(SUFFIX_GROUPS[0]):
            raise
        return None
