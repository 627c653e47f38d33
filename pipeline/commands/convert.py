"""`convert`: annotations or detected events, from any readable format to our CSV, BORIS, ELAN or Label Studio."""

import gzip
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from pipeline.annotations.context import AnnotationOptions, VideoInfo
from pipeline.annotations.errors import build_file_error
from pipeline.annotations.names import summarize_names
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.times import END_TOLERANCE
from pipeline.annotations.tool_rows import widen_points
from pipeline.annotations.writers.boris import encode_boris_project
from pipeline.annotations.writers.elan import encode_elan_document
from pipeline.annotations.writers.label_studio import encode_labeling_config, encode_tasks, find_video_directory
from pipeline.annotations.writers.sheet import encode_sheet
from pipeline.annotations.writers.videos import AnnotatedVideo, LabelledEvent, collect_variables, list_labels
from pipeline.config import load, read_overrides
from pipeline.datasets.list_reader import ListOptions, ListReader
from pipeline.datasets.video_info import read_video_info
from pipeline.options import Options
from pipeline.output.directory import OutputDirectory
from pipeline.output.events import make_unique_names
from pipeline.output.predictions import format_count
from pipeline.run_stats import Result, RunStats
from vigat.errors import VigatError

FORMATS_BY_SUFFIX = {".boris": "boris", ".boris.gz": "boris", ".eaf": "elan", ".json": "label-studio"}
UNWRITABLE_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".tsv")
MIN_DURATION = 0.001  # seconds: the resolution of BORIS and ELAN


def run_convert(options: Options, stats: RunStats, source: Path, out: Path, output_format: str | None) -> Result:
    stats.interrupt_message = "The same command starts again."
    output_format = output_format or _infer_format(out)
    config = load(read_overrides(options.config, options.assignments))
    annotation_options = AnnotationOptions(**config.annotations.model_dump())
    list_options = ListOptions(
        uses_segments=True,
        expands_segments=True,
        clip_segments=config.dataset.clip_segments,
        annotations=annotation_options,
        keeps_background=not config.dataset.background_is_nothing,
    )
    reader = ListReader(options.root or (source if source.is_dir() else source.parent), list_options)
    rows, paths = reader.read_resolved_rows(source)
    stats.add_warnings(reader.warnings)
    out = Path(os.path.abspath(out))
    paths_by_name = {_format_path(row.name, path, out.parent): path for row, path in zip(rows, paths, strict=True)}
    rows = [row._replace(name=_format_path(row.name, path, out.parent)) for row, path in zip(rows, paths, strict=True)]
    unlabelled_spans = [f"{row.name} at {row.start or 0:g} s" for row in rows if row.is_timed and not row.labels]
    effect = "which `--dataset` rejects" if output_format == "csv" else "omitted"
    stats.add_warnings(summarize_names(f"Spans with no label, {effect}", unlabelled_spans))
    if output_format == "csv":
        files = {out: encode_sheet(rows)}
        instructions: list[str] = []
    else:
        missing_names = [name for name, path in paths_by_name.items() if not path]
        stats.add_warnings(
            summarize_names("Videos that were not found. Give their directory with --root", missing_names)
        )
        rows = _widen_unsupported_points(rows, output_format, annotation_options.point_seconds, reader.notes)
        videos = _group_by_video(source, rows, paths_by_name, stats)
        videos = _continue_in_next_files(videos, config.compute.decode_timeout, stats)
        files, instructions = _encode_files(videos, out, output_format, annotation_options)
    _write_files(files)
    event_count = sum(len(row.labels) for row in rows if row.kind != "checked")
    summary = f"{format_count(event_count, 'event')} of {format_count(len(paths_by_name), 'video')} written to {out}."
    return {
        "format": output_format,
        "files": [*map(str, files)],
        "videos": len(paths_by_name),
        "events": event_count,
        "classes": sorted({label for row in rows if row.kind != "checked" for label in row.labels}),
        "notes": reader.notes,
        "notice": "\n".join([*reader.notes, summary, *instructions]),
        "warnings": stats.warnings,
    }


def _infer_format(out: Path) -> str:
    name = out.name.lower()
    if name.endswith(UNWRITABLE_SUFFIXES):
        raise VigatError(f"{out}: `convert` does not write {out.suffix} files. Name a .csv file, or give --to.")
    return next((value for suffix, value in FORMATS_BY_SUFFIX.items() if name.endswith(suffix)), "csv")


def _format_path(name: str, path: str | None, directory: Path) -> str:
    """Return `path` relative to `directory` if it lies inside, and otherwise absolute. With no file, return `name`."""
    return path.removeprefix(os.path.join(directory, "")) if path else name


def _widen_unsupported_points(
    rows: list[AnnotationRow], output_format: str, seconds: float, notes: list[str]
) -> list[AnnotationRow]:
    """Give point events a duration, except in BORIS for a class that has no other kind of event."""
    state_labels = {label for row in rows if row.kind != "point" for label in row.labels}
    points: list[AnnotationRow] = []
    other_rows: list[AnnotationRow] = []
    for row in rows:
        is_supported = output_format == "boris" and state_labels.isdisjoint(row.labels)
        (points if row.kind == "point" and not is_supported else other_rows).append(row)
    labels = sorted({label for row in points for label in row.labels})
    notes += summarize_names(f"Point events, written as spans of {seconds:g} s (annotations.point_seconds)", labels)
    return other_rows + widen_points(points, seconds)


