"""Parse Label Studio's JSON: exports in the formats JSON and JSON-MIN, single tasks, and webhook or storage records."""

import base64
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from pipeline.annotations.columns import normalize_header
from pipeline.annotations.context import FPS_OPTION, ReadContext
from pipeline.annotations.errors import STRUCTURE_ERRORS, MissingVideoError, build_file_error
from pipeline.annotations.label_studio_regions import Region, list_last_frames, parse_regions, read_keyframe_rate
from pipeline.annotations.names import get_suffix, normalize_class_name
from pipeline.annotations.row import AnnotationRow
from pipeline.annotations.tool_rows import build_event_row, build_video_row
from vigat.errors import VigatError
from vigat.video.formats import VIDEO_SUFFIXES

DEFAULT_FRAME_RATE = 24.0  # of a <Video> tag with no frameRate, whatever the video's own rate
LOCAL_FILES_URL = "/data/local-files/?d="
UPLOAD_PATH = re.compile(r"(?:.*/)?upload/(?:\d+/)?([0-9a-f]{8}-(.+)|.+)")  # an upload gets a random prefix
VIDEO_TAG = re.compile(r"<Video\s[^>]*>", re.IGNORECASE)
PREFERRED_VIDEO_KEYS = ("video", "video_url")


class Task(NamedTuple):
    number: Any
    data: Mapping[str, Any]
    annotations: list[Mapping[str, Any]]  # without skipped ones
    predictions: list[Mapping[str, Any]]
    video_tag: Mapping[str, str] | None  # the lower-case attributes of <Video>, if the file has the labeling config


def is_label_studio_export(document: Any) -> bool:
    match _list_entries(document):
        case [{"data": dict()} as task, *_]:
            return bool(task.keys() & {"annotations", "completions", "predictions"})
        case [{"task": {"data": dict()}}, *_] | [{"annotation_id": _}, *_] | [{"annotator": _, "id": _}, *_]:
            return True
    return False


def _list_entries(document: Any) -> Any:
    return document.get("tasks", [document]) if isinstance(document, dict) else document


def parse_label_studio(path: Path, document: Any, context: ReadContext) -> list[AnnotationRow]:
    """Return the rows of the annotated tasks, or of the predictions if no task is annotated."""
    location = "it"
    try:
        tasks = [_parse_task(number, entry) for number, entry in enumerate(_list_entries(document), 1)]
        reads_predictions = not any(task.annotations for task in tasks)
        urls = [_find_video_url(path, task) for task in tasks]
        upload_counts = Counter(match[2] for url in set(urls) if (match := UPLOAD_PATH.fullmatch(url)))
        rows: list[AnnotationRow] = []
        for task, url in zip(tasks, urls, strict=True):
            location = f"task {task.number}"
            results = _select_results(path, task, reads_predictions, context)
            if results is not None:
                name = context.register_video(path, *_list_video_names(url, task, upload_counts))
                rows += _build_rows(path, task, name, results, context)
    except STRUCTURE_ERRORS as error:
        message = f"{location} is not as Label Studio writes it ({error!r}). Export the project again as JSON."
        raise build_file_error(path, 0, message) from error
    context.check_selections(path)
    if not any(row.labels for row in rows) and not all(task.predictions for task in tasks):
        message = "no task has a label on its timeline or video. Submit annotations, and export the project as JSON."
        raise build_file_error(path, 0, message)
    if reads_predictions:
        context.add_warning("Files with no annotation, whose predictions are read instead", path.name)
    return rows


def _parse_task(number: int, entry: Mapping[str, Any]) -> Task:
    task = entry["task"] if isinstance(entry.get("task"), dict) else entry
    if task is not entry:  # a webhook's payload, or one annotation from a target storage
        annotations = [entry.get("annotation", entry)]
    elif isinstance(task.get("data"), dict):
        annotations = task.get("annotations") or task.get("completions") or []
    else:
        return _parse_minimal_task(number, entry)
    project = entry.get("project")
    match = VIDEO_TAG.search(project.get("label_config") or "") if isinstance(project, dict) else None
    attributes = re.findall(r"""(\w+)\s*=\s*["']([^"']*)""", match[0]) if match else ()
    return Task(
        task.get("id", number),
        task["data"],
        [entry for entry in annotations if not (entry.get("was_cancelled") or entry.get("skipped"))],
        [entry for entry in task.get("predictions") or () if isinstance(entry, dict)],  # an export may list only ids
        {name.lower(): value for name, value in attributes} if match else None,
    )


def _parse_minimal_task(number: int, entry: Mapping[str, Any]) -> Task:
    """Return a record of JSON-MIN, in which each control's values lie beside the task's data."""
    results = [
        {"from_name": control, "value": value}
        for control, values in entry.items()
        if isinstance(values, list)
        for value in values
        if isinstance(value, dict)
    ]
    annotation = {"completed_by": entry.get("annotator"), "result": results}
    is_annotated = results or entry.get("annotation_id")
    return Task(entry.get("id", number), entry, [annotation] if is_annotated else [], [], None)


def _get_annotator(annotation: Mapping[str, Any]) -> str:
    user = annotation.get("completed_by")
    return str(user.get("email") or user.get("id")) if isinstance(user, dict) else str(user)


