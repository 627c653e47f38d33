"""Convert the rows of annotation lists to videos, with their labels, ids, groups and files."""

import os
import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from math import inf
from pathlib import Path

from pipeline.annotations.cells import MISSING_VALUE
from pipeline.annotations.class_index import read_class_names
from pipeline.annotations.context import AnnotationOptions, ReadContext
from pipeline.annotations.directory import read_directory_rows
from pipeline.annotations.errors import MissingVideoError, build_file_error
from pipeline.annotations.names import compute_spelling_key, get_suffix, normalize_class_name, summarize_names
from pipeline.annotations.reader import read_annotation_rows
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.times import MeasureDurations, check_ambiguous_times, check_missing_times, remove_empty_spans
from pipeline.annotations.tool_rows import widen_points
from pipeline.datasets.assembly import has_multiple_labels
from pipeline.datasets.checked_segments import fill_checked_splits, is_checked_row
from pipeline.datasets.file_finder import FileFinder
from pipeline.datasets.file_listing import FileListing, scan_directory_tree
from pipeline.datasets.file_names import get_parent_name, parse_source_video
from pipeline.datasets.groups import GroupResolver
from pipeline.datasets.types import DatasetNotFoundError, ListedSpan, Video
from pipeline.datasets.video_info import read_video_info
from pipeline.datasets.video_locator import VideoLocator
from vigat.errors import VigatError
from vigat.temporal.events import Event
from vigat.video.formats import VIDEO_SUFFIXES

type JoinFiles = Callable[[list[AnnotationRow], list[str | None]], tuple[list[AnnotationRow], list[str | None]]]


@dataclass(frozen=True)
class ListOptions:
    uses_segments: bool = False  # a JSON's segments are events; otherwise only their labels are used
    expands_segments: bool = False  # each segment becomes a separate video, like a row of a sheet
    clip_segments: bool = False  # clip or remove invalid spans instead of raising an error
    checked_labels: Collection[str] = ()  # the labels that mark a checked segment of a recording
    is_legacy: bool = False  # group and validate rows as release 0.2.0 did
    annotations: AnnotationOptions = field(default_factory=AnnotationOptions)
    keeps_background: bool = False  # a per-frame label `background` is a class
    measure_durations: MeasureDurations = lambda paths: {}
    get_previous_paths: Callable[[], Mapping[str, str]] = dict  # the file that each listed name last resolved to
    join_files: JoinFiles | None = None  # moves the rows of consecutive files, and their paths, to one recording


