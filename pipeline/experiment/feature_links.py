"""WORKDIR/features: a link to each record of the workdir's experiment, named by the id of its video."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from cache import CacheIndex, CacheNamespace, write_atomically
from cache.files import remove_partial_files
from cache.index import SECONDS_TOPIC
from cache.links import StageLinks, read_bucket_signatures
from cache.names import assign_names, iter_parents
from pipeline.datasets import Dataset, Video
from pipeline.experiment.workdir import Workdir
from pipeline.output.directory import OutputDirectory
from pipeline.run_stats import RunStats
from stages.layout import CacheLayout, KeyedVideo
from vigat.errors import VigatError
from vigat.settings import PAGE_SIZE
from vigat.temporal.grid import Grid

DIRECTORY_NAME = "features"
STATE_FILE_NAME = ".gated-vigat-links.json"
ESCAPED_IDS_FILE_NAME = "escaped-ids.json"
MAX_WATCHED_DIRECTORIES = 2_000  # per stage: each costs a `stat` in every command

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _LinkState:
    """What the links point to, and the signatures by which a later command finds what has changed."""

    scope: str = ""  # identifies the dataset and its grid
    cache_path: str = ""  # relative to the workdir if it is inside it, so that both can move together
    fingerprints: dict[str, str] = field(default_factory=dict)  # by stage
    # By id: a clip's key, or for a video on a grid, "<file key> <file seconds> <step> <first page> <last page>".
    entries: dict[str, str] = field(default_factory=dict)
    bucket_signatures: dict[str, dict[str, str | None]] = field(default_factory=dict)  # by stage
    directory_signatures: dict[str, dict[str, str]] = field(default_factory=dict)  # by stage
    pending_names: list[str] = field(default_factory=list)  # the links that an interrupted update may have changed


class _GridFile(NamedTuple):
    key: str
    seconds: float | None  # None: the index has it


class _StageChanges(NamedTuple):
    buckets: set[str]
    directories: tuple[str, ...]  # each ends with a slash, except "" for the whole stage


class FeatureLinks:
    """Keeps the links of a workdir current. The caller must hold the workdir's lock.

    An update lists only the cache directories whose signatures changed, and reads only the links that those or a
    changed video affect. An error is logged and not raised, since no command depends on the links.
    """

    def __init__(self, workdir: Workdir, cache_root: Path) -> None:
        self._directory = workdir.path / DIRECTORY_NAME
        self._workdir = workdir
        root = cache_root.resolve()
        self._cache_path = str(root.relative_to(workdir.path) if root.is_relative_to(workdir.path) else root)
        self._keys: dict[str, str] = {}  # by id; empty if the video has none
        self._grid_files: dict[str, _GridFile] = {}  # by id
        self._logged_messages: set[str] = set()

    @cached_property
    def _state(self) -> _LinkState:
        with suppress(OSError, ValueError, TypeError):  # without the state, every link is checked
            return _LinkState(**json.loads((self._directory / STATE_FILE_NAME).read_bytes()))
        return _LinkState()

    def add_keys(self, items: Mapping[str, KeyedVideo], failed_ids: Iterable[str], is_on_grid: bool) -> None:
        """Store the keys that the command has resolved, so that an update needs no access to the videos' files."""
        self._keys.update(dict.fromkeys(failed_ids, ""))
        self._keys.update((id, item.key) for id, item in items.items())
        if is_on_grid:
            self._grid_files |= {
                id: _GridFile(item.file_key or item.key, item.file_seconds) for id, item in items.items()
            }

    def refresh(self, check_all: bool = False) -> None:
        """Update the links of the previously linked videos and settings. `check_all` ignores the signatures."""
        state = self._state
        if not state.entries:
            return
        if not (self._workdir.path / state.cache_path).exists():
            state = replace(state, cache_path=self._cache_path)
        self._apply_state(state, check_all)

    def update(self, scope: str, dataset: Dataset, layout: CacheLayout, index: CacheIndex) -> None:
        """Link the records of `dataset` in `layout`. A video that the command did not resolve keeps its last key."""
        step = layout.recipe.events.step if layout.recipe.events and dataset.trains_detector else None
        scope = json.dumps([scope, step])
        known_entries = self._state.entries if scope == self._state.scope else {}
        if step:
            videos = dataset.list_grid_videos()
            known_entries = known_entries | self._build_grid_entries(videos, step, index.get_entries(SECONDS_TOPIC))
        else:
            videos = dataset.videos
            known_entries = known_entries | self._keys
        entries = {video.id: entry for video in videos if (entry := known_entries.get(video.id))}
        fingerprints = {stage: namespace.fingerprint for stage, namespace in layout.namespaces.items()}
        if entries or self._state.entries:
            self._apply_state(_LinkState(scope, self._cache_path, fingerprints, entries))

    def _build_grid_entries(
        self, videos: Iterable[Video], step: float, seconds_by_key: Mapping[str, str]
    ) -> dict[str, str]:
        """Return the entry of each of `videos` that the command resolved. It is empty if there are no pages to link."""
        entries = {}
        for video in (video for video in videos if video.id in self._keys):
            file = self._grid_files[video.id] if self._keys[video.id] else _GridFile("", None)
            if seconds := file.seconds or float(seconds_by_key.get(file.key, 0)):
                start, end = (0, seconds) if video.maybe_cut else video.interval
                points = Grid(seconds, step).find_points(start, min(end, seconds))
                entries[video.id] = f"{file.key} {seconds} {step} {points[0] // PAGE_SIZE} {points[-1] // PAGE_SIZE}"
            elif video.path or not file.key:  # a span whose file is missing has no file key, and keeps its entry
                entries[video.id] = ""
        return entries

    def _apply_state(self, state: _LinkState, check_all: bool = False) -> None:
        try:
            self._update_links(state, check_all)
        except (OSError, VigatError) as error:
            self._log_warning(f"{self._directory} is not up to date: {error}. `export` gives features by id too.")

    def _update_links(self, state: _LinkState, check_all: bool) -> None:
        """Make the links match the videos, the fingerprints and the cache of `state`, and save it."""
        previous = self._state
        links_by_stage = {}
        bucket_signatures = {}
        changes_by_stage = {}
        for stage, fingerprint in (previous.fingerprints | state.fingerprints).items():
            namespace = CacheNamespace(stage, fingerprint)
            is_linked = stage in state.fingerprints
            buckets = read_bucket_signatures(self._workdir.path / state.cache_path, namespace) if is_linked else {}
            if not (buckets or stage in previous.bucket_signatures):
                continue
            if buckets:
                bucket_signatures[stage] = buckets
            links_by_stage[stage] = StageLinks(self._directory, state.cache_path, namespace)
            is_retargeted = (state.cache_path, fingerprint) != (previous.cache_path, previous.fingerprints.get(stage))
            if check_all or is_retargeted:
                changes_by_stage[stage] = _StageChanges(set(), ("",))
            else:
                changes_by_stage[stage] = _find_stage_changes(previous, stage, buckets, links_by_stage[stage])
        has_same_entries = state.entries == previous.entries and state.scope == previous.scope
        if has_same_entries and not previous.pending_names and not any(map(any, changes_by_stage.values())):
            return

        self._directory.mkdir(exist_ok=True)
        remove_partial_files(self._directory)
        names = assign_names(state.entries, self._directory)
        keys = _list_link_keys(state.entries, names)
        changed_names = set(previous.pending_names)
        if not has_same_entries:
            previous_keys = _list_link_keys(previous.entries, assign_names(previous.entries, self._directory))
            changed_names |= {name for name, _ in keys.items() ^ previous_keys.items()}
        self._save_state(_build_pending_state(previous, state, changes_by_stage, changed_names))

        for stage, links in links_by_stage.items():
            changes = changes_by_stage[stage]
            affected_names = (
                name for name, key in keys.items() if key[:2] in changes.buckets or name.startswith(changes.directories)
            )
            for name in changed_names.union(affected_names if any(changes) else ()):
                links.update_link(name, keys.get(name) if stage in state.fingerprints else None)
        parents = {f"{parent}/" for name in keys for parent in iter_parents(name)}
        directories = ["", *sorted(parents, key=lambda parent: (parent.count("/"), parent))[:MAX_WATCHED_DIRECTORIES]]
        directory_signatures = {
            stage: links_by_stage[stage].read_signatures(directories) for stage in bucket_signatures
        }
        self._save_state(
            replace(
                state, bucket_signatures=bucket_signatures, directory_signatures=directory_signatures, pending_names=[]
            )
        )
        if blocked_paths := [path for links in links_by_stage.values() for path in links.blocked_paths]:
            self._log_warning(
                f"Links that were not created, because a file that gated-vigat did not write is in their way: "
                f"{len(blocked_paths):,}, such as {min(blocked_paths)}. Move those files to get the links."
            )
        self._write_escaped_ids({id: name for id, name in names.items() if name != id})

    def _save_state(self, state: _LinkState) -> None:
        write_atomically(self._directory / STATE_FILE_NAME, json.dumps(vars(state)).encode())
        self._state = state

    def _write_escaped_ids(self, names: Mapping[str, str]) -> None:
        outputs = OutputDirectory(self._directory)
        if names or ESCAPED_IDS_FILE_NAME in outputs.manifest.digests:
            outputs.write(ESCAPED_IDS_FILE_NAME, json.dumps(names, indent=1).encode())

    def _log_warning(self, message: str) -> None:
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            log.warning(message)

    @contextmanager
    def keep_current(
        self, stats: RunStats, scope: str | None, dataset: Dataset, layout: CacheLayout, index: CacheIndex
    ) -> Iterator[None]:
        """Refresh the links before a command, and update them after it, unless it fails without output.

        `scope` identifies `dataset`. If it is None, the previously linked videos and settings stay linked.
        """
        self.refresh()
        update: Callable[[], None] = self.refresh
        if scope is not None:
            update = partial(self.update, scope, dataset, layout, index)
        try:
            yield
        except Exception:
            if stats.has_output:
                update()
            raise
        update()


