"""Decoding in subprocesses, so that a file which hangs or crashes the decoder affects no other file."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from vigat.errors import VideoError, VigatError
from vigat.video.requests import Bursts, FrameRequest, Frames, SamplingOptions
from vigat.video.sampling import Sampler, VideoOrClip
from vigat.video.timeline import Clip, FileSummary, Playback
from vigat.video.timeline_cache import SHARED_TIMELINES

SINGLE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
DEFAULT_MAX_PROCESSES = 8  # unless a process count is given
PROCESS_EXIT_ERRORS = (EOFError, BrokenPipeError, pickle.UnpicklingError)


def get_default_process_count() -> int:
    return min(os.process_cpu_count() or 1, DEFAULT_MAX_PROCESSES)


class DecoderProcess:
    """One decoding process."""

    def __init__(self) -> None:
        search_path = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "vigat.video.decoder_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))} | SINGLE_THREAD_ENVIRONMENT,
            start_new_session=True,  # so that Ctrl-C reaches only the parent
        )
        self._calls = cast(IO[bytes], self.process.stdin)
        self._replies = cast(IO[bytes], self.process.stdout)
        try:
            pickle.load(self._replies)
        except PROCESS_EXIT_ERRORS:
            self.close()
            raise VigatError("A video decoder could not start. Check free memory, and reinstall av.") from None

    def call_function(self, call: tuple, timeout: float) -> Any:
        """Send a function's name and arguments, and return the reply. Raises TimeoutError or PROCESS_EXIT_ERRORS."""
        expired = threading.Event()

        def kill_on_timeout() -> None:
            expired.set()
            self.process.kill()

        timer = threading.Timer(timeout, kill_on_timeout)
        timer.start()
        try:
            pickle.dump(call, self._calls, protocol=5)
            self._calls.flush()
            return pickle.load(self._replies)
        except PROCESS_EXIT_ERRORS:
            if expired.is_set():
                raise TimeoutError from None
            raise
        finally:
            timer.cancel()

    def close(self) -> None:
        self.process.kill()
        with suppress(BrokenPipeError), self.process:  # leaving closes the pipes
            self.process.wait()


class DecoderPool:
    """Runs decoding jobs on up to `workers` processes, started when needed. One job may take `timeout` seconds.

    Each process has a thread here, on which Sampler chooses the frames. multiprocessing is not used because it cannot
    time out one job, and because its processes import the user's main script again.
    """

    def __init__(self, workers: int | None, timeout: float) -> None:
        self.process_count = workers or get_default_process_count()
        self.timeout = timeout
        self._threads = ThreadPoolExecutor(self.process_count, thread_name_prefix="decoder")
        self._processes: dict[int, DecoderProcess] = {}  # by the id of the thread that drives each
        self._closed = False
        self._sampler = Sampler(self._call_decoder, SHARED_TIMELINES)

    def submit_requests(
        self, clip: VideoOrClip, count: int, requests: Sequence[FrameRequest], options: SamplingOptions
    ) -> Future[list[Frames | Bursts]]:
        """Start one decoding pass that serves all `requests`. See `Sampler.read_requests`."""
        return self._threads.submit(self._sampler.read_requests, clip, count, requests, options)

    def sample(
        self, clip: VideoOrClip, count: int, *, positions: Sequence[int] | None = None, **options: Any
    ) -> Future[Frames]:
        """Start `sample_frames` in a decoder process. `options` are the fields of SamplingOptions."""
        return self._threads.submit(self._sampler.read_frames, clip, count, positions, SamplingOptions(**options))

    def submit_duration(self, clip: VideoOrClip, player_clock: bool = True) -> Future[float]:
        return self._threads.submit(self._sampler.measure_duration, clip, player_clock)

    def submit_cut(
        self, clip: Clip, max_side: int | None = None, player_clock: bool = True, with_audio: bool = False
    ) -> Future[bytes]:
        return self._threads.submit(self._sampler.cut_clip, clip, max_side, player_clock, with_audio)

    def submit_summary(self, path: str, player_clock: bool) -> Future[FileSummary]:
        return self._threads.submit(self._sampler.read_summary, path, player_clock)

    def submit_playback(self, path: str) -> Future[Playback]:
        return self._threads.submit(self._sampler.read_playback, path)

    def submit_browser_origin(self, path: str, player_clock: bool) -> Future[float | None]:
        return self._threads.submit(self._sampler.find_browser_origin, path, player_clock)

    def submit_digest(self, path: str) -> Future[str]:
        return self._threads.submit(self._call_decoder, "digest:compute_stream_digest", path)

    def close(self) -> None:
        """Kill the processes. Unfinished futures raise CancelledError."""
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for decoder in list(self._processes.values()):
            decoder.process.kill()
        self._threads.shutdown()
        while self._processes:
            self._processes.popitem()[1].close()

    def _call_decoder(self, function: str, path: str, *arguments: Any) -> Any:
        thread = threading.get_ident()
        for _ in range(2):  # a process can be killed from outside, so one crash is retried
            if thread not in self._processes:
                self._raise_if_closed()
                self._processes[thread] = DecoderProcess()
            self._raise_if_closed()
            try:
                reply = self._processes[thread].call_function((function, path, *arguments), self.timeout)
            except (TimeoutError, *PROCESS_EXIT_ERRORS) as error:
                self._processes.pop(thread).close()
                self._raise_if_closed()
                if isinstance(error, TimeoutError):
                    raise VideoError(
                        f"{path} took over {self.timeout:g} s to decode. Re-encode it, or raise compute.decode_timeout."
                    ) from None
                continue
            if isinstance(reply, Exception):
                raise reply
            return reply
        raise VideoError(f"{path} crashes the decoder. Download it again, or re-encode it.")

    def _raise_if_closed(self) -> None:
        if self._closed:
            raise CancelledError