def _group_by_video(
    source: Path, rows: Sequence[AnnotationRow], paths_by_name: Mapping[str, str | None], stats: RunStats
) -> list[AnnotatedVideo]:
    rows_by_name = defaultdict(list)
    for row in rows:
        rows_by_name[row.name].append(row)
    videos = []
    mixed_names = []
    for name, path in paths_by_name.items():
        info = read_video_info(path) if path else None
        video_rows = rows_by_name[name]
        events = [_build_event(source, row, label, info) for row in video_rows for label in row.labels]
        events.sort(key=lambda event: (event.start, event.end))
        videos.append(AnnotatedVideo(name, path, info, events, collect_variables(video_rows)))
        if len({row.split for row in video_rows} - {None}) > 1:
            mixed_names.append(name)
    stats.add_warnings(summarize_names("Videos with spans in several splits, written with no split", mixed_names))
    return videos


def _build_event(source: Path, row: AnnotationRow, label: str, info: VideoInfo | None) -> LabelledEvent:
    start = round(row.start or 0, 3)
    end = info.duration if row.end is None and info else row.end
    if end is None:
        message = f"{label!r} lasts to the end of {row.name}, which cannot be measured. Give --root, or add an `end`."
        raise build_file_error(source, row.line, message)
    end = start if row.kind == "point" else round(max(end, start + MIN_DURATION), 3)
    return LabelledEvent(label, start, end, row.track, row.modifiers, row.probability)


def _continue_in_next_files(videos: list[AnnotatedVideo], timeout: float, stats: RunStats) -> list[AnnotatedVideo]:
    """Divide each event that runs past its file's end, as in an archive's events.csv, among the files that follow."""
    if not any(_list_overruns(video, MIN_DURATION) for video in videos):
        return videos
    from pipeline.experiment.file_joiner import FileJoiner

    videos_by_name = {video.name: video for video in videos}
    joiner = FileJoiner(Path(), None, timeout, player_clock=True)
    for files in joiner.find_recordings({video.name: video.path for video in videos if video.path}):
        for file, next_file in pairwise(files):
            video = videos_by_name[file.name]
            next_video = videos_by_name[next_file.name]
            duration = round(file.duration, 3)
            events = []
            remainders = []
            for event in video.events:
                if event.start < duration < event.end:
                    remainders.append(event._replace(start=0.0, end=round(event.end - duration, 3)))
                    event = event._replace(end=duration)
                events.append(event)
            videos_by_name[file.name] = video._replace(events=events)
            videos_by_name[next_file.name] = next_video._replace(events=remainders + next_video.events)
    overruns = [
        f"{event.label} at {event.start:g} s of {video.name}"
        for video in videos_by_name.values()
        for event in _list_overruns(video, END_TOLERANCE)
    ]
    stats.add_warnings(summarize_names("Events that run past the end of their video", overruns))
    return list(videos_by_name.values())


def _list_overruns(video: AnnotatedVideo, tolerance: float) -> list[LabelledEvent]:
    return [event for event in video.events if video.info and event.end > video.info.duration + tolerance]


def _encode_files(
    videos: Sequence[AnnotatedVideo], out: Path, output_format: str, options: AnnotationOptions
) -> tuple[dict[Path, bytes], list[str]]:
    """Return the content of each file by path, and the instructions for opening them."""
    stems = make_unique_names({video.name: Path(video.name).stem for video in videos})
    if output_format == "boris":
        content = encode_boris_project(out.name.partition(".")[0], {stems[video.name]: video for video in videos})
        return {out: gzip.compress(content) if out.suffix == ".gz" else content}, []
    if output_format == "elan":
        labels = list_labels(videos)
        if len(videos) == 1 and out.suffix.lower() == ".eaf" and not out.is_dir():
            return {out: encode_elan_document(videos[0], labels, out.parent)}, []
        files = {out / f"{stems[video.name]}.eaf": encode_elan_document(video, labels, out) for video in videos}
        return files, ["It is a directory, with an ELAN document for each video."]
    config_path = out.with_name(f"{out.stem}.config.xml")
    instructions = [f"In Label Studio, create a project with the labeling config {config_path}, and import {out.name}."]
    if directory := find_video_directory(videos):
        instructions.append(
            "Start it with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
            f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={directory.parent}, and add {directory} as a local files storage."
        )
    return {out: encode_tasks(videos, options.fps), config_path: encode_labeling_config(videos)}, instructions


def _write_files(files: Mapping[Path, bytes]) -> None:
    """Write `files`, which share a directory, unless one would replace a file that is not an unmodified output."""
    outputs = OutputDirectory(next(iter(files)).parent)
    outputs.check_names(path.name for path in files)
    for path, content in files.items():
        outputs.write(path.name, content)
