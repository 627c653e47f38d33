"""Move a list's rows from the files of an archive to the recordings that those files form."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Protocol

from pipeline.annotations.row import AnnotationRow
from pipeline.datasets.checked_segments import is_checked_row
from vigat.video.joined import JoinedFile, compute_boundaries

MAX_BOUNDARY_DISTANCE = 0.1  # seconds. Two rows of one label that both come this close to a boundary are one event


class Joiner(Protocol):
    def find_recordings(
        self, paths_by_name: Mapping[str, str], partitions: Mapping[str, Hashable] | None = None
    ) -> list[list[JoinedFile]]: ...

    def write_recordings(self, recordings: Sequence[Sequence[JoinedFile]]) -> list[str]: ...


def join_annotated_files(
    joiner: Joiner, checked_labels: Collection[str], rows: list[AnnotationRow], paths: list[str | None]
) -> tuple[list[AnnotationRow], list[str | None]]:
    """Return the rows and their paths, with those of consecutive files on one joined video and in its times.

    A list in which fewer than half of the labelled rows have times is one of clips, and is returned unchanged.
    """
    are_timed = [row.is_timed for row in rows if row.labels]
    if not 2 * sum(are_timed) >= len(are_timed) > 0:
        return rows, paths
    rows_by_path = defaultdict(list)
    for row, path in zip(rows, paths, strict=True):
        if path:
            rows_by_path[path].append(row)
    has_splits = any(row.split for row in rows)
    partitions = {
        path: _get_partition(file_rows, checked_labels)
        for path, file_rows in rows_by_path.items()
        if all(_is_annotation(row, has_splits) for row in file_rows)
    }
    recordings = [
        files
        for files in joiner.find_recordings({rows_by_path[path][0].name: path for path in partitions}, partitions)
        # Times in another unit, or from another origin, must still fail the check against their own file.
        if all((row.start or 0) < file.duration for file in files for row in rows_by_path[file.path])
    ]
    joined_paths = {file.path for files in recordings for file in files}
    pairs = [(row, path) for row, path in zip(rows, paths, strict=True) if path not in joined_paths]
    for files, joined_path in zip(recordings, joiner.write_recordings(recordings), strict=True):
        pairs += [(row, joined_path) for row in _shift_rows(files, rows_by_path)]
    return [row for row, _ in pairs], [path for _, path in pairs]


def _is_annotation(row: AnnotationRow, has_splits: bool) -> bool:
    """Return whether `row` gives an event or says that its file has none, and does not list an unlabelled file."""
    if row.is_youtube or row.segments:
        return False
    return bool(row.labels) or row.split in ("train", "val") or not has_splits


def _get_partition(rows: Sequence[AnnotationRow], checked_labels: Collection[str]) -> Hashable:
    """Return what the files of one recording must share: splits, groups, and whether only parts were checked."""
    splits_and_groups = frozenset((row.split, row.group, row.subject) for row in rows)
    return splits_and_groups, any(is_checked_row(row, checked_labels) for row in rows)


def _shift_rows(
    files: Sequence[JoinedFile], rows_by_path: Mapping[str, Sequence[AnnotationRow]]
) -> list[AnnotationRow]:
    """Return the rows of `files` in the times of their recording. Events that a boundary divides are merged."""
    name = files[0].name
    rows: list[AnnotationRow] = []
    open_indices: dict[tuple[str, ...], int] = {}  # by labels, the row that reaches the end of the previous file
    for file, offset in zip(files, compute_boundaries([file.duration for file in files]).tolist(), strict=False):
        previous_indices = open_indices
        open_indices = {}
        for row in rows_by_path[file.path]:
            if not (row.labels or row.is_timed):
                continue
            start = row.start or 0
            end = file.duration if row.end is None else row.end
            shifted_row = row._replace(name=name, start=round(offset + start, 3), end=round(offset + end, 3))
            if start <= MAX_BOUNDARY_DISTANCE and row.labels in previous_indices:
                index = previous_indices.pop(row.labels)
                rows[index] = rows[index]._replace(end=shifted_row.end)
            else:
                index = len(rows)
                rows.append(shifted_row)
            if abs(end - file.duration) <= MAX_BOUNDARY_DISTANCE:
                open_indices[row.labels] = index
    return rows or [rows_by_path[files[0].path][0]]
