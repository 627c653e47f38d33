"""Run one decoder job on each of many files, in batches whose results the caller can store as they finish."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from itertools import batched

from tqdm import tqdm

from cache.hashing import FILES_PER_COMMIT
from pipeline.execution.shared_decoders import get_shared_decoders
from vigat.errors import VideoError
from vigat.video import DecoderPool


def run_file_jobs[Value](
    paths: Mapping[str, str], submit_job: Callable[[DecoderPool, str], Future[Value]], timeout: float, title: str
) -> Iterator[dict[str, Value | VideoError]]:
    """Yield each batch's results under the keys of `paths`. An unreadable file's result is its VideoError."""
    if not paths:
        return
    decoders = get_shared_decoders(timeout)
    with tqdm(total=len(paths), desc=title, unit="file", delay=2) as progress:
        for keys in batched(paths, FILES_PER_COMMIT, strict=False):
            futures = {key: submit_job(decoders, paths[key]) for key in keys}
            results: dict[str, Value | VideoError] = {}
            try:
                for key, future in futures.items():
                    error = future.exception()
                    results[key] = error if isinstance(error, VideoError) else future.result()
                    progress.update()
            finally:  # after an error or Ctrl-C, the queued jobs must not occupy the shared pool
                for future in futures.values():
                    future.cancel()
            yield results
