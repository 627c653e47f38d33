"""Read a dataset from a public layout, a directory or a list."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.annotations.context import AnnotationOptions
from pipeline.annotations.names import summarize_names
from pipeline.annotations.reader import is_kinetics_table
from pipeline.annotations.times import MeasureDurations
from pipeline.datasets.assembly import (
    assemble_dataset,
    has_multiple_labels,
    merge_class_spellings,
    merge_duplicate_videos,
    reject_labels_with_times,
)
from pipeline.datasets.checked_segments import (
    add_checked_segments,
    is_checked_label,
    remove_checked_segments,
    separate_segments,
)
from pipeline.datasets.directories import (
    build_unlabelled_videos,
    build_videos_from_directories,
    format_listing_notes,
    format_listing_warnings,
    reject_conflicting_sheets,
)
from pipeline.datasets.file_listing import scan_directory_tree
from pipeline.datasets.layouts import (
    CUSTOM_LAYOUT,
    MINIKINETICS_CLASS_COUNT,
    PUBLIC_LAYOUTS,
    build_not_found_error,
    find_split_lists,
)
from pipeline.datasets.list_reader import JoinFiles, ListOptions, ListReader
from pipeline.datasets.recordings import (
    attach_recordings,
    build_recordings,
    describe_checked_labels,
    has_event_annotations,
    remove_background_labels,
)
from pipeline.datasets.types import Dataset, Video
from pipeline.datasets.validation_split import draw_validation_split, regroup_rare_class_recordings
from vigat.errors import VigatError

DATASET_NAMES = tuple(PUBLIC_LAYOUTS)


def read_dataset(
    dataset: str,
    root: Path | None = None,
    train_list: Path | None = None,
    val_list: Path | None = None,
    *,
    val_fraction: float,
    class_level: int | None = None,
    merge_spellings: bool = True,
    gaps_are_background: bool = False,
    require_files: bool = True,
    drop_background_labels: bool = True,
    checked_labels: Collection[str] = (),
    clip_segments: bool = False,
    annotations: AnnotationOptions | None = None,
    is_legacy: bool = False,
    get_previous_splits: Callable[[Sequence[Video]], Mapping[str, str]] = lambda videos: {},
    get_previous_paths: Callable[[], Mapping[str, str]] = dict,
    measure_durations: MeasureDurations = lambda paths: {},
    join_files: JoinFiles | None = None,
) -> Dataset:
    """Read `dataset`: one of DATASET_NAMES under `root`, a directory, or a list whose paths are relative to `root`.

    `fit_spans_to_durations` validates the result against the files. `ListOptions` describes the other parameters.

    Args:
        val_fraction: The fraction of each class to hold out, if the user's own dataset has no val split.
        class_level: The directory level that names the classes, from 1.
        merge_spellings: Whether spellings such as `High jump` and `high_jump` are one class.
        gaps_are_background: Whether a list of spans describes recordings, in which every event is annotated.
        require_files: Whether to raise DatasetNotFoundError if no listed video has a file.
        drop_background_labels: Whether a label such as `background` marks a gap in a recording, and is not a class.
        get_previous_splits: Returns the split that each video had, by id. Called only if val must be drawn.
    """
    split_lists = {split: path for split, path in (("train", train_list), ("val", val_list)) if path}
    is_custom = dataset not in PUBLIC_LAYOUTS
    options = ListOptions(
        uses_segments=gaps_are_background,
        expands_segments=is_custom,
        clip_segments=clip_segments,
        checked_labels=checked_labels if is_custom and not is_legacy else (),
        annotations=annotations or AnnotationOptions(),
        keeps_background=not drop_background_labels,
        is_legacy=is_legacy,
        measure_durations=measure_durations,
        get_previous_paths=get_previous_paths,
        join_files=join_files if gaps_are_background else None,
    )
    reader = ListReader(_resolve_root(dataset, root, bool(split_lists), require_files), options)
    videos = _read_videos(reader, dataset, split_lists, class_level)
    if require_files and videos and not any(video.path and video.path not in reader.missing_paths for video in videos):
        message = f"None of the {len(videos):,} listed videos, such as {videos[0].id}, has a file."
        raise build_not_found_error(message, reader.root, PUBLIC_LAYOUTS.get(dataset, CUSTOM_LAYOUT))

    multilabel = dataset == "activitynet"
    if merge_spellings:
        videos, spelling_notes = merge_class_spellings(videos)
        reader.notes += spelling_notes
    videos, checked_segments = _separate_checked_segments(reader, videos, gaps_are_background)
    has_recordings = gaps_are_background and has_event_annotations(videos, reader.get_events_by_id(videos))
    if not is_legacy:
        reject_labels_with_times(videos, dataset)
        if reader.unlabelled_span_error and (has_recordings or not has_multiple_labels(videos)):
            raise reader.unlabelled_span_error
        if has_recordings and drop_background_labels:
            file_names = reader.get_file_names(videos + checked_segments)
            videos, checked_segments, background_notes = remove_background_labels(videos, checked_segments, file_names)
            reader.notes += background_notes
    videos = reader.resolve_unlabelled_videos(videos, multilabel or has_recordings)
    source = ", ".join(map(str, split_lists.values())) or dataset
    if checked_segments:
        videos = add_checked_segments(
            videos, checked_segments, reader.get_file_names(videos + checked_segments), source
        )
    videos, leak_warnings = merge_duplicate_videos(videos, source)

    splits = {video.split for video in videos}
    needs_validation = is_custom and val_fraction > 0 and "train" in splits and "val" not in splits
    if needs_validation:
        videos = _add_validation_split(reader, videos, val_fraction, get_previous_splits(videos), has_recordings)
    recordings = []
    if has_recordings:
        file_names = reader.get_file_names(videos + checked_segments)
        recordings = build_recordings(videos, file_names, reader.get_events_by_id(videos), checked_segments)
        videos = remove_checked_segments(videos, checked_segments)
        reader.notes += summarize_names(
            "Rows with no label and no split, read as unlabelled. If they have no events, write train or val",
            reader.splitless_names,
        )
    if recordings and len({label for video in videos for label in video.labels}) > 1:
        multilabel |= any(len(video.labels) > 1 for video in videos)
        # A single-label classifier cannot use the recordings with no events as clips.
        videos = [video for video in videos if multilabel or video.labels or not video.is_labelled]
    warnings = reader.warnings + leak_warnings
    result = assemble_dataset(videos, reader.notes, warnings, reader.class_order, multilabel, has_recordings)
    if recordings:
        result = attach_recordings(result, recordings)
    video_ids = {video.id for video in (*videos, *checked_segments)}
    spans = [span for span in reader.spans if span.video_id in video_ids]
    return replace(result, has_drawn_validation=needs_validation, spans=spans)


def read_unlabelled_dataset(directory: Path) -> Dataset:
    """Return every video under `directory` as the test split, ignoring the names of its subdirectories."""
    listing = scan_directory_tree(directory) if directory.is_dir() else None
    if not (listing and listing.videos):
        raise build_not_found_error(f"{directory} is not a directory with videos in it.", directory)
    videos = build_unlabelled_videos(listing)
    return Dataset(videos, [], False, format_listing_notes(listing), format_listing_warnings(listing))


def _resolve_root(dataset: str, root: Path | None, has_split_lists: bool, require_files: bool) -> Path:
    """Return the directory of the videos. It may be missing only if there is a list and `require_files` is false."""
    path = Path(dataset)
    is_custom = dataset not in PUBLIC_LAYOUTS
    is_list = is_custom and path.is_file()
    if is_custom and not path.exists() and (require_files or not has_split_lists):
        raise build_not_found_error(f"{dataset} is not a file, a directory or the name of a dataset.", path)
    if is_custom and not is_list:
        root = path
    root = root or (path.parent if is_list else path)
    if not root.is_dir() and (require_files or not (has_split_lists or is_list)):
        layout = PUBLIC_LAYOUTS.get(dataset, CUSTOM_LAYOUT)
        raise build_not_found_error(f"The directory {root} does not exist.", root, layout)
    return root


def _read_videos(
    reader: ListReader, dataset: str, split_lists: dict[str, Path], class_level: int | None
) -> list[Video]:
    """Read `dataset` as a public dataset, a directory or a list. `split_lists` are the user's lists, by split."""
    if dataset in PUBLIC_LAYOUTS:
        return _read_public_dataset(reader, dataset, split_lists)
    path = Path(dataset)
    if not path.is_file():
        return _read_directory(reader, split_lists, class_level)
    if split_lists:
        raise VigatError(
            f"{path} is a list already, so --train-list and --val-list do not apply. "
            "Give it a `split` column, or name a directory as the dataset."
        )
    return reader.read_list(path, require_header=True)


