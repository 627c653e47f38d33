"""The settings, video access and messages that the parsers of annotation tools share."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.annotations.errors import build_file_error
from pipeline.annotations.names import summarize_names

FPS_OPTION = "--set annotations.fps"


@dataclass(frozen=True)
class AnnotationOptions:
    """The section `annotations` of pipeline.yaml, which describes each field."""

    observations: Sequence[str] | None = None
    annotators: Sequence[str] | None = None
    tracks: Sequence[str] | None = None
    label_format: str = "{label}"
    fps: float | None = None
    point_seconds: float = 1.0


class VideoInfo(NamedTuple):
    frame_boundaries: np.ndarray  # (frame_count + 1,) each frame's start in seconds, then the end of the last
    has_audio: bool = False

    @property
    def frame_count(self) -> int:
        return len(self.frame_boundaries) - 1

    @property
    def duration(self) -> float:
        return float(self.frame_boundaries[-1])

    @property
    def frame_rate(self) -> float:
        return round(self.frame_count / (self.duration - float(self.frame_boundaries[0])), 3)


@dataclass
class ReadContext:
    """The state of reading one annotation file, or one directory of them."""

    directory: Path  # the rows' names are relative to it
    options: AnnotationOptions = field(default_factory=AnnotationOptions)
    # Returns the file of a video, given the annotation file and the names that the video may have.
    find_video: Callable[[Path, Sequence[str]], str | None] = lambda source, names: None
    read_video_info: Callable[[str], VideoInfo | None] = lambda path: None
    keeps_background: bool = False  # a per-frame label `background` is a class
    paths: dict[str, str | None] = field(default_factory=dict)  # by registered name
    _notes: dict[str, dict[str, None]] = field(default_factory=dict)  # an ordered set of names for each description
    _warnings: dict[str, dict[str, None]] = field(default_factory=dict)
    _selections: dict[str, dict[str, bool]] = field(default_factory=dict)  # by setting and by name

    def register_video(self, source: Path, name: str, *alternatives: str) -> str:
        """Find the video that the file `source` calls `name`, and return its name for the rows.

        The result does not depend on whether the file exists, so ids are stable while videos are unreachable.
        """
        names = [text.replace("\\", "/") for text in (name, *alternatives)]
        is_absolute = names[0].startswith("/") or names[0][1:3] == ":/"
        prefix = "" if is_absolute else source.parent.relative_to(self.directory).as_posix()
        row_name = posixpath.normpath(posixpath.join(prefix, names[0]))
        if row_name not in self.paths:
            self.paths[row_name] = self.find_video(source, names)
        return row_name

    def get_file_key(self, name: str) -> str:
        """Return what identifies the video `name` under all of its names: its file or, if none was found, `name`."""
        return self.paths.get(name) or name

    def get_video_info(self, name: str) -> VideoInfo | None:
        """Return the frame times of the registered video `name`, or None if it is missing or unreadable."""
        path = self.paths[name]
        return self.read_video_info(path) if path else None

    def add_note(self, description: str, *names: str) -> None:
        self._notes.setdefault(description, {}).update(dict.fromkeys(names))

    def add_warning(self, description: str, *names: str) -> None:
        self._warnings.setdefault(description, {}).update(dict.fromkeys(names))

    def format_notes(self) -> list[str]:
        return [message for entry in self._notes.items() for message in summarize_names(*entry)]

    def format_warnings(self) -> list[str]:
        return [message for entry in self._warnings.items() for message in summarize_names(*entry)]

    def is_selected(self, setting: str, name: str) -> bool:
        """Return whether the option `setting`, a list of names or shell patterns, is unset or includes `name`."""
        selection = self._selections.setdefault(setting, {})
        if name not in selection:
            patterns = getattr(self.options, setting)
            selection[name] = not patterns or any(_matches_pattern(name, pattern) for pattern in patterns)
        return selection[name]

    def check_selections(self, source: Path) -> None:
        """Raise VigatError if an entry of a list setting matched none of the names that `is_selected` was given."""
        for setting, names in self._selections.items():
            for pattern in getattr(self.options, setting) or ():
                if not any(_matches_pattern(name, pattern) for name in names):
                    [choices] = summarize_names(f"Choose among its {setting}", [*map(repr, names)])
                    raise build_file_error(source, 0, f"nothing matches annotations.{setting}={pattern!r}. {choices}.")


def _matches_pattern(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
