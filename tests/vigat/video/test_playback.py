"""Times on a player's clock, and the cache keys of videos that the playback settings affect."""

import random
import re
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest

from pipeline import config
from pipeline.api import Study
from tests.support.commands import run_command
from tests.support.video_files import (
    FRAME_RATE,
    make_numbered_image,
    read_frame_numbers,
    write_solid_color_video,
    write_video,
)
from vigat.video import Clip, measure_duration, sample_frames
from vigat.video.index import read_timeline
from vigat.video.playback import read_playback
from vigat.video.sampling import Sampler, SamplingOptions, run_in_process

SAMPLE_RATE = 8000


def write_delayed_video(path, delay=2, audio_start=0, images=None):
    """Write audio from `audio_start` seconds, and `images` (or 100 numbered frames) from `delay` seconds later."""
    images = [make_numbered_image(number) for number in range(100)] if images is None else images
    height, width, _ = images[0].shape
    with av.open(str(path), "w") as container:
        video_stream = container.add_stream("libx264", FRAME_RATE, width=width, height=height, gop_size=12)
        audio_stream = container.add_stream("aac", SAMPLE_RATE, layout="mono")
        audio_frame = av.AudioFrame.from_ndarray(np.zeros((1, 6 * SAMPLE_RATE), np.float32), "fltp", "mono")
        audio_frame.sample_rate = SAMPLE_RATE
        audio_frame.time_base = Fraction(1, SAMPLE_RATE)
        # The encoder adds 1,024 priming samples. Only a transport stream includes them in its start time.
        audio_frame.pts = audio_start * SAMPLE_RATE + (1024 if path.suffix == ".ts" else 0)
        container.mux(audio_stream.encode(audio_frame) + audio_stream.encode())
        for frame_index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image)
            frame.time_base = Fraction(1, FRAME_RATE)
            frame.pts = round((audio_start + delay) * FRAME_RATE) + frame_index
            container.mux(video_stream.encode(frame))
        container.mux(video_stream.encode())
    return str(path)


@pytest.fixture(scope="module")
def delayed_video(tmp_path_factory):
    return write_delayed_video(tmp_path_factory.mktemp("video") / "delayed.mp4")


@pytest.mark.parametrize(("suffix", "audio_start"), [("mp4", 0), ("mov", 0), ("mkv", 0), ("mkv", 7), ("ts", 100)])
def test_times_and_spans_use_player_clock(tmp_path, suffix, audio_start):
    path = write_delayed_video(tmp_path / f"delayed.{suffix}", audio_start=audio_start)
    frames = sample_frames(path, 4)
    assert read_frame_numbers(frames.images) == [12, 37, 62, 87]
    assert frames.times == pytest.approx(2 + frames.indices / FRAME_RATE, abs=0.002)
    assert measure_duration(path) == pytest.approx(6, abs=0.002)
    assert read_frame_numbers(sample_frames(Clip(path, 5, 6), 1).images) == [87]
    assert read_frame_numbers(sample_frames(Clip(path, 0, 1), 2).images) == [0, 0]
    assert read_frame_numbers(sample_frames(Clip(path, 0, 6, step=1), 6).images) == [0, 0, 12, 37, 62, 87]
    assert read_playback(path) == read_timeline(path).playback
    unshifted_frames = Sampler(run_in_process).read_frames(path, 4, None, SamplingOptions(player_clock=False))
    assert unshifted_frames.times == pytest.approx(frames.indices / FRAME_RATE)
    assert unshifted_frames.duration == pytest.approx(4)


@pytest.mark.parametrize("seed", range(5))
def test_random_span_with_random_delay_returns_displayed_frames(tmp_path, seed):
    generator = random.Random(seed)
    delay = generator.randrange(3, 60) / FRAME_RATE
    path = write_delayed_video(tmp_path / "delayed.mp4", delay)
    first_index = generator.randrange(90)
    start = delay + first_index / FRAME_RATE
    frames = sample_frames(Clip(path, start, start + 8 / FRAME_RATE), 8)
    assert read_frame_numbers(frames.images) == list(range(first_index, first_index + 8))


@pytest.mark.parametrize(
    ("audio_start", "player_clock", "expected_origin"),
    [(0, True, 0), (0, False, -2), (7, True, -7 + 1024 / SAMPLE_RATE)],  # AAC starts one priming frame early
)
def test_browser_origin_maps_times_to_stored_timestamps(tmp_path, audio_start, player_clock, expected_origin):
    path = write_delayed_video(tmp_path / "delayed.mp4", audio_start=audio_start)
    assert Sampler(run_in_process).find_browser_origin(path, player_clock) == pytest.approx(expected_origin, abs=0.002)


