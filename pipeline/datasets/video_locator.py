"""Find the videos that an annotation tool's file names. They have often moved since, or were on another machine."""

import os
from collections.abc import Sequence
from pathlib import Path

from pipeline.annotations.errors import build_file_error
from pipeline.annotations.names import get_suffix
from pipeline.datasets.file_finder import FileFinder, find_distinct_file
from pipeline.datasets.file_names import get_parent_name
from vigat.video.formats import VIDEO_SUFFIXES


class VideoLocator:
    def __init__(self, finder: FileFinder) -> None:
        self.finder = finder
        self._first_names: dict[str, str] = {}  # by path: the first name that resolved to it

    def find_video(self, source: Path, names: Sequence[str]) -> str | None:
        """Return the file of the video that the annotation file `source` calls by one of the POSIX `names`, or None.

        That is a file at such a path relative to `source` or the root. Otherwise it is the video under the root that
        has the same stem and shares the most parent directories.
        """
        for name in names:
            for directory in (source.parent, self.finder.root):
                path = os.path.abspath(directory / name)
                if get_suffix(name) in VIDEO_SUFFIXES and os.path.isfile(path):
                    return self._claim_file(source, names[0], path)
        for name in names:
            if files := self.finder.find_closest_files(_join_paths(source.parent, name)):
                if other_file := find_distinct_file(files):
                    message = f"{name} could be {files[0]} or {other_file}. Move this file beside its video."
                    raise build_file_error(source, 0, message)
                return self._claim_file(source, names[0], self.finder.listing.prefix + files[0])
        return None

    def _claim_file(self, source: Path, name: str, path: str) -> str:
        """Return `path`. Raises VigatError if names such as day1/a.mp4 and day2/a.mp4 have both resolved to it."""
        name = _join_paths(source.parent, name)
        first_name = self._first_names.setdefault(path, name)
        if get_parent_name(first_name).casefold() != get_parent_name(name).casefold():
            message = f"{name} and {first_name} could both be {path}. Put each video in its directory under the root."
            raise build_file_error(source, 0, message)
        return path


def _join_paths(directory: Path, name: str) -> str:
    return Path(os.path.abspath(directory / name)).as_posix()