def _separate_checked_segments(
    reader: ListReader, videos: list[Video], gaps_are_background: bool
) -> tuple[list[Video], list[Video]]:
    """Return the videos without the checked segments, and those segments if the gaps are used. Adds a note to `reader`.

    In a list of clips, a label such as `checked` is a class.
    """
    all_labels = {label for video in videos for label in video.labels}
    labels = {label for label in all_labels if is_checked_label(label, reader.options.checked_labels)}
    if not labels:
        return videos, []
    other_videos, segments = separate_segments(videos, labels)
    if not has_event_annotations(other_videos, reader.get_events_by_id(other_videos)):
        return videos, []
    reader.notes.append(describe_checked_labels(labels, gaps_are_background))
    return other_videos, segments if gaps_are_background else []


def _add_validation_split(
    reader: ListReader,
    videos: list[Video],
    val_fraction: float,
    previous_splits: Mapping[str, str],
    has_recordings: bool,
) -> list[Video]:
    """Return `videos` with a val split drawn from train, and add notes on it to `reader`."""
    regrouped_videos, divided_groups = regroup_rare_class_recordings(videos, reader.explicit_groups)
    splits = [video.split for video in draw_validation_split(regrouped_videos, val_fraction, previous_splits)]
    counted_splits = [split for video, split in zip(videos, splits, strict=True) if video.labels or not has_recordings]
    reader.notes.append(
        f"No val split was given, so {counted_splits.count('val'):,} of "
        f"{len(counted_splits) - counted_splits.count('test'):,} {'spans' if has_recordings else 'videos'} are "
        f"held out: about {val_fraction:.0%} of each class (dataset.val_share)."
    )
    reader.notes += summarize_names(
        "Recordings whose spans are held out one by one, since a class occurs in too few", divided_groups
    )
    # The videos keep their original groups, so that a group in both splits is reported.
    return [video._replace(split=split) for video, split in zip(videos, splits, strict=True)]


