"""Measure the durations of video files, and cache them in the index by path and file signature."""

import json
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from cache.hashing import read_stat_signature
from cache.index import CacheIndex, escape_surrogates
from pipeline.experiment.file_jobs import run_file_jobs
from vigat.errors import VideoError
from vigat.video import DecoderPool

TOPIC = "durations"  # by path: the JSON of [signature, seconds or error message]


class Durations(NamedTuple):
    seconds: dict[str, float]  # by path
    errors: dict[str, str]


def measure_durations(
    index: CacheIndex, paths: Collection[str], timeout: float, retry_failed: bool = False, player_clock: bool = True
) -> Durations:
    """Return each file's duration, or why it is unreadable. A file that is gone keeps its cached result, if any."""
    topic = TOPIC if player_clock else f"{TOPIC} from the first frame"
    submit_job = partial(DecoderPool.submit_duration, player_clock=player_clock)
    results = measure_files(index, topic, paths, submit_job, timeout, retry_failed)
    return Durations(
        {path: float(result) for path, result in results.items() if not isinstance(result, str)},
        {path: result for path, result in results.items() if isinstance(result, str)},
    )


def measure_files(
    index: CacheIndex | None,
    topic: str,
    paths: Collection[str],
    submit_job: Callable[[DecoderPool, str], Future[Any]],
    timeout: float,
    retry_failed: bool,
) -> dict[str, Any]:
    """Return each file's result of `submit_job`, or its error message. `index` caches them as JSON, under `topic`."""
    cached = index.get_entries(topic) if index and paths else {}
    results = {}
    pending_signatures = {}
    for path in paths:
        current_signature = read_stat_signature(path)
        cached_signature, result = json.loads(cached.get(escape_surrogates(path), "[null, null]"))
        is_retried = retry_failed and isinstance(result, str)
        if current_signature and (current_signature != cached_signature or is_retried):
            pending_signatures[path] = current_signature
        elif result is not None:
            results[path] = result
    for batch in run_file_jobs({path: path for path in sorted(pending_signatures)}, submit_job, timeout, "measure"):
        results |= {path: str(result) if isinstance(result, VideoError) else result for path, result in batch.items()}
        if index:
            entries = {escape_surrogates(path): json.dumps([pending_signatures[path], results[path]]) for path in batch}
            index.put_entries({topic: entries})
    return results
