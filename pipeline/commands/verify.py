"""`verify`: check every record in the cache, including those of other experiments that share it."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tqdm import tqdm

from cache import CacheIndex, CacheNamespace
from pipeline.experiment.feature_links import refresh_links
from pipeline.experiment.session import open_whole_cache
from pipeline.experiment.workdir import Workdir
from pipeline.options import Options
from pipeline.run_stats import Result, RunStats

READER_THREAD_COUNT = 4


def _read_positions(index: CacheIndex, namespace: CacheNamespace, key: str) -> list[int] | None:
    """Return the positions that a record contains, or None if it is damaged."""
    record = index.store.read_record(namespace, key)
    return record.positions if record else None


def run_verify(options: Options, stats: RunStats) -> Result:
    """Read every record, delete the damaged ones, and update the index with the positions that were read."""
    index, namespaces = open_whole_cache(options)
    checked_count = 0
    damaged_paths = []
    with ThreadPoolExecutor(READER_THREAD_COUNT) as executor:
        for namespace in namespaces:
            paths_by_key = dict(index.store.iter_record_files(namespace))
            results = executor.map(partial(_read_positions, index, namespace), paths_by_key)
            progress = tqdm(results, str(namespace), len(paths_by_key), unit="record", delay=1)
            cached_positions = {}
            for key, positions in zip(paths_by_key, progress, strict=True):
                cached_positions[namespace, key] = positions or []
                if positions is None:
                    damaged_paths.append(paths_by_key[key])
                    if index.is_writable:
                        index.store.discard_if_damaged(namespace, key)
            index.put_cached_positions(cached_positions)
            checked_count += len(paths_by_key)
    refresh_links(Workdir(options.workdir), index.store.root)
    result = {
        "checked": checked_count,
        "damaged": damaged_paths,
        "notice": f"{checked_count:,} records checked, {len(damaged_paths):,} damaged.",
    }
    if damaged_paths:
        outcome = "They were removed: `extract` recomputes them." if index.is_writable else "The cache is read-only."
        result["error"] = "\n".join(["Damaged records:", *damaged_paths, outcome])
    return result
