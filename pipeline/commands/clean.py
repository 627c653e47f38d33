"""`clean`: delete the records that no experiment registered in the cache uses."""

import logging
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import click
from tqdm import tqdm

from cache import CacheIndex, CacheNamespace
from cache.files import PARTIAL_SUFFIX
from pipeline.experiment.feature_links import refresh_links
from pipeline.experiment.registry import REGISTRY_DIRECTORY, RegistryEntry, list_namespaces
from pipeline.experiment.revisions import pin_revisions
from pipeline.experiment.session import open_whole_cache
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options
from pipeline.output.tables import escape_unprintable
from pipeline.run_stats import Result, RunStats
from vigat.errors import VigatError
from vigat.models.info import read_model_info

PARTIAL_FILE_MAX_AGE_SECONDS = 3600  # another command may still be writing a younger partial file

log = logging.getLogger(__name__)


def _is_forgotten(entry: RegistryEntry, forget: Path) -> bool:
    """Return whether `entry` is that of the workdir `forget`, or of a run of its sweep."""
    sweep_directory = forget if forget.name == "sweep" else forget / "sweep"
    return entry.display_path == str(forget) or Path(entry.workdir).parent == sweep_directory / "runs"


def _scan_registry(index: CacheIndex, forget: Path | None) -> tuple[set[str], list[Path]]:
    """Return the namespaces in use, and the registry entry files of the workdir `forget`.

    A workdir that does not exist here may be on another machine, so its namespaces count as used.
    """
    root = index.store.root
    used_namespaces = set()
    forgotten_entries = []
    missing_workdirs = set()
    for path in sorted((root / REGISTRY_DIRECTORY).glob("*.json")):
        entry = RegistryEntry.read(path)
        if forget and _is_forgotten(entry, forget.resolve()):
            forgotten_entries.append(path)
            continue
        used_namespaces.update(entry.namespaces)
        model_path = Workdir(Path(entry.workdir)).model
        if not os.path.isdir(entry.display_path):
            missing_workdirs.add(entry.display_path)
        elif model_path.exists():
            recipe = pin_revisions(read_model_info(model_path).recipe, index, ())
            used_namespaces.update(list_namespaces(recipe))
    for workdir in sorted(missing_workdirs):
        log.info(f"Keeping the records of {workdir}, which does not exist here. If it was deleted, --forget it.")
    if forget and not forgotten_entries:
        raise VigatError(f"No experiment in {forget} uses the cache {root}. Check --forget.")
    return used_namespaces, forgotten_entries


def _is_expired(path: Path) -> bool:
    with suppress(FileNotFoundError):  # its writer has just renamed it
        return time.time() - path.stat().st_mtime > PARTIAL_FILE_MAX_AGE_SECONDS
    return False


def _find_abandoned_files(root: Path, namespaces: Iterable[CacheNamespace]) -> list[str]:
    """Return the expired partial files that interrupted writes left in the cache at `root`."""
    patterns = [".", REGISTRY_DIRECTORY, *(f"{namespace}/*" for namespace in namespaces)]
    partial_files = (path for pattern in patterns for path in root.glob(f"{pattern}/.*{PARTIAL_SUFFIX}"))
    return [str(path) for path in partial_files if _is_expired(path)]


def _remove_namespace(index: CacheIndex, namespace: CacheNamespace) -> None:
    """Delete the index entries and the empty directories of a namespace whose records were deleted."""
    index.delete_entries(str(namespace), index.get_entries(str(namespace)))
    namespace_directory = index.store.root / str(namespace)
    for directory in [*namespace_directory.glob("[0-9a-f][0-9a-f]"), namespace_directory]:
        with suppress(OSError):  # it contains files that are not records
            directory.rmdir()


def run_clean(options: Options, stats: RunStats, forget: Path | None, yes: bool) -> Result:
    """Delete unused records, counting those of the workdir `forget` as unused. `yes` skips the confirmation prompt."""
    index, namespaces = open_whole_cache(options)
    root = index.store.root
    used_namespaces, forgotten_entries = _scan_registry(index, forget)
    unused_namespaces = [namespace for namespace in namespaces if str(namespace) not in used_namespaces]
    paths_by_group = {
        str(namespace): [path for _, path in index.store.iter_record_files(namespace)]
        for namespace in unused_namespaces
    }
    paths_by_group["abandoned partial files"] = _find_abandoned_files(root, namespaces)
    bytes_by_group = {group: sum(map(os.path.getsize, paths)) for group, paths in paths_by_group.items() if paths}
    for group, byte_count in bytes_by_group.items():
        log.info(f"{group}: {len(paths_by_group[group]):,} files, {tqdm.format_sizeof(byte_count, 'B')}")
    total_bytes = sum(bytes_by_group.values())
    total_size = tqdm.format_sizeof(total_bytes, "B")

    prompt = escape_unprintable(f"No experiment uses these files. Remove them from {root}, and free {total_size}?")
    if bytes_by_group and not (yes or click.confirm(prompt, err=True)):
        return {"unused": bytes_by_group, "freed": 0, "notice": f"Nothing was removed; {total_size} could be freed."}
    currently_used_namespaces, _ = _scan_registry(index, forget)
    if currently_used_namespaces - used_namespaces:
        raise VigatError(f"Another experiment has started on {root} since the scan. Run `clean` again.")

    for paths in paths_by_group.values():
        for path in paths:
            Path(path).unlink(missing_ok=True)
    for entry_path in forgotten_entries:
        entry_path.unlink(missing_ok=True)
    for namespace in unused_namespaces:
        _remove_namespace(index, namespace)
    refresh_links(Workdir(options.workdir), root)
    notice = f"Freed {total_size}." if bytes_by_group else "Nothing to free."
    return {"unused": bytes_by_group, "freed": total_bytes, "notice": notice}
