"""A workdir: the directory that holds one experiment's saved options, model and results."""

import json
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import starmap
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from cache.files import remove_partial_files, write_atomically
from cache.index import escape_surrogates
from pipeline.config import DEFAULTS_FILE, load_defaults
from pipeline.datasets import Dataset, Recording, SplitInterval, Video
from pipeline.datasets.generated_files import WORKDIR_MARKER
from pipeline.migrations import WORKDIR_FORMAT_VERSION, get_implicit_defaults_file, migrate_state, predates_list_checks
from pipeline.options import DEFAULT_WORKDIR
from pipeline.output.directory import OutputDirectory
from vigat.errors import VigatError
from vigat.temporal.events import Event

SWEEP_RUNS_PARTS = ("sweep", "runs")  # the directory in which each combination of a sweep has a workdir


class ScreeningResult(BaseModel):
    """What training on a sample showed: see detector_screening.py."""

    stamp: str  # the fingerprint of the classes and settings for which it holds
    is_detector_pruned: bool


class WorkdirState(BaseModel):
    """The options that later commands reuse, as stored in `experiment.json`. Paths are absolute."""

    format_version: int = WORKDIR_FORMAT_VERSION
    dataset: str | None = None
    root: Path | None = None
    train_list: Path | None = None
    val_list: Path | None = None
    limit: int | None = None
    median_seconds: float | None = None  # of a sample of the videos, if one was measured
    long_videos: bool | None = None  # what `length: auto` resolved to
    grid_step: float | None = None  # what `events.step: auto` resolved to, in seconds
    screening: ScreeningResult | None = None
    imported_features: bool = False
    cache: Path | None = None
    overrides: dict[str, Any] = {}

    @property
    def list_files(self) -> list[Path]:
        """The list files that training reads."""
        paths = [self.train_list, self.val_list, Path(self.dataset) if self.dataset else None]
        return [path for path in paths if path and path.is_file()]

    def get_cache_root(self, workdir: Workdir) -> Path:
        return self.cache or workdir.path / "cache"


