"""Parse labels for each frame: one label a line, or a table with a column for each class or a column of labels.

A table may start with frame numbers or times, and may name the video in each row. Otherwise the video has the name of
the annotation file.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.annotations.cells import MISSING_VALUE, NUMBER, parse_seconds
from pipeline.annotations.columns import METADATA_HEADER, Column, get_header_role, normalize_header
from pipeline.annotations.context import FPS_OPTION, ReadContext
from pipeline.annotations.errors import MissingVideoError, build_file_error
from pipeline.annotations.names import get_suffix
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.sheet import HEADER_SEARCH_LINES, SEPARATORS, Header, list_header_candidates, split_lines
from pipeline.annotations.times import END_TOLERANCE
from pipeline.annotations.tool_rows import CHECKED_LABEL, build_event_row, build_video_row
from vigat.video.formats import VIDEO_SUFFIXES

FRAME_HEADER = re.compile(r"frames?(id|idx|index|no|nr|num|number)?")
ROW_NUMBER_HEADER = re.compile(r"|unnamed\d*|index|idx")
TIME_HEADER = re.compile(r"(time|timestamp|t)(in)?(s|secs?|seconds|ms|msecs?|milliseconds)?|seconds")
LABEL_HEADER = re.compile(r"(label|class|behaviou?r|action|activity|phase|step|gesture|state|annotation)(id)?")
FILE_NAME_SUFFIX = re.compile(r"[-_. ](labels?|annotations?|phases?|tools?|gt|ground_?truth)$", re.IGNORECASE)
NUMERIC_ROW = re.compile(r"\b(\d|true|false)", re.IGNORECASE)
NUMBERED_LINE = re.compile(r"(\d+)\s*[\s,;]\s*(.*)")  # a frame number and its label
PRESENT_VALUES = {"1", "1.0", "1,0", "true", "yes", "x"}
ABSENT_VALUES = {"0", "0.0", "0,0", "false", "no", ""}
UNLABELLED_VALUES = {"-1", "-1.0"}  # as DeepEthogram marks the frames that nobody has labelled
SAMPLE_ROW_COUNT = 200
FLAG_ROW_COUNT = 4  # within so many rows, a column of frame numbers has one that is not 0 or 1
MAX_TITLE_LINES = 3  # a leading line whose text never recurs is a title or a header
MIN_MEAN_RUN_LENGTH = 2  # frames; labels that change more often are a list of something else
MIN_REGULAR_FRACTION = 0.75  # of the steps between rows; the others may be omitted frames
TIME_ROUNDING = 0.011  # seconds by which steps differ if times have two decimals
FRAME_COUNT_TOLERANCE = 0.01  # the fraction by which the labels' frame count may differ from the video's, or 2 frames


class FrameTable(NamedTuple):
    line_numbers: Sequence[int]
    label_columns: list[tuple[str, Sequence[str]]]  # the header and the cells of each; the header may be ""
    position_header: str = ""
    positions: Sequence[str] = ()  # frame numbers or times; empty if the rows are the frames in order
    names: Sequence[str] = ()  # each row's video; empty if the file describes one video


def read_frame_table(path: Path, lines: list[str], sheet_header: Header | None) -> FrameTable | None:
    """Return the columns of per-frame labels, or None if `lines` are not such labels.

    `sheet_header` is the line that seems to name a column of videos, if any.
    """
    if sheet_header and len(sheet_header.names) > 1 and not NUMBER.fullmatch(sheet_header.names[0]):
        return _read_table(path, lines, sheet_header) if _is_table_header(path, lines, sheet_header) else None
    sample = [(index, line) for index, line in enumerate(lines[:HEADER_SEARCH_LINES]) if re.search(r"\w", line)]
    for (index, line), (_, next_line) in pairwise(sample):
        for header in list_header_candidates(index, line, SEPARATORS + " "):
            if NUMERIC_ROW.search(next_line) and _is_table_header(path, lines, header):
                return _read_table(path, lines, header)
    return _read_label_lines(path, lines)


def _is_flag(cell: str) -> bool:
    text = cell.lower()
    return text in PRESENT_VALUES or text in ABSENT_VALUES or _is_unlabelled(cell)


def _is_unlabelled(cell: str) -> bool:
    return cell in UNLABELLED_VALUES or bool(MISSING_VALUE.fullmatch(cell))


def _has_runs(cells: Sequence[str]) -> bool:
    return len(cells) >= MIN_MEAN_RUN_LENGTH * sum(1 for _ in groupby(cells)) > 0


def _find_position_index(names: Sequence[str]) -> int | None:
    """Return the index of the column of times, or else of frame numbers, or else of row numbers."""
    headers = [normalize_header(name) for name in names]
    for pattern in (TIME_HEADER, FRAME_HEADER, ROW_NUMBER_HEADER):
        for index, header in enumerate(headers):
            if pattern.fullmatch(header):
                return index
    return None


def _is_table_header(path: Path, lines: list[str], header: Header) -> bool:
    """Return whether `header` names columns of class flags, or a column of increasing positions and some labels."""
    names = header.names
    if not any(names) or any(map(NUMBER.fullmatch, names)) or len(names) > 1000:
        return False
    sample_lines = lines[: header.data_start + SAMPLE_ROW_COUNT]
    rows = [cells for _, cells in split_lines(path, sample_lines, header.separator, header.data_start)]
    if len(rows) < MIN_MEAN_RUN_LENGTH or len(rows[0]) != len(names):
        return False
    if all(_is_flag(cell) for cells in rows[:FLAG_ROW_COUNT] for cell in cells):
        return any(NUMBER.fullmatch(cell) or cell.lower() in ("true", "false") for cell in rows[0])
    position_index = _find_position_index(names)
    roles = header.roles
    if position_index is None or len(names) < 2 or roles & {"start", "end", "duration", "youtube", "split"}:
        return False
    positions = [cells[position_index] for cells in rows[:3] if len(cells) == len(names)]
    if not any(cell[:1].isdecimal() for cell in positions) or len(set(positions)) < len(positions):
        return False
    name_index = _find_name_index(names)
    if name_index is None:
        return any(_has_runs([cells[index] for cells in rows if index < len(cells)]) for index in range(len(names)))
    is_row_number = ROW_NUMBER_HEADER.fullmatch(normalize_header(names[position_index]))
    return not is_row_number and _has_runs([cells[name_index] for cells in rows if name_index < len(cells)])


def _find_name_index(names: Sequence[str]) -> int | None:
    # `clip` is also a class of surgical actions, so only a leading column names the video.
    return next((index for index, name in enumerate(names[:2]) if get_header_role(name) in ("path", "id")), None)


def _read_table(path: Path, lines: list[str], header: Header) -> FrameTable:
    line_numbers = []
    columns: list[list[str]] = [[] for _ in header.names]
    distinct_cells: dict[str, str] = {}  # shares the strings, which nearly all repeat
    for line_number, cells in split_lines(path, lines, header.separator, header.data_start):
        if len(cells) < len(columns) or any(cells[len(columns) :]):
            message = f"{len(cells)} cells, where the header has {len(columns)}. Correct the row."
            raise build_file_error(path, line_number, message)
        line_numbers.append(line_number)
        for column, cell in zip(columns, cells, strict=False):
            column.append(distinct_cells.setdefault(cell, cell) if len(cell) > 1 else cell)
    has_only_flags = all(_is_flag(cell) for column in columns for cell in column[:FLAG_ROW_COUNT])
    position_index = None if has_only_flags else _find_position_index(header.names)
    name_index = None if has_only_flags else _find_name_index(header.names)
    label_columns: list[tuple[str, Sequence[str]]] = [
        (name, column)
        for index, (name, column) in enumerate(zip(header.names, columns, strict=True))
        if name and name[0] != "#" and index != name_index and (has_only_flags or _find_position_index([name]) is None)
        if not METADATA_HEADER.fullmatch(normalize_header(name)) or set(column[:SAMPLE_ROW_COUNT]) <= {"0", "1"}
    ]
    table = FrameTable(line_numbers, label_columns, names=() if name_index is None else columns[name_index])
    if position_index is None:
        return table
    return table._replace(position_header=header.names[position_index], positions=columns[position_index])


def _read_label_lines(path: Path, lines: list[str]) -> FrameTable | None:
    """Read one label a line, each optionally after its frame number, or all labels in one line."""
    entries = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()[:1] not in ("", "#")]
    if len(entries) == 1:
        entries = [(entries[0][0], label) for label in re.split(r"[\s,]+", entries[0][1])]
    line_numbers = [number for number, _ in entries]
    labels = [text for _, text in entries]
    if all(map(NUMBERED_LINE.fullmatch, labels[:SAMPLE_ROW_COUNT])) and not _has_runs(labels):
        pairs = [match.groups() if (match := NUMBERED_LINE.fullmatch(text)) else (text, "") for text in labels]
        labels = [label for _, label in pairs]
        is_valid = _has_runs(labels) and not any(map(NUMBERED_LINE.fullmatch, set(labels)))
        return FrameTable(line_numbers, [("", labels)], "frame", [frame for frame, _ in pairs]) if is_valid else None
    counts = Counter(labels)
    repeated_labels = [label for label, count in counts.items() if count > 1]
    title_count = next((index for index, label in enumerate(labels) if counts[label] > 1), 0)
    if title_count > MAX_TITLE_LINES or not _has_runs(labels[title_count:]):
        return None
    if any(get_suffix(label) in VIDEO_SUFFIXES for label in counts):
        return None
    if any(re.search(r"\w\s*[\t,;]\s*\w", label) for label in repeated_labels):  # a table with no header
        return None
    line_numbers = line_numbers[title_count:]
    steps = [second - first for first, second in pairwise(line_numbers)]
    if len(set(steps)) > 1:
        message = "an empty line could be a frame or not. Delete it, or write `background` for a frame with no event."
        raise build_file_error(path, line_numbers[steps.index(max(steps))] + 1, message)
    unquoted_labels = {label: label.rstrip(",;").removeprefix('"').removesuffix('"') for label in counts}
    return FrameTable(line_numbers, [("", [unquoted_labels[label] for label in labels[title_count:]])])


def parse_frame_table(path: Path, table: FrameTable, context: ReadContext) -> list[AnnotationRow]:
    """Return an event for each run of frames that have one class."""
    tracks = [_encode_column(path, table, *column, context) for column in _select_columns(table, context)]
    if not tracks:
        raise build_file_error(path, 0, "has no column of labels. Add one, or remove the # before its name.")
    indices_by_name = defaultdict(list)
    for index, name in enumerate(table.names):
        indices_by_name[name].append(index)
    rows: list[AnnotationRow] = []
    for name, indices in indices_by_name.items():
        rows += _build_rows(path, table, tracks, np.array(indices), context.register_video(path, name), context)
    if not table.names:
        name = context.register_video(path, FILE_NAME_SUFFIX.sub("", path.stem), path.stem)
        rows += _build_rows(path, table, tracks, np.arange(len(table.line_numbers)), name, context)
    return rows


def _select_columns(table: FrameTable, context: ReadContext) -> list[tuple[str, Sequence[str]]]:
    """Return the table's label columns without those of other text, such as notes, beside classes or a named label."""
    text_headers = [
        header
        for header, cells in table.label_columns
        if not _is_label_header(header)
        and not all(_is_flag(cell) or re.match(r"-?[\d.]", cell) for cell in cells[:FLAG_ROW_COUNT])
    ]
    if len(text_headers) == len(table.label_columns):
        return table.label_columns
    context.add_note("Columns of text that are not used. Name one `label` to use it", *text_headers)
    return [(header, cells) for header, cells in table.label_columns if header not in text_headers]


