"""Parse ELAN's export as tab-delimited text or CSV.

By default it has no header, and a row is: tier, participant, times, value, and for several documents their file. The
times are the begin, the end and the duration, each in up to four formats. With "separate column for each tier", a
header names the times in the language of ELAN's interface, then the tiers.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from pipeline.annotations.cells import parse_seconds
from pipeline.annotations.context import FPS_OPTION, ReadContext
from pipeline.annotations.elan import LinkedMedia, TierAnnotation, build_tier_rows, register_linked_video
from pipeline.annotations.errors import build_file_error
from pipeline.annotations.names import get_suffix
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.sheet import HEADER_SEARCH_LINES, list_header_candidates, split_lines
from pipeline.annotations.tool_rows import build_video_row
from vigat.video.formats import VIDEO_SUFFIXES

TIME_FORMATS = {  # in order of preference
    "hh:mm:ss.ms": re.compile(r"\d+:\d\d:\d\d([.,]\d+)?"),
    "ss.msec": re.compile(r"\d+[.,]\d+([eE][-+]?\d+)?"),
    "msec": re.compile(r"\d+"),
    "timecode": re.compile(r"\d+:\d\d:\d\d[:;]\d\d"),
}
TIMECODE_RATES = {"pal": 25.0, "pal-50": 50.0, "pal50": 50.0, "ntsc": 30000 / 1001}
TIME_HEADER = re.compile(r"(.+) - (hh:mm:ss\.ms|ss\.msec|msec|pal|pal-?50|ntsc)", re.IGNORECASE)
MEDIA_LINE = re.compile(r"#(.+) -- offset: (-?\d+)(,.*)?")
ANNOTATION_ID = re.compile(r"\s*\[a\d+\]$")
MIN_HALVED_ROWS = 6
DURATION_TOLERANCE = 0.1  # seconds; timecodes are rounded to frames
DOCUMENT_REMEDY = "Read the .eaf file instead."

type Table = list[tuple[int, list[str]]]  # the line number and the cells of each row


class ExportLayout(NamedTuple):
    separator: str
    data_start: int  # the index of the first data line
    time_format: str  # a key of TIME_FORMATS or TIMECODE_RATES
    time_indices: Sequence[int]  # of the begin, the end and any duration
    first_time_index: int
    value_index: int  # the first column after the times
    tiers: Sequence[str] = ()  # the headers from `value_index` on, if each tier has a column


def find_elan_layout(lines: list[str]) -> ExportLayout | None:
    """Return the layout of an ELAN export, or None if `lines` are not one."""
    sample = [
        (index, line)
        for index, line in enumerate(lines[:HEADER_SEARCH_LINES])
        if re.search(r"\w", line) and " -- offset: " not in line
    ]
    for index, line in sample:
        for header in list_header_candidates(index, line):
            if layout := _parse_header(header.names, header.separator, header.data_start):
                return layout
    candidates = zip(*(list_header_candidates(*entry) for entry in sample), strict=True)
    for rows in candidates:
        table = [row.names for row in rows if len([*filter(None, row.names)]) > 1]  # without titles
        # One invalid row must not hide the format, so that its error names the line.
        halves = (table[: len(table) // 2], table[len(table) // 2 :]) if len(table) >= MIN_HALVED_ROWS else ()
        for part in filter(None, (table, *halves)):
            layout = _infer_layout(part, rows[0].separator)
            if layout and any(map(str.isdecimal, "".join(table[0][layout.first_time_index : layout.value_index]))):
                return layout._replace(data_start=next(row.data_start for row in rows if row.names is table[0]) - 1)
    return None


def _parse_header(names: list[str], separator: str, data_start: int) -> ExportLayout | None:
    matches = {index: match for index, name in enumerate(names) if (match := TIME_HEADER.fullmatch(name))}
    for time_format in (*TIME_FORMATS, *TIMECODE_RATES):
        indices = [index for index, match in matches.items() if match[2].lower() == time_format]
        if len(indices) > 1:
            value_index = max(matches) + 1
            tiers = () if any(names[: min(matches)]) else names[value_index:]
            return ExportLayout(separator, data_start, time_format, indices[:3], min(matches), value_index, tiers)
    return None


def _infer_layout(table: list[list[str]], separator: str) -> ExportLayout | None:
    """Return the layout of rows with no header: text, then two or three times that repeat their formats, then text."""
    columns = list(zip(*(cells + [""] * 20 for cells in table), strict=False))
    if any(get_suffix(cell) in VIDEO_SUFFIXES for cell in columns[0]):
        return None
    formats = [_detect_time_format(cells) for cells in columns]
    for first_index in range(4):
        for time_count, format_count in ((count, size) for count in (3, 2) for size in (4, 3, 2, 1)):
            value_index = first_index + time_count * format_count
            block = formats[first_index : first_index + format_count]
            is_repeated = formats[first_index:value_index] == block * time_count
            if not (is_repeated and all(block) and len(set(block)) == format_count):
                continue
            time_format = next(name for name in TIME_FORMATS if name in block)
            indices = range(first_index + block.index(time_format), value_index, format_count)
            layout = ExportLayout(separator, 0, time_format, indices, first_index, value_index)
            # Two plain numbers could be anything, unless ELAN's columns for the tier and the participant precede them.
            is_distinctive = time_count == 3 or format_count > 1 or (first_index > 1 and time_format != "msec")
            if is_distinctive and all(_has_consistent_times(cells, layout) for cells in table):
                return layout
    return None


def _detect_time_format(cells: Sequence[str]) -> str:
    """Return the key of TIME_FORMATS that all `cells` match, or "". A spreadsheet writes 2.000 as 2."""
    formats = {next((name for name, pattern in TIME_FORMATS.items() if pattern.fullmatch(cell)), "") for cell in cells}
    return "ss.msec" if formats == {"ss.msec", "msec"} else formats.pop() if len(formats) == 1 else ""


def _has_consistent_times(cells: list[str], layout: ExportLayout) -> bool:
    if layout.time_format == "timecode":
        return True
    try:
        start, end, *durations = (_parse_time(cells[index], layout.time_format, None) for index in layout.time_indices)
    except ValueError:
        return False
    return start <= end and all(abs(end - start - duration) < DURATION_TOLERANCE for duration in durations)


def _parse_time(cell: str, time_format: str, fps: float | None) -> float:
    if time_format == "timecode" or time_format in TIMECODE_RATES:
        return _parse_timecode(cell, TIMECODE_RATES.get(time_format, fps))
    seconds = parse_seconds(cell, 1000 if time_format == "msec" else 1)
    if seconds is None:
        raise ValueError("the annotation has no begin or end time. Correct or delete the row.")
    return seconds


def _parse_timecode(cell: str, fps: float | None) -> float:
    """Return the seconds of the SMPTE timecode hh:mm:ss:ff. At 29.97 frames a second it is drop-frame, as in ELAN."""
    if not fps:
        raise ValueError(f"the timecode {cell} needs a frame rate. Give {FPS_OPTION}=25 for PAL, or 29.97 for NTSC.")
    if not TIME_FORMATS["timecode"].fullmatch(cell) or int(cell[-2:]) >= round(fps):
        raise ValueError(f"{cell!r} is not a timecode hh:mm:ss:ff at {fps:g} frames a second. Correct the row.")
    hours, minutes, seconds, frames = map(int, re.split("[:;]", cell))
    minutes += 60 * hours
    dropped_count = 2 * (minutes - minutes // 10) if abs(fps - TIMECODE_RATES["ntsc"]) < 0.01 else 0
    return ((60 * minutes + seconds) * round(fps) + frames - dropped_count) / fps


def parse_elan_export(path: Path, lines: list[str], layout: ExportLayout, context: ReadContext) -> list[AnnotationRow]:
    tables: dict[str, Table] = defaultdict(list)  # by document
    media: dict[str, list[LinkedMedia]] = defaultdict(list)
    pending_media = []
    document = ""
    for line, cells in split_lines(path, lines, layout.separator):
        if match := MEDIA_LINE.fullmatch(cells[0]):
            pending_media.append(LinkedMedia((match[1],), int(match[2]) / 1000))
            continue
        # The file name or path of the document follows the values, or has a row of its own.
        is_document_row = get_suffix(cells[0]) == ".eaf" and not any(cells[1:])
        document_cells = cells if is_document_row else cells[layout.value_index + 1 :]
        document = next((cell for cell in reversed(document_cells) if get_suffix(cell) == ".eaf"), document)
        if line > layout.data_start and not is_document_row:
            tables[document].append((line, cells + [""] * (layout.value_index + 1 - len(cells))))
            media[document] += pending_media
            pending_media = []
    rows = []
    for document, table in tables.items():
        name = _register_video(path, document, media[document], context)
        video = build_video_row(name, document or path.name)
        annotations = list(_parse_annotations(path, table, layout, context))
        rows += build_tier_rows(video, annotations, 0, context)
        if _may_repeat_values(annotations, layout):
            context.add_warning(
                "ELAN exports whose values repeat in consecutive rows, each read as an event. If the export repeated "
                "or sliced longer annotations, read the .eaf file instead",
                path.name,
            )
    return rows


def _register_video(path: Path, document: str, media: list[LinkedMedia], context: ReadContext) -> str:
    if document and not media:
        return context.register_video(path, document.rpartition(".")[0])
    name, origin = register_linked_video(path, media, context)
    if origin:
        message = f"{name} has an offset of {origin:g} s, and the export does not say whether its times include it."
        raise build_file_error(path, 0, f"{message} {DOCUMENT_REMEDY}")
    return name


def _parse_annotations(
    path: Path, table: Table, layout: ExportLayout, context: ReadContext
) -> Iterator[TierAnnotation]:
    for line, cells in table:
        try:
            start, end = (
                _parse_time(cells[index], layout.time_format, context.options.fps) for index in layout.time_indices[:2]
            )
            if line == table[-1][0] and cells[0].lower() in ("total", "sum") and table[0][1][0] != cells[0]:
                raise ValueError("the row seems to be a total, and not an annotation. Delete it.")
            if end < start:
                raise ValueError(f"the annotation ends before it begins. Export both times. {DOCUMENT_REMEDY}")
        except ValueError as error:
            raise build_file_error(path, line, str(error)) from error
        if layout.tiers:
            pairs = zip(layout.tiers, cells[layout.value_index :], strict=False)
            values = [(tier, value) for tier, value in pairs if value and get_suffix(value) != ".eaf"]
        else:
            values = [(next(filter(None, cells[: layout.first_time_index]), ""), cells[layout.value_index])]
        yield from (TierAnnotation(line, tier, ANNOTATION_ID.sub("", value), start, end) for tier, value in values)


def _may_repeat_values(annotations: list[TierAnnotation], layout: ExportLayout) -> bool:
    """Return whether a tier's column has one value in consecutive rows that also hold values of other tiers."""
    if not layout.tiers:
        return False
    shared_lines = {first.line for first, second in pairwise(annotations) if first.line == second.line}
    values = {(annotation.line, annotation.tier, annotation.value) for annotation in annotations}
    return any((line + 1, tier, value) in values and shared_lines & {line, line + 1} for line, tier, value in values)