def refresh_links(workdir: Workdir, cache_root: Path) -> None:
    """Check every link of `workdir` after records were deleted, unless another command is writing to it."""
    if (workdir.path / DIRECTORY_NAME / STATE_FILE_NAME).exists():
        with suppress(VigatError, OSError), workdir.acquire_lock():
            FeatureLinks(workdir, cache_root).refresh(check_all=True)


def _find_stage_changes(
    previous: _LinkState, stage: str, bucket_signatures: Mapping[str, str | None], links: StageLinks
) -> _StageChanges:
    """Return the buckets and the directories of links that have changed since `previous` was saved."""
    previous_buckets = previous.bucket_signatures.get(stage, {})
    buckets = {bucket for bucket, _ in bucket_signatures.items() ^ previous_buckets.items()}
    buckets |= {bucket for bucket, signature in bucket_signatures.items() if signature is None}
    previous_directories = previous.directory_signatures.get(stage, {})
    directories = links.read_signatures(previous_directories).items() - previous_directories.items()
    return _StageChanges(buckets, tuple(sorted(name for name, _ in directories)))


def _build_pending_state(
    previous: _LinkState, state: _LinkState, changes_by_stage: Mapping[str, _StageChanges], changed_names: set[str]
) -> _LinkState:
    """Return the state to save before any link changes, from which the next command completes an interrupted update."""
    return replace(
        state,
        fingerprints=previous.fingerprints | state.fingerprints,
        bucket_signatures={stage: previous.bucket_signatures.get(stage, {}) for stage in changes_by_stage},
        directory_signatures={
            stage: previous.directory_signatures.get(stage, {}) | dict.fromkeys(changes.directories, "pending")
            for stage, changes in changes_by_stage.items()
        },
        pending_names=sorted(changed_names),
    )


def _list_link_keys(entries: Mapping[str, str], names: Mapping[str, str]) -> dict[str, str]:
    """Return the record key of each link, by its name. A video on a grid has a directory with a link for each page."""
    keys = {}
    for id, entry in entries.items():
        if " " not in entry:
            keys[names[id]] = entry
            continue
        file_key, seconds, step, first_page, last_page = entry.split()
        grid = Grid(float(seconds), float(step))
        item = KeyedVideo(id, id, file_key, None, None)
        for page in range(int(first_page), int(last_page) + 1):
            keys[f"{names[id]}/{page:05}"] = item.select_part(grid.make_page_clip("", page)).key
    return keys