def _read_public_dataset(reader: ListReader, name: str, split_lists: dict[str, Path]) -> list[Video]:
    layout = PUBLIC_LAYOUTS[name]
    videos = []
    for split, patterns in layout.list_patterns.items():
        paths = [split_lists[split]] if split in split_lists else find_split_lists(reader, patterns, split)
        for path in paths:
            videos += reader.read_list(path, split)
    if not videos:
        raise build_not_found_error(f"Found no list of {name} videos.", reader.root, layout)
    if name == "minikinetics":
        class_count = len({video.labels for video in videos})
        if class_count > MINIKINETICS_CLASS_COUNT:
            raise VigatError(
                f"The lists for {reader.root} have {class_count} classes; "
                f"Mini-Kinetics has {MINIKINETICS_CLASS_COUNT}. "
                "Give the subset's lists with --train-list and --val-list (train_k200.csv and val_k200.csv, or "
                f"train_ytid_list.txt and val_ytid_list.txt), or use --dataset kinetics400. {layout.download_hint}"
            )
    reader.warnings += format_listing_warnings(reader.listing)
    return videos


def _read_directory(reader: ListReader, split_lists: dict[str, Path], class_level: int | None) -> list[Video]:
    """Read the root's videos. Its Kinetics tables, or else its subdirectories, supply the splits that have no list.

    If the subdirectories give fewer than two classes, the files of annotation tools under the root give the events.
    """
    kinetics_name = _detect_kinetics_layout(reader) if len(split_lists) < 2 else None
    if kinetics_name:
        reader.notes.append(f"{reader.root} is in the Kinetics layout: its lists give the labels.")
        return _read_public_dataset(reader, kinetics_name, split_lists)
    listed_videos = [video for split, path in split_lists.items() for video in reader.read_list(path, split)]
    if len(split_lists) == 2:
        return listed_videos
    videos, skipped_paths = build_videos_from_directories(reader.listing, class_level)
    if split_lists:
        return listed_videos + [video for video in videos if video.labels and video.split not in split_lists]
    has_classes = len({video.labels for video in videos if video.labels}) > 1
    if class_level is None and not has_classes and (annotated_videos := reader.read_list(reader.root)):
        annotated_paths = {video.path for video in annotated_videos}
        other_names = [name for name in reader.listing.videos if reader.listing.prefix + name not in annotated_paths]
        reader.notes += summarize_names("Videos that no annotation file describes, skipped", other_names)
        return annotated_videos
    if not videos:
        cause = "has split directories but no class directories in them" if reader.listing.videos else "holds no videos"
        raise build_not_found_error(f"{reader.root} {cause}.", reader.root)
    if class_level is None:
        reject_conflicting_sheets(reader.listing, videos)
    reader.notes += format_listing_notes(reader.listing)
    reader.warnings += summarize_names("Videos outside <split>/<class>/, skipped", skipped_paths)
    reader.warnings += format_listing_warnings(reader.listing)
    return videos


def _detect_kinetics_layout(reader: ListReader) -> str | None:
    """Return the name of the Kinetics layout whose train or val table is under the root, if any."""
    for name in ("kinetics400", "minikinetics"):
        list_patterns = PUBLIC_LAYOUTS[name].list_patterns
        patterns = list_patterns["train"] + list_patterns["val"]
        if any(is_kinetics_table(path) for pattern in patterns for path in reader.find_lists(pattern)):
            return name
    return None