class ListReader:
    """Reads the lists of one dataset, and accumulates what later steps need. The root is scanned at most once."""

    def __init__(self, root: Path, options: ListOptions | None = None) -> None:
        self.root = root
        self.options = options or ListOptions()
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.spans: list[ListedSpan] = []
        self.explicit_groups: set[str] = set()  # the groups that the lists name
        self.class_order: dict[str, int] = {}  # the number of each class in classInd.txt
        self.missing_paths: set[str] = set()  # the previous paths of listed names that have no file now
        self.splitless_names: list[str] = []  # rows with no label and no split, in a list that has labels and splits
        # Whether a row may have no label depends on the whole dataset, so these two errors are deferred.
        self.unlabelled_span_error: VigatError | None = None  # for the first timed row that has no label
        self._unlabelled_row_error: VigatError | None = None  # for the first row of train or val that has no label
        self._finder = FileFinder(root)
        self._tool_paths: dict[str, str | None] = {}  # by name, for the rows of annotation tools
        self._resolver = GroupResolver()
        self._file_names: dict[str, str] = {}  # by video id
        self._first_names: dict[str, str] = {}  # by path
        self._first_ids: dict[tuple[str, float | None, float | None], str] = {}  # by file name and span
        self._unassigned_ids: set[str] = set()  # videos with no label, in a list that has labels and no splits
        self._segments_by_id: dict[str, tuple[Event, ...]] = {}
        self._timed_ids: set[str] = set()  # videos that are spans of a longer file

    @property
    def listing(self) -> FileListing:
        return self._finder.listing

    def find_lists(self, pattern: str) -> list[Path]:
        """Return the files whose names match `pattern` in any letter case, at the smallest depth that has one."""
        regex = re.compile(pattern, re.IGNORECASE)
        matches = [path for path in self._text_files if regex.fullmatch(posixpath.basename(path))]
        min_depth = min((path.count("/") for path in matches), default=0)
        return [self.root / path for path in matches if path.count("/") == min_depth]

    @cached_property
    def _text_files(self) -> list[str]:
        return [path for path in self.listing.other_files if path.lower().endswith((".csv", ".txt", ".json"))]

    def read_list(self, source: Path, split: str | None = None, *, require_header: bool = False) -> list[Video]:
        """Return a video for each row of the list at `source`, or of the annotation files in that directory.

        With `split`, all videos belong to that split. If the list has several splits, only that one's rows are read.
        """
        rows = self._convert_tool_rows(self._read_rows(source, require_header))
        rows = fill_checked_splits(rows, self.options.checked_labels)
        listed_splits = {row.split for row in rows} - {None}
        if split and (len(listed_splits) > 1 or (listed_splits and source.suffix.lower() == ".json")):
            rows = [row for row in rows if row.split == split]
            if not rows and split != "test":
                self.notes.append(f"{source} has no rows in the {split} split.")
        if split in ("train", "val") and all(map(_is_bare_id, rows)):
            rows = self._select_kinetics_rows(source, rows)
        rows = self._prepare_spans(source, rows)
        paths = self._resolve_paths(source, rows)
        check_ambiguous_times(source, rows, paths, self.options.measure_durations)
        if self.options.join_files:
            rows, paths = self.options.join_files(rows, paths)
        file_names, groups = self._resolve_names_and_groups(source, rows, paths)
        class_names = self._resolve_numeric_labels(source, rows)
        has_labels = any(row.labels for row in rows)
        has_times = any(row.is_timed for row in rows)
        # Otherwise the names are the ids of imported features, which a total's row cannot be distinguished from.
        names_files = any(paths) or any(row.is_youtube or get_suffix(row.name) in VIDEO_SUFFIXES for row in rows)
        videos = []
        for row, path, file_name, group in zip(rows, paths, file_names, groups, strict=True):
            labels = tuple(class_names[label] for label in row.labels) if class_names else row.labels
            explicit_split = split or row.split
            video_split = explicit_split or ("train" if labels else "test")
            if split and not has_labels:
                directory_name = get_parent_name(_get_posix_name(row))
                labels = (normalize_class_name(directory_name),) if directory_name else ()
            if labels and listed_splits and not explicit_split:
                message = f"{row.name} has no split, unlike other rows. Write train, val or test."
                raise build_file_error(source, row.line, message)
            if _is_kinetics_clip(row):
                video = self._build_kinetics_clip(row, video_split, labels)
            else:
                video = _build_video(row, path, file_name, video_split, labels, group)
            if row.is_timed and path and not row.id:
                video = video._replace(id=self._first_ids.setdefault((file_name, row.start, row.end), video.id))
            if not labels and video_split != "test" and not self._unlabelled_row_error:
                message = f"{row.name} is in {video_split} but has no `label`. Add one, or delete the row."
                self._unlabelled_row_error = build_file_error(source, row.line, message)
            if has_labels and not labels and not explicit_split:
                if names_files and not video.path and get_suffix(row.name) not in VIDEO_SUFFIXES:
                    message = f"{row.name!r} has no label and no file. If the row is a total, delete it."
                    raise build_file_error(source, row.line, message)
                if listed_splits:
                    self.splitless_names.append(row.name)
                else:
                    self._unassigned_ids.add(video.id)
            if has_labels and row.is_timed and not row.is_prediction and explicit_split != "test":
                self._record_unlabelled_span(source, row, labels)
            self._file_names[video.id] = file_name
            self._record_times(source, row, video, has_times)
            videos.append(video)
        return videos

    def read_resolved_rows(self, source: Path) -> tuple[list[AnnotationRow], list[str | None]]:
        """Return the rows of a list or a directory of annotation files, with valid spans, and each row's file."""
        rows = self._prepare_spans(source, self._read_rows(source, require_header=True))
        if not rows:
            raise build_file_error(source, 0, "has no file of an annotation tool. Name the file to read.")
        paths = self._resolve_paths(source, rows)
        check_ambiguous_times(source, rows, paths, self.options.measure_durations)
        check_missing_times(source, rows, [(row.name, row.kind, row.track, row.labels) for row in rows])
        return rows, paths

    def _read_rows(self, source: Path, require_header: bool) -> list[AnnotationRow]:
        is_directory = source.is_dir()
        # A directory of annotation files alone, such as groundTruth/, lies beside that of the videos.
        is_beside_videos = is_directory and source == self.root and not self.listing.videos
        locator = VideoLocator(FileFinder(Path(os.path.abspath(source)).parent) if is_beside_videos else self._finder)
        context = ReadContext(
            source if is_directory else source.parent,
            self.options.annotations,
            locator.find_video,
            cache(read_video_info),
            self.options.keeps_background,
        )
        try:
            if is_directory:
                listing = self.listing if source == self.root else scan_directory_tree(source)
                rows = read_directory_rows(source, listing.other_files, context)
            else:
                rows = read_annotation_rows(source, self.notes, require_header=require_header, context=context)
        except MissingVideoError as error:
            raise DatasetNotFoundError(str(error)) from error
        self.notes += context.format_notes()
        self.warnings += context.format_warnings()
        self._tool_paths |= context.paths
        return rows

    def _convert_tool_rows(self, rows: list[AnnotationRow]) -> list[AnnotationRow]:
        """Return `rows` with point events as spans, and with checked segments under the label that marks them."""
        if all(row.kind == "state" for row in rows):
            return rows
        seconds = self.options.annotations.point_seconds
        point_labels = sorted({label for row in rows if row.kind == "point" for label in row.labels})
        description = f"Point events, read as spans of up to {seconds:g} s (annotations.point_seconds)"
        self.notes += summarize_names(description, point_labels)
        checked_labels = tuple(self.options.checked_labels)[:1]
        rows = [
            row._replace(labels=checked_labels) if row.kind == "checked" else row
            for row in rows
            if row.kind != "checked" or checked_labels
        ]
        return widen_points(rows, seconds)

    def get_file_names(self, videos: list[Video]) -> dict[str, str]:
        """Return the listed file name of each of `videos`, by id. A video that is in no list is named by its id."""
        return {video.id: self._file_names.get(video.id, video.id) for video in videos}

    def get_events_by_id(self, videos: list[Video]) -> dict[str, list[Event]]:
        """Return the events of each of `videos` that has times, in the current spelling of its labels."""
        events_by_id: dict[str, list[Event]] = {}
        for video in videos:
            if video.id in self._timed_ids:
                events_by_id[video.id] = [Event(label, video.start or 0, video.end or inf) for label in video.labels]
            elif video.id in self._segments_by_id:
                labels_by_key = {compute_spelling_key(label): label for label in video.labels}
                keyed_events = [(compute_spelling_key(event.label), event) for event in self._segments_by_id[video.id]]
                events_by_id[video.id] = [
                    event._replace(label=labels_by_key[key]) for key, event in keyed_events if key in labels_by_key
                ]
        return events_by_id

    def resolve_unlabelled_videos(self, videos: list[Video], allows_negatives: bool) -> list[Video]:
        """Return `videos`, with those that have no label used either as negative examples or as unlabelled data.

        With `allows_negatives`, or if some video has several labels, they are negatives, and those with no split move
        to train. Otherwise they stay in test, and one that is listed in train or val raises VigatError.
        """
        if not (self._unlabelled_row_error or self._unassigned_ids):
            return videos
        if allows_negatives or has_multiple_labels(videos):
            return [video._replace(split="train") if video.id in self._unassigned_ids else video for video in videos]
        if self._unlabelled_row_error:
            raise self._unlabelled_row_error
        return videos

    def _record_unlabelled_span(self, source: Path, row: AnnotationRow, labels: tuple[str, ...]) -> None:
        """Set `unlabelled_span_error` if `row` is the first span whose `labels` are empty or only placeholders."""
        if self.unlabelled_span_error or not all(map(MISSING_VALUE.fullmatch, labels)):
            return
        detail = f" ({labels[0]!r} is a missing value)" if labels else ""
        message = f"this span of {row.name} has times but no `label`{detail}. Add its label, or delete the row."
        self.unlabelled_span_error = build_file_error(source, row.line, message)

    def _record_times(self, source: Path, row: AnnotationRow, video: Video, list_has_times: bool) -> None:
        """Store the row's span or segments, for `get_events_by_id` and for validation against its file's duration."""
        times: list[tuple[float | None, float | None]] = [(event.start, event.end) for event in row.segments]
        if row.segments:
            self._segments_by_id[video.id] = row.segments
        if row.is_timed:
            self._timed_ids.add(video.id)
        is_event = video.labels and not (row.is_prediction or is_checked_row(row, self.options.checked_labels))
        if row.is_timed or (list_has_times and is_event):
            times.append((row.start, row.end))
        if video.path:
            self.spans += [ListedSpan(video.id, source, row.line, row.name, video.path, *pair) for pair in times]

    def _prepare_spans(self, source: Path, rows: list[AnnotationRow]) -> list[AnnotationRow]:
        """Return the rows with valid spans, and with their segments in the form that the options specify."""
        if not self.options.uses_segments:
            rows = [row._replace(segments=()) if row.segments else row for row in rows]
        if self.options.is_legacy:
            return rows
        rows = remove_empty_spans(source, rows, self.options.clip_segments, self.warnings)
        return [span for row in rows for span in _expand_segments(row)] if self.options.expands_segments else rows

    def _resolve_paths(self, source: Path, rows: list[AnnotationRow]) -> list[str | None]:
        """Return each row's file, or None. In a list with times, all names of one file give one path."""
        has_times = any(row.is_timed for row in rows) and not self.options.is_legacy
        paths_by_name = self._tool_paths.copy()
        paths: list[str | None] = []
        for row in rows:
            if _is_kinetics_clip(row):
                paths.append(None)
                continue
            name = _get_posix_name(row)
            if name not in paths_by_name:
                is_unique_name = parse_source_video(name) is not None
                paths_by_name[name] = self._finder.find_file(source, row.line, name, is_unique_name)
                if has_times and row.line and not paths_by_name[name]:  # a JSON's ids may differ by case alone
                    paths_by_name[name] = self._finder.find_file_ignoring_case(name)
            paths.append(paths_by_name[name] or self._restore_missing_path(row))
        return self._resolver.resolve_links(paths) if has_times else paths

    def _restore_missing_path(self, row: AnnotationRow) -> str | None:
        """Return the previous path of the row's file, so that its rows stay together while it is unreachable."""
        path = self._previous_paths.get(_get_posix_name(row)) or self._previous_paths.get(row.id)
        if not path or (os.path.isabs(path) and os.path.exists(path)):  # a relative one is the id of imported features
            return None
        self.missing_paths.add(path)
        return path

    @cached_property
    def _previous_paths(self) -> Mapping[str, str]:
        return self.options.get_previous_paths()

    def _resolve_names_and_groups(
        self, source: Path, rows: list[AnnotationRow], paths: list[str | None]
    ) -> tuple[list[str], list[str]]:
        """Return each row's file name, which is the first that the lists give its file, and its group or ""."""
        file_names = [_get_posix_name(row) for row in rows]
        groups = [row.group for row in rows]
        if not self.options.is_legacy:
            file_names = [
                self._first_names.setdefault(path, name) if path else name
                for path, name in zip(paths, file_names, strict=True)
            ]
            groups = self._resolver.resolve_groups(rows, file_names)
            # A checked segment is expected to contain events, so it is compared only with other such segments.
            are_checked = [is_checked_row(row, self.options.checked_labels) for row in rows]
            check_missing_times(source, rows, list(zip(file_names, are_checked, strict=True)))
        self.explicit_groups.update(groups)
        return file_names, groups

    def _select_kinetics_rows(self, source: Path, id_rows: list[AnnotationRow]) -> list[AnnotationRow]:
        """Return the rows of the Kinetics tables, with labels and spans, for the bare YouTube ids in `id_rows`."""
        requested_ids = {row.name for row in id_rows}
        pattern = r".*(train|val).*\.csv"
        tables = self.find_lists(pattern) or ListReader(source.parent).find_lists(pattern)
        rows = [
            row
            for table in tables
            for row in read_annotation_rows(table, [])
            if row.is_youtube and row.name in requested_ids
        ]
        if not (tables or self.root.is_dir()):
            raise DatasetNotFoundError(
                f"{source} has no labels, and {self.root}, which should contain them, does not exist."
            )
        if id_rows and not rows:
            raise build_file_error(
                source,
                0,
                "has no labels, and no Kinetics CSV lists its videos. Add a `label` column or, "
                f"for YouTube ids, put the Kinetics-400 CSVs under {self.root}.",
            )
        unknown_ids = sorted(requested_ids - {row.name for row in rows})
        self.warnings += summarize_names(f"Ids of {source.name} that are in no Kinetics CSV, skipped", unknown_ids)
        return rows

    def _resolve_numeric_labels(self, source: Path, rows: list[AnnotationRow]) -> dict[str, str]:
        """Return the class name of each label, if all are numbers and there is a classInd.txt. Otherwise return {}."""
        labels = {label for row in rows for label in row.labels}
        if not labels or not all(map(str.isdecimal, labels)):
            return {}
        sibling_path = source.with_name("classInd.txt")
        index_paths = [sibling_path] if sibling_path.is_file() else self.find_lists(r"classInd\.txt")
        if not index_paths:
            return {}
        class_names = read_class_names(index_paths[0])
        self.class_order |= {name: number for number, name in class_names.items()}
        if unknown_labels := {label for label in labels if int(label) not in class_names}:
            row = next(row for row in rows if unknown_labels.intersection(row.labels))
            label = min(unknown_labels.intersection(row.labels))
            message = f"class {label} is not in {index_paths[0]}. Correct one of the two files."
            raise build_file_error(source, row.line, message)
        return {label: class_names[int(label)] for label in labels}

    def _build_kinetics_clip(self, row: AnnotationRow, split: str, labels: tuple[str, ...]) -> Video:
        """Return the row's video: a trimmed clip if one exists, or else a span of the file named by its YouTube id."""
        assert row.start is not None and row.end is not None
        start = int(row.start)
        end = int(row.end)
        clip_id = f"{row.name}_{start:06}_{end:06}"
        files = self._finder.videos_by_stem
        trimmed_files = files.get(clip_id) or files.get(f"{clip_id}_frames") or files.get(f"{row.name}_{start}_{end}")
        if trimmed_files:
            return Video(clip_id, self.listing.prefix + trimmed_files[0], split, labels, row.name)
        source_files = files.get(row.name) or files.get(f"v_{row.name}")
        if source_files:
            path = self.listing.prefix + source_files[0]
            return Video(clip_id, path, split, labels, row.name, row.start, row.end, maybe_cut=True)
        return Video(clip_id, None, split, labels, row.name)


