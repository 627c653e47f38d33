"""Estimate the frames, disk space and time that an extraction needs, before it starts."""

import logging
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from tqdm import tqdm

from pipeline.experiment.runner import make_worker_config
from pipeline.experiment.session import Experiment
from stages.extract import CacheRequest
from stages.layout import KeyedVideo
from stages.throughput import measure_throughput
from vigat.errors import VigatError
from vigat.streams import STREAMS
from vigat.temporal.grid import clamp_positions

RECORD_OVERHEAD_BYTES = 4096
MIN_PASSES_TO_TIME = 10_000  # forward passes: several minutes on a CPU. A shorter job shows only its progress bar.
MIN_PASSES_TO_TIME_DRY_RUN = 1_000  # lower, because in a dry run the measurement delays no work
MAX_TIMED_VIDEOS_PER_THREAD = 128  # an upper bound: the measurement stops after a few seconds

log = logging.getLogger(__name__)


def _count_missing_frames(
    experiment: Experiment, items: Sequence[KeyedVideo], request: CacheRequest
) -> tuple[Counter[str], int]:
    """Return the number of frames to compute by stream, and the number of bytes to store."""
    frame_counts = Counter[str]()
    byte_count = 0
    for stage in request.stages if items else ():
        cached_masks = experiment.index.get_position_masks(experiment.layout.namespaces[stage])
        row_bytes = STREAMS[stage].estimate_row_bytes(experiment.recipe)
        for item in items:
            if item.point_count:
                requested_count = len(clamp_positions(request.list_positions(stage), item.point_count))
            else:
                requested_count = request.count_frames(stage)
            missing_count = max(0, requested_count - cached_masks.get(item.key, 0).bit_count())
            is_copied_from_grid = item.clip and item.clip.snap
            frame_counts[stage] += 0 if is_copied_from_grid else missing_count
            byte_count += missing_count * row_bytes + (0 if item.key in cached_masks else RECORD_OVERHEAD_BYTES)
    return frame_counts, byte_count


def _should_measure_time(experiment: Experiment, frame_counts: Mapping[str, int]) -> bool:
    crop_count = frame_counts["objects"] * experiment.recipe.crops_per_frame
    pass_count = frame_counts["global"] + frame_counts["second"] + frame_counts["detect"] + crop_count
    min_pass_count = MIN_PASSES_TO_TIME_DRY_RUN if experiment.options.dry_run else MIN_PASSES_TO_TIME
    return pass_count >= min_pass_count


def _estimate_seconds(
    experiment: Experiment, items: Sequence[KeyedVideo], request: CacheRequest, frame_counts: Mapping[str, int]
) -> float:
    """Return the time to compute `frame_counts`, from the throughput on a random sample of `items`.

    The measurement uses every worker thread, as the extraction will.
    """
    thread_count = experiment.workers.thread_count
    items_with_files = [item for item in items if item.clip]
    sample = Random(0).sample(items_with_files, min(len(items_with_files), MAX_TIMED_VIDEOS_PER_THREAD * thread_count))
    shards = [sample[offset::thread_count] for offset in range(min(thread_count, len(sample)))]
    config = replace(make_worker_config(experiment, len(items)), uses_cache=False)
    frames_per_second = Counter[str]()
    for _, report in experiment.workers.run_shards(config, partial(measure_throughput, request=request), shards):
        for throughputs in report.results.values():
            frames_per_second.update(throughputs)
    if not frames_per_second:
        raise VigatError("None of the sampled videos can be read.")
    return sum(frame_counts[stream] / throughput for stream, throughput in frames_per_second.items())


def _format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{seconds:.0f} seconds"


def report_work_estimate(
    experiment: Experiment, jobs: Sequence[tuple[Sequence[KeyedVideo], CacheRequest]]
) -> dict[str, Any]:
    """Log and return the frames, bytes and seconds that `jobs` need. Only a large job's time is measured.

    Raise VigatError if the cache's file system has too little free space, except in a dry run.
    """
    # The spans of one file share its pages.
    jobs = [(list({(item.key, item.clip): item for item in items}.values()), request) for items, request in jobs]
    missing_by_job = [_count_missing_frames(experiment, items, request) for items, request in jobs]
    frame_counts = {stream: sum(counts[stream] for counts, _ in missing_by_job) for stream in STREAMS}
    required_bytes = sum(byte_count for _, byte_count in missing_by_job)
    all_items = [item for items, _ in jobs for item in items]

    root = experiment.index.store.root
    existing_ancestor = next(directory for directory in (root, *root.parents) if directory.exists())
    free_bytes = shutil.disk_usage(existing_ancestor).free
    required_size = tqdm.format_sizeof(required_bytes, "B")
    free_size = tqdm.format_sizeof(free_bytes, "B")
    if any(frame_counts.values()):
        frames = ", ".join(f"{stream} {count:,}" for stream, count in frame_counts.items() if count)
        page_unit = "pages of recordings" if experiment.dataset.recordings else "pages of videos"
        unit_counts = Counter(page_unit if item.point_count else "videos" for item in all_items)
        units = ", ".join(f"{unit} {count:,}" for unit, count in unit_counts.items())
        log.info(f"plan:      {units}; frames to compute: {frames}; about {required_size} of {free_size} free")
    if required_bytes > free_bytes and not experiment.options.dry_run:
        raise VigatError(
            f"{root} needs about {required_size} more and has {free_size} free. Free some space (see `clean`), "
            "or put the cache elsewhere with --cache."
        )

    seconds = None
    if any(item.clip for item in all_items) and _should_measure_time(experiment, frame_counts):
        try:
            job_seconds = [
                _estimate_seconds(experiment, items, request, counts)
                for (items, request), (counts, _) in zip(jobs, missing_by_job, strict=True)
                if counts.total()
            ]
            seconds = round(sum(job_seconds))
            log.info(f"time:      about {_format_duration(seconds)} for these frames, estimated from a few videos")
        except VigatError as error:  # the extraction raises it again if it matters
            log.info(f"time:      not known. {error}")
    page_count = sum(bool(item.point_count) for item in all_items)
    return {"videos": len(all_items), "pages": page_count, **frame_counts, "bytes": required_bytes, "seconds": seconds}
