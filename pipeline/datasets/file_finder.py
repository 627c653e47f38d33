"""Resolve the names in a list to the files under one root."""

import os
import re
from functools import cached_property
from pathlib import Path

from pipeline.annotations.errors import build_file_error
from pipeline.datasets.file_listing import FileListing, scan_directory_tree
from pipeline.datasets.file_names import KINETICS_NAME, get_video_stem, normalize_video_path

WINDOWS_PATH = re.compile(r"[A-Za-z]:/|//")  # a drive or a UNC path, after backslashes were replaced


def find_distinct_file(files: list[str]) -> str | None:
    """Return the last of `files` that differs from the first by more than its video suffix, if any."""
    first_path = normalize_video_path(files[0])
    return next((file for file in reversed(files) if normalize_video_path(file) != first_path), None)


class FileFinder:
    """Resolves listed names to absolute paths. The root is scanned at most once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._foreign_paths: dict[str, str] = {}  # by file: the path from another machine that resolved to it

    @cached_property
    def listing(self) -> FileListing:
        if self.root.is_dir():
            return scan_directory_tree(self.root)
        return FileListing(os.path.join(os.path.abspath(self.root), ""))

    def find_file_ignoring_case(self, name: str) -> str | None:
        """Return the file whose path ends with `name` in any letter case, if there is exactly one."""
        tail = f"/{normalize_video_path(name.removeprefix(self.listing.prefix))}".casefold()
        candidates = self._videos_by_casefolded_stem.get(get_video_stem(name).casefold(), ())
        matches = [file for file in candidates if f"/{normalize_video_path(file)}".casefold().endswith(tail)]
        return self.listing.prefix + matches[0] if len(set(map(normalize_video_path, matches))) == 1 else None

    def find_file(self, source: Path, line: int, name: str, is_unique_name: bool) -> str | None:
        """Return the path of the file that `name` refers to, or None. The video suffix need not match.

        `is_unique_name` says that the file name is unique in its dataset, so its directory need not match either.
        If `name` is ambiguous, raises VigatError at `line` of the list `source`.
        """
        if WINDOWS_PATH.match(name) or (os.path.isabs(name) and not os.path.isdir(os.path.dirname(name))):
            return name if os.path.exists(name) else self._resolve_foreign_path(source, line, name)
        if not os.path.isabs(name) and not name.startswith("../"):
            if name in self._video_paths:
                return self.listing.prefix + name
            matches = self._match_by_stem(name, is_unique_name)
            if not is_unique_name and len(matches) > 1 and len(set(map(normalize_video_path, matches))) > 1:
                message = f"{name} could be {matches[0]} or {matches[1]}. Give its path relative to {self.root}."
                raise build_file_error(source, line, message)
            if matches:
                return self.listing.prefix + matches[0]
            if "." not in name:
                return None
        # The listing omits files that are outside the root, are hidden, or have an unusual suffix.
        path = os.path.abspath(os.path.join(self.root, name))
        return path if os.path.exists(path) else None

    def find_closest_files(self, name: str, min_length: int = 1) -> list[str]:
        """Return the videos whose paths share the most trailing components with `name`, in any case and suffix.

        They must share at least `min_length` components, or their whole relative path.
        """
        name_parts = normalize_video_path(name).casefold().split("/")
        matches_by_length: dict[int, list[str]] = {}
        for file in self._videos_by_casefolded_stem.get(name_parts[-1], ()):
            parts = normalize_video_path(file).casefold().split("/")
            common_length = max(count for count in range(1, len(parts) + 1) if parts[-count:] == name_parts[-count:])
            if common_length >= min(min_length, len(parts)):
                matches_by_length.setdefault(common_length, []).append(file)
        return matches_by_length[max(matches_by_length)] if matches_by_length else []

    def _match_by_stem(self, name: str, is_unique_name: bool) -> list[str]:
        """Return the videos that have the stem of `name`, restricted to its directories if it has any."""
        stem = get_video_stem(name)
        matches = (
            self.videos_by_stem.get(stem)
            or self.videos_by_stem.get(f"v_{stem}")
            or self._clips_by_youtube_id.get(stem)
            or []
        )
        if "/" not in name:
            return matches
        tail = f"/{normalize_video_path(name)}"
        directory_matches = [file for file in matches if f"/{normalize_video_path(file)}".endswith(tail)]
        return directory_matches or (matches if is_unique_name else [])

    def _resolve_foreign_path(self, source: Path, line: int, name: str) -> str | None:
        """Return the file that shares the most trailing components with `name`, a path from another machine.

        The file name and its parent directory must match, or the name alone for a file directly under the root.
        """
        files = self.find_closest_files(name, min_length=2)
        if not files:
            return None
        file = files[0]
        remedy = f"Give paths relative to {self.root}."
        if other_file := find_distinct_file(files):
            raise build_file_error(source, line, f"{name} could be {file} or {other_file}. {remedy}")
        first_name = self._foreign_paths.setdefault(file, name)
        if first_name.casefold() != name.casefold():
            raise build_file_error(source, line, f"{name} and {first_name} could both be {file}. {remedy}")
        return self.listing.prefix + file

    @cached_property
    def videos_by_stem(self) -> dict[str, list[str]]:
        """The relative paths of the videos, by stem. Video files precede frame directories of the same stem."""
        videos: dict[str, list[str]] = {}
        frame_directories = set(self.listing.frame_directories)
        for file in sorted(self.listing.videos, key=frame_directories.__contains__):
            videos.setdefault(get_video_stem(file), []).append(file)
        return videos

    @cached_property
    def _videos_by_casefolded_stem(self) -> dict[str, list[str]]:
        videos: dict[str, list[str]] = {}
        for stem, files in self.videos_by_stem.items():
            videos.setdefault(stem.casefold(), []).extend(files)
        return videos

    @cached_property
    def _video_paths(self) -> set[str]:
        return set(self.listing.videos)

    @cached_property
    def _clips_by_youtube_id(self) -> dict[str, list[str]]:
        """The trimmed Kinetics clips, for lists that give no span."""
        clips: dict[str, list[str]] = {}
        for stem, files in self.videos_by_stem.items():
            if match := KINETICS_NAME.fullmatch(stem):
                clips.setdefault(match[1], []).append(files[0])
        return clips
