"""What runs on a worker. It loads each model once, writes to the cache itself, and returns small results."""

import os
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from cache import CacheNamespace
from cache.store import CACHE_MARKER_FILE
from pipeline.config import ComputeSettings
from pipeline.execution.allocator import tune_allocator
from pipeline.execution.shared_decoders import get_shared_decoders
from stages.layout import CachedSource, CacheLayout, KeyedVideo
from vigat import plugins
from vigat.encoders.pretrained import Pretrained
from vigat.errors import VigatError
from vigat.features.extractor import FeatureExtractor
from vigat.streams import load_plugins
from vigat.video import DecoderPool
from vigat.video.source import Failure, VideoSource

type ShardTask = Callable[[Sequence[Any], FeatureExtractor], Mapping[VideoSource, Any]]
"""A stage's work on a batch of VideoSources. It returns a small result, or a Failure, for each."""

_setup_lock = threading.Lock()


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker needs in order to load the models and open the cache."""

    layout: CacheLayout
    compute: ComputeSettings
    is_long: bool  # the job is long enough for torch.compile to save time
    device: str | None = None  # None: the best that the worker sees
    task_count: int = 1  # of the whole job: with few tasks, each gets more cores
    core_count: int | None = None  # None: the worker's thread count or, with a GPU, all cores that it may use
    uses_cache: bool = True  # False while throughput is measured, since a dry run may have no cache


@dataclass
class ShardReport:
    """What a worker returns for a shard. Videos are identified by their keys."""

    results: dict[str, Any] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)  # each failure's reason
    unreadable: dict[str, str] = field(default_factory=dict)  # the failures that the file's content causes
    computed: dict[str, int] = field(default_factory=dict)  # new rows, by stream
    cached_positions: dict[tuple[CacheNamespace, str], list[int]] = field(default_factory=dict)  # for the index


@dataclass
class _WorkerResources:
    decoders: DecoderPool
    pretrained: Pretrained | None = None  # of the last task


@lru_cache(maxsize=1)
def _get_resources(compute: ComputeSettings, device: str | None, core_count: int) -> _WorkerResources:
    """Return this process's resources. They are replaced when any argument changes."""
    return _WorkerResources(get_shared_decoders(compute.decode_timeout, core_count))


def _prepare_worker(config: WorkerConfig) -> tuple[Pretrained, DecoderPool]:
    """Return the models and decoders for a task, reusing those of earlier tasks."""
    import torch
    from dask.system import CPU_COUNT
    from distributed import get_worker

    from vigat.encoders.runtime import Runtime

    recipe = config.layout.recipe
    compute = config.compute
    if not config.device:  # otherwise this is the command's own process, which may be a user's program
        tune_allocator()
    plugins.allow_imports(recipe.plugin_digests)  # the command has checked that they may run
    load_plugins(recipe)
    thread_count = get_worker().state.nthreads
    core_count = config.core_count or (CPU_COUNT if torch.cuda.device_count() else thread_count)
    # Concurrent tasks, each on its own cores, are more efficient than one task on all cores. Dask's default of
    # one thread for each task would leave most of a large machine idle.
    torch.set_num_threads(max(1, core_count // min(thread_count, config.task_count)))
    with _setup_lock:
        resources = _get_resources(compute, config.device, core_count)
        previous = resources.pretrained or Pretrained(
            recipe, Runtime.choose(config.device, compute.precision, compute.batch)
        )
        pretrained = resources.pretrained = previous.derive_for_recipe(recipe)
    compiles_by_default = config.is_long and pretrained.runtime.device.type == "cuda"
    pretrained.runtime.compile = compiles_by_default if compute.compile is None else compute.compile
    return pretrained, resources.decoders


def run_shard(config: WorkerConfig, task: ShardTask, items: Sequence[KeyedVideo]) -> ShardReport:
    """Run `task` on one shard of videos, with an extractor that reads and fills the cache."""
    from stages.feature_store import CacheFeatureStore

    if config.uses_cache:
        check_paths_visible([config.layout.store.root / CACHE_MARKER_FILE])  # a worker that joined late was not asked
    pretrained, decoders = _prepare_worker(config)
    sources = [CachedSource.from_item(item) for item in items]
    with CacheFeatureStore(config.layout, pretrained.runtime) as store:
        results = task(sources, FeatureExtractor(pretrained, decoders, store))
    report = ShardReport(computed=store.computed_counts, cached_positions=store.cached_positions)
    for source in filter(results.__contains__, sources):
        result = results[source]
        if not isinstance(result, Failure):
            report.results[source.key] = result
            continue
        report.failed[source.key] = result.reason
        if not store.find_file_problem(source):
            report.unreadable[source.key] = result.reason
    return report


def run_on_models[Value](config: WorkerConfig, function: Callable[[Pretrained], Value]) -> Value:
    pretrained, _ = _prepare_worker(config)
    return function(pretrained)


def check_paths_visible(paths: Sequence[Path]) -> None:
    for path in paths:
        if not os.path.exists(path):
            raise VigatError(
                f"The worker on {socket.gethostname()} cannot see {path}. Every worker needs the cache, the workdir "
                "and the videos at the same paths as this command: put them on a shared file system."
            )
