"""Write Label Studio tasks with timeline labels, and the labeling config that shows them."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

from pipeline.annotations.label_studio import LOCAL_FILES_URL
from pipeline.annotations.label_studio_regions import EXACT_SECONDS_KEY, compute_frame_range
from pipeline.annotations.writers.videos import AnnotatedVideo, LabelledEvent, list_labels

CONTROL_NAME = "videoLabels"
FALLBACK_FRAME_RATE = 25.0  # for a video that cannot be measured. It only sets the resolution of the timeline


def find_video_directory(videos: Sequence[AnnotatedVideo]) -> Path | None:
    """Return the deepest directory that contains all videos that have a file, or None if none has."""
    directories = [os.path.dirname(video.path) for video in videos if video.path]
    return Path(os.path.commonpath(directories)) if directories else None


def encode_tasks(videos: Sequence[AnnotatedVideo], frame_rate: float | None) -> bytes:
    """Return a task for each video. `frame_rate` replaces the videos' own.

    Detected events, which have a probability, become predictions, so that a task counts as annotated only once a person
    has submitted it. The URLs are relative to the parent of `find_video_directory`, since Label Studio requires a local
    storage to be a subdirectory of its document root.
    """
    directory = find_video_directory(videos)
    are_detected = any(event.probability is not None for video in videos for event in video.events)
    tasks = []
    for video in videos:
        rate = frame_rate or (video.info.frame_rate if video.info else FALLBACK_FRAME_RATE)
        location = Path(video.path).relative_to(directory.parent).as_posix() if video.path and directory else video.name
        url = LOCAL_FILES_URL + quote(location.lstrip("/"), errors="surrogateescape")
        data = {"video": url, "fps": rate, "path": video.name, **video.variables}
        results = [_build_result(index, event, rate) for index, event in enumerate(video.events)]
        if are_detected:
            tasks.append({"data": data, "predictions": [{"model_version": "gated-vigat", "result": results}]})
        else:
            tasks.append({"data": data, "annotations": [{"result": results}]})
    return json.dumps(tasks).encode()


def _build_result(index: int, event: LabelledEvent, frame_rate: float) -> dict[str, Any]:
    first_frame, last_frame = compute_frame_range(event.start, event.end, frame_rate)
    result = {
        "id": f"event{index}",
        "type": "timelinelabels",
        "from_name": CONTROL_NAME,
        "to_name": "video",
        "value": {"ranges": [{"start": first_frame, "end": last_frame}], "timelinelabels": [event.label]},
        "meta": {EXACT_SECONDS_KEY: [event.start, event.end]},
    }
    return result if event.probability is None else {**result, "score": event.probability}


def encode_labeling_config(videos: Sequence[AnnotatedVideo]) -> bytes:
    lines = [
        "<View>",
        f'  <TimelineLabels name="{CONTROL_NAME}" toName="video">',
        *(f"    <Label value={quoteattr(label)}/>" for label in list_labels(videos)),
        "  </TimelineLabels>",
        '  <Video name="video" value="$video" frameRate="$fps" timelineHeight="120"/>',
        "</View>\n",
    ]
    return "\n".join(lines).encode(errors="replace")