def _is_label_header(header: str) -> bool:
    return not header or bool(LABEL_HEADER.fullmatch(normalize_header(header)))


class _Track(NamedTuple):
    name: str
    labels: list[str]  # by code; "" is no event
    codes: np.ndarray  # (row_count,); -1 for a frame that is not labelled


def _encode_column(path: Path, table: FrameTable, header: str, cells: Sequence[str], context: ReadContext) -> _Track:
    values = list(dict.fromkeys(cells))
    other_values = [value for value in values if not _is_flag(value)]
    if _is_label_header(header) or (other_values and not any(re.match(r"-?[\d.]", value) for value in values)):
        labels = [re.sub(r"^(\d+)\.0$", r"\1", value) for value in values]
        track_name = header
    elif other_values:
        message = (
            f"the column `{header}` has {other_values[0]!r}, where a class has 0 or 1. Correct the cell, name the "
            "column `label` if it numbers the classes, or put # before its name to ignore it."
        )
        raise build_file_error(path, table.line_numbers[cells.index(other_values[0])], message)
    else:
        labels = [header if value.lower() in PRESENT_VALUES else "" for value in values]
        track_name = ""
    if not context.keeps_background and any(label.lower() == "background" for label in labels):
        labels = ["" if label.lower() == "background" else label for label in labels]
        context.add_warning(
            "Files whose `background` frames are read as having no event. If they are only unlabelled, as in daart, "
            "train with --set dataset.gaps_are_nothing=false",
            path.name,
        )
    label_codes = {label: code for code, label in enumerate(labels)}
    codes = {
        value: -1 if _is_unlabelled(value) else label_codes[label] for value, label in zip(values, labels, strict=True)
    }
    return _Track(track_name, labels, np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells)))


