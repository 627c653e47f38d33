"""Writing of results that never overwrites a user-modified file or a training input."""

import logging
from collections.abc import Iterable
from datetime import datetime
from itertools import count
from pathlib import Path, PurePosixPath

from xxhash import xxh3_64

from cache import compute_fingerprint
from cache.files import remove_partial_files, write_atomically
from pipeline.manifest import Manifest
from vigat.errors import VigatError

log = logging.getLogger(__name__)


def back_up_file(path: Path, backup_directory: Path) -> Path:
    backup = backup_directory / f"{path.stem}-{datetime.now():%Y%m%d-%H%M%S-%f}{path.suffix}"
    write_atomically(backup, path.read_bytes())
    return backup


def _compute_provenance_digest(content: bytes, inputs: object) -> str:
    return compute_fingerprint([xxh3_64(content).hexdigest(), inputs])


class OutputDirectory:
    """A directory of results, whose manifest decides which existing files may be overwritten.

    Without `backup_directory` (a directory named by the user), writing to a protected name raises VigatError.
    With it (a directory inside a workdir), the result gets a numbered name instead, such as events-2.csv.
    """

    def __init__(self, directory: Path, backup_directory: Path | None = None) -> None:
        self.directory = directory
        self.manifest = Manifest(directory)
        self._backup_directory = backup_directory
        self._written: dict[str, tuple[str, xxh3_64]] = {}  # by requested name: the actual name and its running hash
        for subdirectory in {PurePosixPath(name).parent for name in (".", *self.manifest.digests)}:
            remove_partial_files(directory / subdirectory)

    def check_names(self, names: Iterable[str]) -> None:
        """Raise VigatError if `write` would reject any of `names`, so that a command fails before its computation."""
        if not self._backup_directory:
            for name in names:
                self.resolve_name(name)

    def resolve_name(self, name: str) -> str:
        """Return the name under which `write` stores this result."""
        if self._backup_directory and self._predates_manifest(name):
            backup = back_up_file(self.directory / name, self._backup_directory)
            log.info(f"{self.directory / name} was written by an earlier release. It was backed up to {backup}.")
            self.manifest.add_entry(name, xxh3_64(backup.read_bytes()).hexdigest())
        if self.manifest.is_replaceable(name):
            return name
        if not self._backup_directory:
            raise VigatError(f"{self._describe_conflict(name)}. Choose another output path, or move the file.")
        path = PurePosixPath(name)
        numbered_names = (str(path.with_stem(f"{path.stem}-{number}")) for number in count(2))
        return next(filter(self.manifest.is_replaceable, numbered_names))

    def write(self, name: str, content: bytes, source: str | None = None, inputs: object = None) -> Path:
        """Write `content` atomically and return its path.

        `source` is the recording that a clip was cut from. `inputs` is a JSON value for `is_up_to_date`.
        """
        actual_name = self.resolve_name(name)
        if actual_name != name and name not in self._written:
            log.warning(
                f"{self._describe_conflict(name)}. The new result was written to {self.directory / actual_name}."
            )
        running_hash = xxh3_64(content)
        self._written[name] = actual_name, running_hash
        self.manifest.add_entry(actual_name, running_hash.hexdigest(), source)
        if inputs is not None:
            self.manifest.add_entry(actual_name, _compute_provenance_digest(content, inputs))
        path = self.directory / actual_name
        if not (path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content):
            write_atomically(path, content)
        return path

    def is_up_to_date(self, name: str, inputs: object) -> bool:
        """Return whether the file is exactly as `write` stored it for these `inputs`."""
        path = self.directory / name
        digests = self.manifest.digests.get(name, ())
        return path.is_file() and _compute_provenance_digest(path.read_bytes(), inputs) in digests

    def append(self, name: str, content: bytes) -> None:
        """Append `content` to a file that this instance has written with `write`."""
        actual_name, running_hash = self._written[name]
        running_hash.update(content)
        self.manifest.add_entry(actual_name, running_hash.hexdigest())
        with (self.directory / actual_name).open("ab") as file:
            file.write(content)

    def _predates_manifest(self, name: str) -> bool:
        """Return whether an earlier release may have written the file without a digest, so that edits are undetectable.

        Release 0.1.0 logged no digests, and 0.2.0 none for reports and JSON Lines. The result is always False for a
        CSV, since training may read it.
        """
        if name in self.manifest.digests or name.endswith(".csv") or not (self.directory / name).is_file():
            return False
        return name.endswith(".jsonl") or not self.manifest.unnamed_digests

    def _describe_conflict(self, name: str) -> str:
        if self.manifest.is_training_input(name):
            return f"{self.directory / name} was not overwritten, because training reads it"
        return f"{self.directory / name} was not overwritten: gated-vigat did not write it, or it has changed since"
