"""Decoding in child processes: isolation of hangs and crashes, resource limits, and shutdown."""

import os
import signal
import subprocess
import sys
from concurrent.futures import CancelledError
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.support.commands import wait_until
from tests.support.video_files import write_video
from vigat.errors import VideoError, VigatError
from vigat.video import Clip, DecoderPool, sample_frames, timeline_cache
from vigat.video.index import read_timeline
from vigat.video.sampling import run_in_process

REPOSITORY_ROOT = Path(__file__).parents[3]
TIMEOUT_SECONDS = 60
# Imported by each decoder process at startup. Opening hang.mp4 then blocks, and opening crash.mp4 aborts.
FAULT_INJECTION_SITECUSTOMIZE = """
import av, os, time
original_open = av.open
def open_with_faults(path, **options):
    if path.endswith("hang.mp4"):
        open(path + ".opened", "w").close()
        time.sleep(600)
    if path.endswith("crash.mp4"):
        os.abort()
    return original_open(path, **options)
av.open = open_with_faults
"""
# Run with -E, so that only its decoder process imports sitecustomize, and with it av.
PARENT_SCRIPT = f"""
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits an ignored SIGINT
sys.path[0] = {str(REPOSITORY_ROOT)!r}
os.environ["PYTHONPATH"] = "site"
from vigat.video import DecoderPool
decoders = DecoderPool(1, 600)
try:
    decoders.sample("good.mp4", 1).result()
    assert "av" not in sys.modules and "torch" not in sys.modules
    decoders.sample("hang.mp4", 1).result()
except KeyboardInterrupt:
    decoders.close()
"""