def _parse_positions(path: Path, table: FrameTable, indices: np.ndarray) -> np.ndarray:
    """Return the increasing frame numbers or seconds of the rows at `indices`."""
    if not table.positions:
        return np.arange(len(indices), dtype=float)
    units_per_second = Column(table.position_header, 0).units_per_second
    positions = np.empty(len(indices))
    previous_position = -1.0
    for number, index in enumerate(indices.tolist()):
        cell = table.positions[index]
        try:
            position = float(cell) / units_per_second if cell.isdecimal() else parse_seconds(cell, units_per_second)
        except ValueError:
            position = None
        if position is None or not previous_position < position < np.inf:
            message = f"{cell!r} is not a frame number or time after that of the row before. Correct or sort the rows."
            raise build_file_error(path, table.line_numbers[index], message)
        positions[number] = previous_position = position
    return positions


def _convert_frames(path: Path, name: str, frames: np.ndarray, is_contiguous: bool, context: ReadContext) -> np.ndarray:
    """Return the seconds at which `frames` start. They are (2, row_count): each row's first frame, and its end."""
    if context.options.fps:
        return frames / context.options.fps
    info = context.get_video_info(name)
    if not info:
        raise MissingVideoError(
            f"{path} labels frames but gives no frame rate, and no readable video is named {name}. "
            f"Put the video beside it or under --root, or give {FPS_OPTION}=RATE."
        )
    tolerance = max(2, FRAME_COUNT_TOLERANCE * info.frame_count)
    last_start, last_end = frames[:, -1]
    if last_start >= info.frame_count + tolerance or (is_contiguous and last_end < info.frame_count - tolerance):
        message = (
            f"labels {last_end:,.0f} frames, but {name} has {info.frame_count:,}, at {info.frame_rate:g} a second. "
            f"Give the labels' rate with {FPS_OPTION}=RATE: "
            f"at {last_end / info.duration:.4g}, they would cover the whole video."
        )
        raise build_file_error(path, 0, message)
    return np.interp(frames, np.arange(info.frame_count + 1), info.frame_boundaries)


