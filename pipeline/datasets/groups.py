"""Resolve the different spellings of one file, and of one group, in a list.

A group is a set of videos that must stay in one split, such as the clips of one source video or of one subject.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from pipeline.annotations.names import compute_spelling_key, normalize_class_name
from pipeline.annotations.row import AnnotationRow


class GroupResolver:
    """Gives each file one path and one name, and each group one spelling, across all lists of a dataset."""

    def __init__(self) -> None:
        self._first_paths: dict[tuple[int, int], str] = {}  # by device and inode
        self._group_spellings: dict[str, str] = {}

    def resolve_links(self, paths: Sequence[str | None]) -> list[str | None]:
        """Return `paths` with all those that refer to one file replaced by the first of them."""
        first_paths = {}
        for path in dict.fromkeys(filter(None, paths)):
            with suppress(OSError):
                file_stat = os.stat(path)
                if file_stat.st_ino:  # 0 on file systems that have no inode numbers
                    first_paths[path] = self._first_paths.setdefault((file_stat.st_dev, file_stat.st_ino), path)
        return [path and first_paths.get(path, path) for path in paths]

    def resolve_groups(self, rows: Sequence[AnnotationRow], file_keys: Sequence[str]) -> list[str]:
        """Return each row's group, or "" where the list names none. `file_keys` identifies each row's file.

        A row with an empty cell takes the group of its file's other rows. Subjects who share a file form one group.
        """
        names = [row.group or row.subject for row in rows]
        spellings = {
            name: self._group_spellings.setdefault(_normalize_group(name), name) for name in sorted(set(names) - {""})
        }
        groups_by_file = defaultdict(list)
        for name, file_key in zip(names, file_keys, strict=True):
            if name:
                groups_by_file[file_key].append(spellings[name])
        if any(row.subject for row in rows):
            merged_groups = map_to_lowest_keys(
                [(group, file) for file, groups in groups_by_file.items() for group in groups]
            )
            spellings = {name: merged_groups[spelling] for name, spelling in spellings.items()}
        return [
            spellings[name or groups_by_file[file_key][0]] if file_key in groups_by_file else ""
            for name, file_key in zip(names, file_keys, strict=True)
        ]


def _normalize_group(name: str) -> str:
    """Return a key that is equal for `Anna` and `anna`, and for `Person 01` and `person_1`."""
    text = compute_spelling_key(normalize_class_name(name)).removesuffix(".0")
    text = re.sub(r"(?<=[^\W\d_])[ _-]+(?=\d)", "", text)
    return re.sub(r"(?<![\d.])0+(?=\d)", "", text)


def map_to_lowest_keys(members: list[tuple[str, str]]) -> dict[str, str]:
    """Map each key of `members`, which are (key, group) pairs, to the lowest key of its connected component.

    Keys are connected if they share a group. So groups that share a key, such as copies of one video, are merged.
    """
    first_keys: dict[str, str] = {}  # by group
    edges = [(first_keys[group], key) for key, group in members if first_keys.setdefault(group, key) != key]
    lowest_keys = {key: key for key, _ in members}
    if edges:
        from scipy.cluster.hierarchy import DisjointSet

        components = DisjointSet(key for edge in edges for key in edge)
        for edge in edges:
            components.merge(*edge)
        for keys in components.subsets():
            lowest_keys |= dict.fromkeys(keys, min(keys))
    return lowest_keys
