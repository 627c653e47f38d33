"""Running a stage's task on the Dask workers, shard by shard, and recording what they report."""

from collections.abc import Iterator, Sequence
from math import ceil
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cache.store import CACHE_MARKER_FILE
from pipeline.execution.worker import ShardTask, WorkerConfig
from pipeline.experiment.plan import get_failures_topic, update_reason_path
from pipeline.experiment.session import Experiment
from stages.layout import KeyedVideo
from vigat.features.batching import compute_video_batch_size, count_videos_to_fill_batch

MIN_SHARDS_PER_THREAD = 4  # so that no thread idles long at the end
MIN_PASSES_TO_COMPILE = 500_000  # backbone passes from which torch.compile saves more time than it takes


def make_worker_config(experiment: Experiment, video_count: int = 0) -> WorkerConfig:
    recipe = experiment.recipe
    last_step = recipe.training_schedule[-1]
    pass_count = video_count * (last_step.seen + last_step.examined * recipe.crops_per_frame)
    return WorkerConfig(experiment.layout, experiment.config.compute, pass_count >= MIN_PASSES_TO_COMPILE)


def run_task(
    experiment: Experiment,
    items: Sequence[KeyedVideo],
    task: ShardTask,
    title: str,
    paths: Sequence[Path] = (),
    frames_per_video: int = 0,
) -> Iterator[dict[str, Any]]:
    """Yield each shard's results by video key. The index and the experiment's RunStats get the rest of its report.

    `paths` are other files that the task opens. `frames_per_video` is an upper bound on the frames that it decodes
    from one video, if that is lower than frames.count.
    """
    if not items:
        return
    items_by_key: dict[str, list[KeyedVideo]] = {}
    for item in items:
        items_by_key.setdefault(item.key, []).append(item)
    # Copies of one video are processed once, through a copy whose file still exists.
    distinct_items = list({item.key: item for item in sorted(items, key=lambda item: item.clip is not None)}.values())
    workers = experiment.workers
    index = experiment.index
    video_paths = [Path(item.clip.path) for item in (distinct_items[0], distinct_items[-1]) if item.clip]
    workers.check_paths_visible([index.store.root / CACHE_MARKER_FILE, *video_paths, *paths])
    config = make_worker_config(experiment, len(distinct_items))
    videos_to_fill_batch = workers.call_with_models(config, count_videos_to_fill_batch)
    frames_per_video = frames_per_video or experiment.recipe.frames.count
    max_shard_size = compute_video_batch_size(frames_per_video, videos_to_fill_batch)
    min_shard_size = videos_to_fill_batch * experiment.recipe.schedule[0].seen // frames_per_video
    shards = split_into_shards(distinct_items, min_shard_size, max_shard_size, workers.thread_count)

    stats = experiment.stats
    is_recording = items[0].seconds and not experiment.dataset.is_untrimmed
    unit = "page" if items[0].point_count else "recording" if is_recording else "video"
    with tqdm(total=len(distinct_items), desc=title, unit=unit, smoothing=0.05, mininterval=1) as progress:
        for shard, report in workers.run_shards(config, task, shards):
            index.put_cached_positions(report.cached_positions)
            index.put_entries({get_failures_topic(experiment): report.unreadable})
            for stream, count in report.computed.items():
                stats.computed[stream] = stats.computed.get(stream, 0) + count
            for key, reason in report.failed.items():
                stats.failed |= {item.id: update_reason_path(index, reason, item) for item in items_by_key[key]}
            progress.update(len(shard))
            yield report.results


def split_into_shards[Item](
    items: Sequence[Item], min_size: int, max_size: int, thread_count: int
) -> list[Sequence[Item]]:
    """Return consecutive shards, which shrink towards the end so that all threads finish together.

    They shrink only to `min_size`, the number of items whose frames fill a batch, unless a thread would then get none.
    """
    min_size = min(min_size, ceil(len(items) / thread_count))
    shards = []
    start = 0
    while start < len(items):
        balanced_size = ceil((len(items) - start) / (MIN_SHARDS_PER_THREAD * thread_count))
        size = min(max_size, max(min_size, balanced_size))
        shards.append(items[start : start + size])
        start += size
    return shards