def _find_runs(codes: np.ndarray, has_gap: np.ndarray) -> Iterator[tuple[int, int]]:
    """Return the first and last index of each run of equal `codes`. `has_gap` (n - 1,) also ends a run."""
    boundaries = np.flatnonzero((codes[1:] != codes[:-1]) | has_gap)
    return zip([0, *(boundaries + 1).tolist()], [*boundaries.tolist(), len(codes) - 1], strict=True)


def _build_rows(
    path: Path, table: FrameTable, tracks: Sequence[_Track], indices: np.ndarray, name: str, context: ReadContext
) -> Iterator[AnnotationRow]:
    """Yield the rows of the video `name`, whose frames are the table's rows at `indices`."""
    positions = _parse_positions(path, table, indices)
    are_times = bool(TIME_HEADER.fullmatch(normalize_header(table.position_header)))
    if not are_times and positions[0] == 1:  # the frames are numbered from 1
        positions -= 1
    steps = np.diff(positions)
    step = float(np.median(steps)) if len(steps) else 0
    regular_count = np.count_nonzero(np.abs(steps - step) <= max(0.1 * step, TIME_ROUNDING))
    if not step or regular_count < MIN_REGULAR_FRACTION * len(steps):
        message = (
            f"the rows of {name} are not evenly spaced in `{table.position_header}`, so they are not its frames. "
            "If they are events, give each a `start` and an `end` in seconds."
        )
        raise build_file_error(path, table.line_numbers[indices[0]], message)
    has_gap = steps > 1.5 * step
    times = np.stack(
        [positions, np.append(np.where(has_gap, positions[:-1] + step, positions[1:]), positions[-1] + step)]
    )
    is_contiguous = positions[0] <= step and not has_gap.any()
    starts, ends = times if are_times else _convert_frames(path, name, times, is_contiguous, context)
    video = build_video_row(name, path.name)
    yield video
    is_labelled = np.ones(len(indices), bool)
    for track in tracks:
        codes = track.codes[indices]
        is_labelled &= codes >= 0
        for first, last in _find_runs(codes, has_gap):
            if codes[first] >= 0 and (label := track.labels[codes[first]]) and starts[first] < ends[last]:
                line = table.line_numbers[indices[first]]
                yield build_event_row(
                    video, label, float(starts[first]), float(ends[last]), line=line, track=track.name
                )
    info = context.get_video_info(name)
    if not (is_contiguous and is_labelled.all()) or (info and ends[-1] < info.duration - END_TOLERANCE):
        for first, last in _find_runs(is_labelled, has_gap):
            if is_labelled[first] and starts[first] < ends[last]:
                yield build_event_row(video, CHECKED_LABEL, float(starts[first]), float(ends[last]), kind="checked")