def test_unplayable_file_has_no_browser_origin(tmp_path):
    assert Sampler(run_in_process).find_browser_origin(write_delayed_video(tmp_path / "delayed.mkv"), True) is None


def test_delay_below_threshold_is_ignored(tmp_path):
    assert sample_frames(write_delayed_video(tmp_path / "delayed.ts", delay=0.08), 100).times[0] == 0


@pytest.mark.parametrize(
    ("start", "player_clock", "expected_number"), [(3, True, 37), (1.5, True, 0), (1.5, False, 50)]
)
def test_cut_uses_selected_clock(delayed_video, tmp_path, start, player_clock, expected_number):
    cut_path = tmp_path / "cut.mp4"
    cut_path.write_bytes(Sampler(run_in_process).cut_clip(Clip(delayed_video, start, start + 1), None, player_clock))
    frames = sample_frames(Clip(str(cut_path), 0.49, 0.5), 1)
    assert read_frame_numbers(frames.images) == pytest.approx([expected_number], abs=1)
    assert measure_duration(cut_path) == pytest.approx(1, abs=0.05)


@pytest.mark.slow
def test_events_subtitles_and_clips_use_player_clock(recordings_directory, recordings_run, tmp_path):
    images = sample_frames(recordings_directory / "val.mp4", 26 * FRAME_RATE).images
    path = write_delayed_video(tmp_path / "delayed.mp4", images=images)
    output_options = ("--events", tmp_path / "events", "--cut", tmp_path / "clips")
    result = run_command("predict", path, "--workdir", recordings_run[0], *output_options)
    events = result["predictions"][0]["events"]
    assert [event["label"] for event in events] == ["blue", "red", "blue", "red"]
    assert [event["start"] for event in events] == pytest.approx([6, 12, 22, 26], abs=0.25)
    assert [event["end"] for event in events] == pytest.approx([10, 16, 24, 28], abs=0.25)
    cue_starts = re.findall(r"00:00:([\d.]+) -->", (tmp_path / "events/delayed.vtt").read_text())
    assert [float(start) for start in cue_starts] == pytest.approx([6, 12, 22, 26], abs=0.25)
    assert len(result["clips"]) == 4
    for clip_path in result["clips"]:
        dominant_channels = sample_frames(clip_path, 4).images.mean((1, 2)).argmax(1)
        assert dominant_channels.tolist() == [0 if "/red/" in clip_path else 2] * 4


@pytest.mark.slow
def test_shared_cache_recomputes_only_affected_videos(tiny_settings, delayed_video, tmp_path):
    dataset = tmp_path / "videos"
    for label in ("a", "b"):
        (dataset / label).mkdir(parents=True)
    write_video(dataset / "a/unaffected.mp4")
    shutil.copy(delayed_video, dataset / "a/delayed.mp4")
    write_solid_color_video(dataset / "b/wide.mp4", (169, 79, 59), 9)
    settings = config.merge_settings(tiny_settings, {"dataset": {"val_share": 0}})
    playback_off = {"frames": {"player_clock": False, "convert_primaries": False}}
    raw_study = Study(tmp_path / "raw", config.merge_settings(settings, playback_off), cache=tmp_path / "cache")
    default_study = Study(tmp_path / "default", settings, cache=tmp_path / "cache")
    assert raw_study.extract(dataset=dataset, stage="global")["computed"]["global"] == 3 * 16
    assert default_study.extract(dataset=dataset, stage="global")["computed"]["global"] == 2 * 16

    def get_global_stream(study, video_id):
        return study.video(video_id).streams["global"]

    def assert_records_are_cached_separately():
        for study in (raw_study, default_study):
            assert not study.extract(stage="global")["computed"]["global"]
        raw_times = get_global_stream(raw_study, "a/delayed.mp4")["times"]
        assert get_global_stream(default_study, "a/delayed.mp4")["times"] == pytest.approx(raw_times + 2)
        raw_features = get_global_stream(raw_study, "b/wide.mp4")["features"]
        assert not np.array_equal(get_global_stream(default_study, "b/wide.mp4")["features"], raw_features)

    assert_records_are_cached_separately()
    shutil.rmtree(dataset)
    assert_records_are_cached_separately()
