"""The decoder processes that a command's steps share. Each takes about 0.2 s to start."""

from functools import lru_cache

from vigat.video.pool import DecoderPool, get_default_process_count


def get_shared_decoders(timeout: float, process_count: int | None = None) -> DecoderPool:
    """Return this process's pool with these settings. Do not close it: its decoders exit with this process."""
    return _make_pool(process_count or get_default_process_count(), timeout)


_make_pool = lru_cache(maxsize=2)(DecoderPool)