def _select_results(path: Path, task: Task, reads_predictions: bool, context: ReadContext) -> list[Any] | None:
    """Return the results of the task's one valid annotation or latest prediction, or None if it has none."""
    if reads_predictions and task.predictions:
        return task.predictions[-1]["result"]
    annotations = [entry for entry in task.annotations if context.is_selected("annotators", _get_annotator(entry))]
    annotations = [entry for entry in annotations if entry.get("ground_truth")] or annotations
    if not annotations:
        context.add_note("Tasks that are skipped, or have no annotation by annotations.annotators", str(task.number))
        return None
    first_values, *other_values = ([result.get("value") for result in entry["result"] or ()] for entry in annotations)
    if any(values != first_values for values in other_values):
        annotators = " and ".join(dict.fromkeys(map(_get_annotator, annotations)))
        raise build_file_error(
            path,
            0,
            f"task {task.number} has {len(annotations)} different annotations, by {annotators}. Mark one as the ground "
            f"truth, delete the others, or --set annotations.annotators=[{_get_annotator(annotations[0])}].",
        )
    return annotations[0]["result"] or []


def _decode_url(url: str) -> str:
    """Return the file's path in a URL of local files, an upload, a cloud storage or a web server."""
    if not re.match(r"\w{2,}://|/(data|tasks|storage-data)/", url):
        return url
    parts = urlsplit(url)
    query = parse_qs(parts.query.replace("+", "%2B"))
    if "fileuri" in query:
        return _decode_url(base64.urlsafe_b64decode(query["fileuri"][0]).decode())
    if paths := query.get("d") or query.get("filepath"):
        return paths[0]
    return unquote(parts.path) if parts.scheme in ("", "file") else unquote(parts.path).lstrip("/")


def _find_video_url(path: Path, task: Task) -> str:
    """Return the decoded location of the task's video."""
    locations = {key: _decode_url(value) for key, value in task.data.items() if isinstance(value, str)}
    tag_key = (task.video_tag or {}).get("value", "").removeprefix("$")
    videos = {key: location for key, location in locations.items() if get_suffix(location) in VIDEO_SUFFIXES}
    for key in (tag_key, *PREFERRED_VIDEO_KEYS):
        if key in (videos or locations):
            return locations[key]
    if len(set(videos.values())) != 1:
        cause = f"several videos, under {' and '.join(videos)}" if videos else "no video"
        raise build_file_error(path, 0, f"task {task.number} names {cause}. Give the video's key the name `video`.")
    return next(iter(videos.values()))


def _list_video_names(location: str, task: Task, upload_counts: Mapping[str, int]) -> list[str]:
    """Return the names that the video's file may have, starting with the one that its rows get."""
    if match := UPLOAD_PATH.fullmatch(location):
        return [match[2], match[1]] if match[2] and upload_counts[match[2]] == 1 else [match[1]]
    own_path = task.data.get("path")  # written by `convert`
    if isinstance(own_path, str) and own_path.rpartition("/")[2] == location.rpartition("/")[2]:
        return [own_path, location]
    return [location, f"/{location.lstrip('/')}"]


def _parse_rate(value: Any) -> float | None:
    """Return a frame rate as Label Studio reads it: a value under 1 is the duration of a frame."""
    if not re.fullmatch(r"\d*\.?\d+", str(value)) or not float(value):
        return None
    return max(float(value), 1 / float(value))


def _resolve_frame_rate(path: Path, task: Task, name: str, regions: Sequence[Region], context: ReadContext) -> float:
    """Return the rate at which the editor counted the task's frames. It need not be the video's own."""
    if task.video_tag is not None:
        attribute = task.video_tag.get("framerate", "")
        value = task.data.get(attribute[1:]) if attribute.startswith("$") else attribute
        return _parse_rate(value) or DEFAULT_FRAME_RATE
    data_rates = (value for key, value in task.data.items() if normalize_header(key) in ("fps", "framerate"))
    if rate := read_keyframe_rate(regions) or context.options.fps or _parse_rate(next(data_rates, None)):
        return rate
    info = context.get_video_info(name)
    last_frame = max(list_last_frames(regions))
    if info and (info.frame_rate == DEFAULT_FRAME_RATE or 1 + DEFAULT_FRAME_RATE * info.duration < last_frame):
        context.add_note("Videos whose own frame rate is taken as Label Studio's (annotations.fps)", name)
        return info.frame_rate
    own_rate = f", and {name} has {info.frame_rate:g} frames a second" if info else ""
    message = (
        f"{path}: task {task.number} gives frame numbers, and the export omits their rate{own_rate}. Give "
        f"{FPS_OPTION}=RATE with the frameRate of <Video> in the project's labeling config, or 24 if it has none."
    )
    raise VigatError(message) if info else MissingVideoError(message)


def _build_rows(path: Path, task: Task, name: str, results: list[Any], context: ReadContext) -> Iterator[AnnotationRow]:
    video = build_video_row(name, f"task {task.number} of {path.name}", task.data)
    yield video
    regions, choices = parse_regions(results)
    has_frames = any(region.frame_ranges for region in regions)
    rate = _resolve_frame_rate(path, task, name, regions, context) if has_frames else DEFAULT_FRAME_RATE
    for region in regions:
        fields = {"track": region.control, "modifiers": " ".join(region.choices) if region.labels else ""}
        for start, end in region.compute_intervals(rate):
            for label in region.labels or region.choices or [""]:
                row = build_event_row(video, label, start, end or start, probability=region.score, **fields)
                yield row if end is not None else row._replace(end=None, kind="state")
    if regions:
        context.add_note("Choices for a whole video that also has regions, ignored", *(label for _, label in choices))
    else:
        yield from (video._replace(labels=(normalize_class_name(label),), track=control) for control, label in choices)
