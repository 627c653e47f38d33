"""Select the parser for an annotation file."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from pipeline.annotations.activitynet import parse_activitynet_json
from pipeline.annotations.boris_export import find_boris_header, parse_boris_export
from pipeline.annotations.boris_project import PROJECT_SUFFIXES, is_boris_project, parse_boris_project
from pipeline.annotations.context import ReadContext
from pipeline.annotations.elan import parse_elan_document
from pipeline.annotations.elan_export import find_elan_layout, parse_elan_export
from pipeline.annotations.errors import UnreadableFileError, build_file_error
from pipeline.annotations.headerless import parse_headerless_list
from pipeline.annotations.hmdb import HMDB_LIST_NAME, parse_hmdb_list
from pipeline.annotations.label_studio import is_label_studio_export, parse_label_studio
from pipeline.annotations.per_frame import parse_frame_table, read_frame_table
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.sheet import (
    find_header,
    is_spreadsheet,
    read_lines,
    read_worksheets,
    select_sheet,
    split_text,
)
from pipeline.annotations.table import parse_table
from pipeline.annotations.text import read_text
from pipeline.annotations.tool_rows import finalize_rows

JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
ELAN_START = re.compile(r"\s*(<\?xml[^>]*>\s*)?<ANNOTATION_DOCUMENT")
ACTIVITYNET_START = re.compile(r'\s*\{\s*"database"')


def read_annotation_rows(
    path: Path, notes: list[str], *, require_header: bool = False, context: ReadContext | None = None
) -> list[AnnotationRow]:
    """Return the rows of the annotation file at `path`. Raises VigatError if it is invalid or has no rows.

    Messages about how the file was interpreted are appended to `notes`, and for an annotation tool's file to `context`.
    With `require_header`, a list that has neither a header nor a format of its own is an error.
    """
    context = context or ReadContext(path.parent)
    rows, sheets = _parse_tool_file(path, context, detects_headerless=require_header)
    if rows is not None:
        return check_not_empty(path, finalize_rows(path, rows, context))
    lines = select_sheet(path, sheets)
    if path.suffix.lower() == ".json":
        rows = list(parse_activitynet_json(path, lines))
    elif match := HMDB_LIST_NAME.fullmatch(path.name):
        rows = list(parse_hmdb_list(path, lines, label=match[1]))
    elif header := find_header(lines):
        rows = parse_table(path, lines, header, notes)
    elif require_header and any(map(str.strip, lines)):
        raise build_file_error(
            path, 1, "no header names the videos' column. Start with a row such as `path,label,split`."
        )
    else:
        rows = list(parse_headerless_list(path, lines))
    return check_not_empty(path, rows)


def read_tool_rows(path: Path, context: ReadContext) -> list[AnnotationRow] | None:
    """Return the rows of an annotation tool's file, before `finalize_rows`. Return None for any other file."""
    return _parse_tool_file(path, context, detects_headerless=True)[0]


def check_not_empty(path: Path, rows: list[AnnotationRow]) -> list[AnnotationRow]:
    if not rows:
        raise build_file_error(path, 0, "lists no videos. Add a row for each video, or download the file again.")
    return rows


def _parse_tool_file(
    path: Path, context: ReadContext, detects_headerless: bool
) -> tuple[list[AnnotationRow] | None, dict[str, list[str]]]:
    """Return the rows of an annotation tool's file, or else None and the lines of each sheet.

    `detects_headerless` also tries the formats that a headerless list could be mistaken for.
    """
    if is_spreadsheet(path):
        sheets = read_worksheets(path)
    else:
        text = read_text(path)
        if (rows := _parse_document(path, text, context)) is not None:
            return rows, {}
        sheets = {"": split_text(path, text)}
    if path.suffix.lower() == ".json":
        return None, sheets
    return _parse_sheets(path, list(sheets.values()), context, detects_headerless), sheets


def _parse_document(path: Path, text: str, context: ReadContext) -> list[AnnotationRow] | None:
    """Return the rows of an ELAN document, a BORIS project or a Label Studio export, or None for any other text."""
    if path.suffix.lower() == ".eaf" or ELAN_START.match(text):
        return parse_elan_document(path, context)
    is_project = path.name.lower().endswith(PROJECT_SUFFIXES)
    if not (is_project or JSON_START.match(text)) or ACTIVITYNET_START.match(text):
        return None
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        message = f"not valid JSON ({getattr(error, 'msg', error)}). Save, export or download the file again."
        raise build_file_error(path, getattr(error, "lineno", 0), message, UnreadableFileError) from error
    if is_project or is_boris_project(document):
        return parse_boris_project(path, document, context)
    return parse_label_studio(path, document, context) if is_label_studio_export(document) else None


def _parse_sheets(
    path: Path, sheets: Sequence[list[str]], context: ReadContext, detects_headerless: bool
) -> list[AnnotationRow] | None:
    if boris_sheets := [(lines, header) for lines in sheets if (header := find_boris_header(lines))]:
        return parse_boris_export(path, boris_sheets, context)
    sheets = [lines for lines in sheets if any(lines)]
    if len(sheets) != 1 or not detects_headerless:
        return None
    [lines] = sheets
    header = find_header(lines)
    if header and "youtube" in header.roles:
        return None
    if layout := find_elan_layout(lines):
        return parse_elan_export(path, lines, layout, context)
    table = read_frame_table(path, lines, header)
    return parse_frame_table(path, table, context) if table else None


def is_kinetics_table(path: Path) -> bool:
    header = find_header(read_lines(path))
    return header is not None and "youtube" in header.roles
