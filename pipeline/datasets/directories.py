"""Build videos whose split and class come from their directories: [<split>/]<class>/<video>."""

from pathlib import Path

from pipeline.annotations.names import get_suffix, normalize_class_name, parse_split_name, summarize_names
from pipeline.annotations.reader import read_annotation_rows
from pipeline.annotations.sheet import find_header, read_lines
from pipeline.datasets.file_listing import FileListing
from pipeline.datasets.file_names import get_video_stem, parse_source_video
from pipeline.datasets.types import Video
from vigat.errors import VigatError

SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")


def build_videos_from_directories(listing: FileListing, class_level: int | None) -> tuple[list[Video], list[str]]:
    """Return the videos of `listing`, and the paths of those that were skipped for lack of a split or a class.

    Without split directories, every labelled video is in train. `class_level` is the level, from 1 and below the
    split, of the directories that name the classes. If it is None, a video with several such levels is an error.
    """
    path_parts = _strip_wrapper_directories([path.split("/") for path in listing.videos])
    top_directories = {parts[0] for parts in path_parts if len(parts) > 1}
    splits = {directory: parse_split_name(directory) for directory in top_directories}
    # In `train/x.mp4` beside `bus/y.mp4`, train is a class and not a split.
    has_splits = all(splits.values()) or any(len(parts) > 2 and splits[parts[0]] for parts in path_parts)
    videos = []
    skipped_paths = []
    for path, (*directories, _) in zip(listing.videos, path_parts, strict=True):
        split = "train" if directories else "test"
        if directories and has_splits:
            split = splits[directories.pop(0)] or ""
        if split and len(directories) > 1 and class_level is None:
            raise VigatError(
                f"{listing.prefix}{path}: its class could be {' or '.join(map(repr, directories))}. "
                "Specify the directory level that names the classes: "
                f"--set dataset.class_level=1 for {directories[0]!r}, 2 for {directories[1]!r}."
            )
        level = class_level or 1
        labels = (normalize_class_name(directories[level - 1]),) if len(directories) >= level else ()
        if split and (labels or split == "test"):
            videos.append(Video(path, listing.prefix + path, split, labels, parse_source_video(path) or path))
        else:
            skipped_paths.append(path)
    return videos, skipped_paths


def _strip_wrapper_directories(path_parts: list[list[str]]) -> list[list[str]]:
    """Return the sorted `path_parts` without leading directories that contain everything, as unpacked archives have."""
    while (
        path_parts
        and path_parts[0][0] == path_parts[-1][0]
        and not parse_split_name(path_parts[0][0])
        and min(map(len, path_parts)) > 2
    ):
        path_parts = [parts[1:] for parts in path_parts]
    return path_parts


def reject_conflicting_sheets(listing: FileListing, videos: list[Video]) -> None:
    """Raise VigatError if a sheet directly under the root gives `videos` spans, or labels other than their own.

    Such a sheet is probably the dataset that the user meant.
    """
    sheet_names = [name for name in listing.other_files if "/" not in name and get_suffix(name) in SHEET_SUFFIXES]
    if not sheet_names:
        return
    directory_labels = {(get_video_stem(video.id), video.labels) for video in videos}
    stems = {stem for stem, _ in directory_labels}
    for sheet_name in sheet_names:
        path = Path(listing.prefix, sheet_name)
        remedy = f"Use --dataset {path} for its labels, or --set dataset.class_level=1 for the directory names."
        try:
            header = find_header(read_lines(path))
        except VigatError:  # the file is not a list
            continue
        if not header or header.is_predictions_header:
            continue
        try:
            rows = read_annotation_rows(path, [])
        except VigatError as error:
            raise VigatError(f"{error}\nThat sheet is in the dataset directory, and may label it. {remedy}") from error
        for row in rows:
            stem = get_video_stem(row.name.replace("\\", "/"))
            has_other_labels = row.labels and (stem, row.labels) not in directory_labels
            if stem in stems and (row.start or row.end or has_other_labels):
                raise VigatError(f"{path} labels {row.name} differently from its directory. {remedy}")


def build_unlabelled_videos(listing: FileListing) -> list[Video]:
    return [Video(path, listing.prefix + path, "test", (), parse_source_video(path) or path) for path in listing.videos]


def format_listing_notes(listing: FileListing) -> list[str]:
    return [
        *summarize_names("Directories of images, each read as one video", listing.frame_directories),
        *summarize_names("Files that are not videos, ignored", listing.other_files),
    ]


def format_listing_warnings(listing: FileListing) -> list[str]:
    return summarize_names("Directories that cannot be listed, skipped", listing.unreadable_directories)