def _is_kinetics_clip(row: AnnotationRow) -> bool:
    return row.is_youtube and row.start is not None


def _is_bare_id(row: AnnotationRow) -> bool:
    """Return whether `row` has no source of a label: no label cell, no directory, and no Kinetics table."""
    return not (row.labels or row.is_youtube or "/" in _get_posix_name(row))


def _expand_segments(row: AnnotationRow) -> list[AnnotationRow]:
    """Return a timed row for each segment, and an untimed one for any label that has no segment."""
    if not row.segments:
        return [row]
    rows = [
        row._replace(labels=(event.label,), start=event.start, end=event.end, segments=()) for event in row.segments
    ]
    untimed_labels = tuple(sorted(set(row.labels) - {event.label for event in row.segments}))
    if untimed_labels:
        rows.append(row._replace(labels=untimed_labels, segments=()))
    return rows


def _build_video(
    row: AnnotationRow, path: str | None, file_name: str, split: str, labels: tuple[str, ...], group: str
) -> Video:
    """Return a row's video. `file_name` is the first name that the lists give its file, and the default group."""
    listed_name = _get_posix_name(row)
    is_alias = file_name != listed_name
    # A name with no video suffix is an id, and is not normalised: `a/../b` differs from `b`.
    name = listed_name if get_suffix(listed_name) in VIDEO_SUFFIXES else row.name
    span = "" if row.start is None and row.end is None else f"@{row.start or 0.0}-{row.end or ''}"
    group = group or parse_source_video(file_name) or (file_name if is_alias else name)
    listed_as = listed_name + span if row.id else None
    return Video(row.id or name + span, path, split, labels, group, row.start, row.end, listed_as=listed_as)


def _get_posix_name(row: AnnotationRow) -> str:
    return posixpath.normpath(row.name.replace("\\", "/"))
