"""List the videos and the other files under a directory, in one traversal."""

import mimetypes
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.annotations.names import get_suffix
from pipeline.datasets.generated_files import exclude_cut_clips, find_generated_names, is_generated_media
from vigat.errors import VigatError
from vigat.video.formats import IMAGE_SUFFIXES, SYSTEM_FILE_NAMES, VIDEO_SUFFIXES

# These can contain a video stream, but are incomplete downloads, backups, camera previews or photographs.
EXCLUDED_SUFFIXES = {".part", ".crdownload", ".tmp", ".bak", ".lrv", ".lrf", ".cr3", ".heic", ".heif", ".avif"}
FEATURE_SUFFIXES = {".npy", ".npz", ".pt", ".pth", ".pkl", ".h5", ".safetensors"}  # never video, and slow to probe
MAX_PROBES_PER_SUFFIX = 20


@dataclass
class FileListing:
    """The contents of a root directory, as sorted POSIX paths relative to `prefix`."""

    prefix: str  # the absolute root, ending with a separator
    videos: list[str] = field(default_factory=list)  # video files and frame directories
    other_files: list[str] = field(default_factory=list)
    frame_directories: list[str] = field(default_factory=list)  # directories of images, each read as one video
    unreadable_directories: list[str] = field(default_factory=list)


def scan_directory_tree(root: Path) -> FileListing:
    """Return the contents of `root`, without hidden, system and generated files. Follows symlinks, except cycles.

    If `root` is itself a frame directory, it is the only video, and the listing's prefix is its parent.
    """
    listing = FileListing(os.path.join(os.path.abspath(root), ""))
    stack = [("", [os.path.realpath(root)])]  # a relative directory, and the real paths from the root down to it
    detector = _VideoFileDetector()
    while stack:
        directory, real_paths = stack.pop()
        try:
            subdirectories, video_names, other_names = _scan_directory(listing.prefix + directory, detector)
        except OSError as error:
            if not directory:
                raise VigatError(f"Cannot list {root}: {error.strerror}. Check its permissions.") from error
            listing.unreadable_directories.append(directory)
            continue
        for entry in subdirectories:
            real_path = os.path.realpath(entry) if entry.is_symlink() else os.path.join(real_paths[-1], entry.name)
            is_cycle = any((ancestor + os.sep).startswith(real_path + os.sep) for ancestor in real_paths)
            if not is_cycle:
                stack.append((f"{directory}{entry.name}/", [*real_paths, real_path]))
        if not subdirectories and not video_names and any(get_suffix(name) in IMAGE_SUFFIXES for name in other_names):
            if not directory:
                parent, directory = os.path.split(os.path.abspath(root))
                listing.prefix = os.path.join(parent, "")
            listing.frame_directories.append(directory.rstrip("/"))
        else:
            listing.videos += [directory + name for name in video_names]
            listing.other_files += [directory + name for name in other_names]
    listing.videos = exclude_cut_clips(listing.prefix, listing.videos) + listing.frame_directories
    for paths in (listing.videos, listing.other_files, listing.frame_directories, listing.unreadable_directories):
        paths.sort()
    return listing


class _VideoFileDetector:
    """Detects videos that have an unusual suffix by probing their content.

    One successful probe accepts all files with that suffix, and MAX_PROBES_PER_SUFFIX failures reject them all.
    """

    def __init__(self) -> None:
        self._video_suffixes: set[str] = set()
        self._failure_counts: Counter[str] = Counter()

    def is_video(self, path: str) -> bool:
        suffix = os.path.splitext(path)[1].lower()
        if suffix in self._video_suffixes:
            return True
        mime_type = mimetypes.types_map.get(suffix, "video/unknown")
        if suffix in EXCLUDED_SUFFIXES or suffix in FEATURE_SUFFIXES:
            return False
        if not mime_type.startswith(("video/", "application/octet-stream")):
            return False
        if self._failure_counts[suffix] >= MAX_PROBES_PER_SUFFIX:
            return False
        if not (os.path.isfile(path) and os.path.getsize(path)):
            return False
        from vigat.video.container import has_video_content

        if not has_video_content(path):
            self._failure_counts[suffix] += 1
            return False
        if suffix:
            self._video_suffixes.add(suffix)
        return True


def _scan_directory(
    directory: str, detector: _VideoFileDetector
) -> tuple[list[os.DirEntry[str]], list[str], list[str]]:
    """Return the subdirectories of `directory`, the names of its videos, and the names of its other files."""
    subdirectories = []
    video_names = []
    other_names = []
    with os.scandir(directory) as iterator:
        entries = list(iterator)
    ignored_names = SYSTEM_FILE_NAMES | find_generated_names({entry.name for entry in entries})
    for entry in entries:
        name = entry.name
        if name[0] == "." or name in ignored_names:
            continue
        # A symlink with a video suffix is not resolved, because that would cost a stat call for each video.
        if get_suffix(name) in VIDEO_SUFFIXES and (entry.is_symlink() or not entry.is_dir()):
            if not is_generated_media(entry.path):
                video_names.append(name)
        elif os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # is_dir raises for a link to itself
            subdirectories.append(entry)
        elif get_suffix(name) not in IMAGE_SUFFIXES and detector.is_video(entry.path):
            video_names.append(name)
        elif not is_generated_media(entry.path):
            other_names.append(name)
    return subdirectories, video_names, other_names