class Workdir:
    """The paths in a workdir, and access to its state files."""

    def __init__(self, path: Path | None) -> None:
        self.path = (path or DEFAULT_WORKDIR).resolve()
        if escape_surrogates(str(self.path)) != str(self.path):  # safetensors could not open the model
            raise VigatError(f"{self.path}: a workdir's path must be valid UTF-8. Choose another --workdir.")
        self.model = self.path / "model.safetensors"
        self.held_out = self.path / "held-out.safetensors"
        self.checkpoints = self.path / "checkpoints"
        self.predictions = self.path / "predictions"
        self.joined = self.path / "joined"
        self.previous = self.path / "previous"
        self.search = self.path / "search"
        self.tensorboard = self.path / "tensorboard"
        self.sweep_runs = self.path.joinpath(*SWEEP_RUNS_PARTS)
        self.is_sweep_run = self.path.parent.parts[-2:] == SWEEP_RUNS_PARTS
        self.run_log = self.path / "runs.jsonl"
        self.search_directory_file = self.search / "last-folder.txt"
        self._state_file = self.path / "experiment.json"
        self._dataset_file = self.path / "videos.json"
        self._excluded_keys_file = self.path / "left-out.txt"
        self._defaults_copy = self.path / "defaults.yaml"
        self._id_file = self.path / "workdir-id.txt"
        self._lock_owner_file = self.path / WORKDIR_MARKER

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the writer lock, or raise VigatError if another command has it. It is released if the process dies."""
        self._check_no_foreign_files()
        try:
            lock = FileLock(self.path / "writer.lock", blocking=False).acquire()
        except Timeout:
            owner = (
                self._lock_owner_file.read_text(errors="replace")
                if self._lock_owner_file.exists()
                else "Another command"
            )
            raise VigatError(f"{owner} is writing to {self.path}. Wait for it, or use another --workdir.") from None
        with lock:
            if not (self._lock_owner_file.exists() or self._state_file.exists()):
                write_atomically(self._id_file, uuid.uuid4().hex[:8].encode())
            self._lock_owner_file.write_bytes(os.fsencode(f"`{' '.join(sys.argv[1:])}` (process {os.getpid()})"))
            for pattern in (".", "predictions", "previous", "checkpoints/*"):
                remove_partial_files(self.path, pattern)
            yield

    def read_id(self) -> str | None:
        """Return the id that distinguishes workdirs at the same path. Those made by 0.1.0 and 0.2.0 have none."""
        return self._id_file.read_text(errors="replace") if self._id_file.exists() else None

    def open_outputs(self, subdirectory: str) -> OutputDirectory:
        return OutputDirectory(self.path / subdirectory, self.previous)

    def _check_no_foreign_files(self) -> None:
        """Raise VigatError if the directory is not yet a workdir, and has a file that a workdir would overwrite."""
        if not (self._lock_owner_file.exists() or self.load_state().dataset):
            for path in (*self.state_files, self.held_out):
                if path.exists():
                    raise VigatError(f"{path} is not gated-vigat's, and would be replaced. Choose another --workdir.")

    @property
    def state_files(self) -> list[Path]:
        """The files that define the experiment."""
        return [self._state_file, self._defaults_copy, self._dataset_file, self._excluded_keys_file]

    def load_state(self) -> WorkdirState:
        """Return the saved state, migrated to the current settings, or an empty state if none is saved."""
        if not self._state_file.exists():
            return WorkdirState()
        try:
            state = WorkdirState.model_validate(migrate_state(json.loads(self._state_file.read_bytes())))
        except (ValueError, TypeError) as error:
            raise VigatError(
                f"{self._state_file} is damaged. Delete it and run `extract` with the dataset and settings again: "
                "nothing cached is lost."
            ) from error
        if state.format_version > WORKDIR_FORMAT_VERSION:
            raise VigatError(f"{self.path} was written by a newer gated-vigat. Upgrade, or use another --workdir.")
        return state

    @property
    def defaults_file(self) -> Path:
        """The defaults that the experiment started with, to which its overrides apply."""
        if self._defaults_copy.exists():
            return self._defaults_copy
        return get_implicit_defaults_file(self.load_state().format_version) or DEFAULTS_FILE

    def has_legacy_model(self, overrides: dict[str, Any]) -> bool:
        """Return whether there is a model whose training lists were read by the rules of 0.2.0 or earlier."""
        return self.model.exists() and predates_list_checks(load_defaults(self.defaults_file), overrides)

    def save_state(self, state: WorkdirState) -> None:
        """Write `state` in the current format. The defaults are copied first, so an interrupted call loses nothing."""
        if not self._defaults_copy.exists():
            write_atomically(self._defaults_copy, self.defaults_file.read_bytes())
        state = state.model_copy(update={"format_version": WORKDIR_FORMAT_VERSION})
        # Pydantic's own JSON refuses a path that is not UTF-8.
        write_atomically(self._state_file, json.dumps(state.model_dump(), indent=2, default=str).encode())

    def save_search_directory(self, dataset: str) -> None:
        """Store the directory that `search` uses when it is given none."""
        if os.path.isdir(dataset):
            write_atomically(self.search_directory_file, os.fsencode(dataset))

    def save_excluded_keys(self, keys: set[str]) -> None:
        """Store the keys of the videos that training could not use, so that they do not make the model stale."""
        write_atomically(self._excluded_keys_file, "\n".join(sorted(keys)).encode())

    def load_excluded_keys(self) -> set[str]:
        return (
            set(self._excluded_keys_file.read_text(errors="replace").split())
            if self._excluded_keys_file.exists()
            else set()
        )

    def save_dataset(self, dataset: Dataset) -> None:
        """Store the video list, so that training and inference can use the cache while the videos are unavailable."""
        content = [dataset.videos, dataset.classes, dataset.multilabel, *dataset.recordings]
        write_atomically(self._dataset_file, json.dumps(content).encode())

    def load_dataset(self) -> Dataset | None:
        """Return the stored video list, or None if it is missing or damaged."""
        try:
            rows, classes, multilabel, *recording_rows = json.loads(self._dataset_file.read_bytes())
        except FileNotFoundError, ValueError:
            return None
        videos = [Video(id, path, split, tuple(labels), *rest) for id, path, split, labels, *rest in rows]
        recordings = [
            Recording(id, path, group, tuple(starmap(Event, events)), tuple(starmap(SplitInterval, parts)))
            for id, path, group, events, parts in recording_rows
        ]
        return Dataset(videos, classes, multilabel, [], recordings=recordings)
