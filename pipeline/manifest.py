"""The manifest of an output directory: which files gated-vigat wrote there, and with what content."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

MANIFEST_NAME = ".gated-vigat-written"
CLIP_NAME_PATTERN = re.compile(r".+_\d{5}\.\d\d-\d{5}\.\d\d\.mp4")  # the file name of a clip written by --cut


class Manifest:
    """An append-only log with one JSON line `[name, digest, source]` for each write.

    A null digest marks a file as training input. Release 0.2.0 logged bare digests, without names.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / MANIFEST_NAME
        self.digests: dict[str, set[str]] = {}  # by file name; an empty set marks training input
        self.sources: dict[str, str] = {}  # by clip name, the path of the recording that it was cut from
        self.unnamed_digests: set[str] = set()
        lines = self.path.read_text(errors="replace").splitlines() if self.path.exists() else []
        for line in filter(None, lines):
            if line.isalnum():
                self.unnamed_digests.add(line)
                continue
            with suppress(ValueError, TypeError):  # a line that a killed command left incomplete
                self._apply_entry(*json.loads(line))

    def _apply_entry(self, name: str, digest: str | None, source: str | None) -> None:
        if digest is None:
            self.digests[name] = set()
        else:
            self.digests.setdefault(name, set()).add(digest)
        if source:
            self.sources[name] = source

    def add_entry(self, name: str, digest: str | None, source: str | None = None) -> None:
        """Append an entry. Call this before writing the file, so that a kill in between leaves no unlisted file."""
        if digest not in self.digests.get(name, ()):
            self.directory.mkdir(parents=True, exist_ok=True)
            with self.path.open("a") as file:
                file.write(f"\n{json.dumps([name, digest, source])}")
            self._apply_entry(name, digest, source)

    def is_training_input(self, name: str) -> bool:
        return self.digests.get(name) == set()

    def is_replaceable(self, name: str) -> bool:
        """Return whether the file is absent, empty, or exactly as gated-vigat wrote it and not training input."""
        path = self.directory / name
        if not path.is_file():
            return not path.exists()
        content = path.read_bytes()
        return not content or xxh3_64_hexdigest(content) in self.digests.get(name, self.unnamed_digests)


def protect_training_inputs(annotation_paths: Iterable[Path], video_paths: Iterable[str]) -> None:
    """Mark annotation files and cut clips as training input, so that no command replaces or deletes them.

    Only directories that already have a writable manifest are affected.
    """
    names_by_directory: dict[Path, set[str]] = {}
    for annotation_path in map(Path.resolve, annotation_paths):
        names_by_directory.setdefault(annotation_path.parent, set()).add(annotation_path.name)
    for path in video_paths:
        if CLIP_NAME_PATTERN.fullmatch(os.path.basename(path)):
            clip = Path(path).resolve()
            names_by_directory.setdefault(clip.parent.parent, set()).add(f"{clip.parent.name}/{clip.name}")
    for directory, names in names_by_directory.items():
        if os.access(directory / MANIFEST_NAME, os.W_OK):
            manifest = Manifest(directory)
            for name in names:
                if not manifest.is_training_input(name):
                    manifest.add_entry(name, None)