@pytest.fixture
def video_directory(tmp_path, monkeypatch):
    """The working directory, containing good.mp4, hang.mp4 and crash.mp4, with fault injection enabled."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(FAULT_INJECTION_SITECUSTOMIZE)
    content = write_video(tmp_path / "good.mp4", 25).read_bytes()
    for file_name in ("hang.mp4", "crash.mp4"):
        (tmp_path / file_name).write_bytes(content)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def find_decoder_processes(parent_pid=None):
    children = psutil.Process(parent_pid).children()
    return {
        child for child in children if child.status() != "zombie" and "vigat.video.decoder_process" in child.cmdline()
    }


def assert_reads_good_video(decoders):
    assert decoders.sample("good.mp4", 2).result().indices.tolist() == [6, 18]


@pytest.mark.slow
def test_reader_matches_in_process_sampling(video_directory):
    for module_name in ("vigat", "numpy", "av"):
        (video_directory / f"{module_name}.py").write_text("raise SystemExit('imported from the working directory')")
    existing_processes = find_decoder_processes()
    with closing(DecoderPool(2, TIMEOUT_SECONDS)) as decoders:
        assert find_decoder_processes() == existing_processes
        futures = [decoders.sample(Clip("good.mp4"), 8, positions=[position, 0], max_side=24) for position in range(8)]
        for position, future in enumerate(futures):
            expected_frames = sample_frames("good.mp4", 8, positions=[position, 0], max_side=24)
            assert np.array_equal(future.result().images, expected_frames.images)
            assert future.result().images.flags.writeable
        assert decoders.submit_duration(Clip("good.mp4", 0.2, 0.7)).result() == pytest.approx(0.5)
        for process in find_decoder_processes():
            assert not any("torch" in mapping.path for mapping in process.memory_maps())
    assert find_decoder_processes() == existing_processes


@pytest.mark.slow
def test_hang_crash_and_invalid_file_fail_only_that_video(video_directory):
    (video_directory / "text.mp4").write_text("plain text")
    with closing(DecoderPool(1, 0.2)) as decoders:
        with pytest.raises(VideoError, match=r"hang\.mp4 .*0\.2 s"):
            decoders.sample("hang.mp4", 2).result()
        decoders.timeout = TIMEOUT_SECONDS
        assert_reads_good_video(decoders)
        for file_name, cause in [("crash.mp4", "crash"), ("text.mp4", "is not a video")]:
            with pytest.raises(VideoError, match=f"{file_name} {cause}"):
                decoders.sample(file_name, 2).result()
            assert_reads_good_video(decoders)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
def test_request_over_memory_limit_raises_video_error(tmp_path):
    path = write_video(tmp_path / "large.mp4", images=[np.zeros((1024, 1024, 3), np.uint8)])
    with closing(DecoderPool(1, TIMEOUT_SECONDS)) as decoders, pytest.raises(VideoError, match="8 GiB"):
        decoders.sample(path, 3000).result()  # 3 MiB per frame


@pytest.mark.slow
def test_externally_killed_decoder_is_restarted(video_directory):
    existing_processes = find_decoder_processes()
    with closing(DecoderPool(1, TIMEOUT_SECONDS)) as decoders:
        decoders.submit_duration("good.mp4").result()
        (process,) = find_decoder_processes() - existing_processes
        process.kill()
        assert_reads_good_video(decoders)


def test_decoder_import_error_is_not_video_error(video_directory):
    (video_directory / "site" / "av.py").write_text("raise ImportError")
    with (
        closing(DecoderPool(1, TIMEOUT_SECONDS)) as decoders,
        pytest.raises(VigatError, match="could not start") as error_info,
    ):
        decoders.sample("good.mp4", 2).result()
    assert not isinstance(error_info.value, VideoError)


@pytest.mark.slow
def test_close_cancels_running_and_queued_requests(video_directory):
    with closing(DecoderPool(1, TIMEOUT_SECONDS)) as decoders:
        futures = [decoders.sample("hang.mp4", 2), decoders.sample("good.mp4", 2)]
        wait_until((video_directory / "hang.mp4.opened").exists, TIMEOUT_SECONDS)
    for future in futures:
        with pytest.raises(CancelledError):
            future.result()


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_busy_decoder_exits_silently_with_parent(video_directory, signal_number):
    command = [sys.executable, "-E", "-c", PARENT_SCRIPT]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as parent:
        wait_until(lambda: (video_directory / "hang.mp4.opened").exists() or parent.poll() is not None)
        assert parent.returncode is None, parent.stderr.read().decode()
        decoder_count = len(find_decoder_processes(parent.pid))
        os.killpg(parent.pid, signal_number)
        _, stderr = parent.communicate(timeout=TIMEOUT_SECONDS)  # the pipe stays open until the decoder exits too
    assert decoder_count == 1
    assert stderr == b""


def test_fully_decoded_timeline_is_shared_by_all_readers(tmp_path, monkeypatch):
    path = write_video(tmp_path / "interlaced.ts", options={"flags": "+ildct+ilme"})
    assert read_timeline(str(path)).took_full_decode
    other_paths = [write_video(tmp_path / f"{index}.mp4", 5) for index in range(2)]
    calls = []

    def record_and_run(_, function, *arguments):
        calls.append((function, arguments[0]))
        return run_in_process(function, *arguments)

    monkeypatch.setattr(DecoderPool, "_call_decoder", record_and_run)
    monkeypatch.setattr(timeline_cache, "MAX_CHEAP_TIMELINES", 1)
    for _ in range(2):
        with closing(DecoderPool(4, TIMEOUT_SECONDS)) as decoders:
            futures = [decoders.submit_duration(video_path) for video_path in (path, path, path, path, *other_paths)]
            assert [future.result() for future in futures] == pytest.approx([2, 2, 2, 2, 0.2, 0.2])
    assert calls.count(("index:read_timeline", str(path))) == 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_default_process_count_follows_cpu_affinity(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    original_affinity = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(original_affinity)])
    try:
        with closing(DecoderPool(None, TIMEOUT_SECONDS)) as decoders:
            assert decoders.process_count == 1
    finally:
        os.sched_setaffinity(0, original_affinity)
