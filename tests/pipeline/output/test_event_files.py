"""Escaping and overwrite protection in the CSV, subtitles and clips that are written for events."""

import csv
from pathlib import Path

import pytest

from pipeline.output.clips import ClipDirectory
from pipeline.output.directory import OutputDirectory
from pipeline.output.events import RecordingEvents, group_events_by_recording, write_events
from pipeline.run_stats import RunStats
from tests.support.video_files import read_frame_numbers, write_video
from vigat.errors import VigatError
from vigat.temporal.events import Event
from vigat.video import sample_frames

SPECIAL_LABEL = "=../<b> --> a;b"  # a spreadsheet formula, a relative path, markup, a cue separator and a list


@pytest.fixture
def recordings(tmp_path):
    """Two recordings with one event each. Their stems differ only in case, and the second file does not exist."""
    events = [Event(SPECIAL_LABEL, 0.4, 1.0, 0.9)._asdict()]
    paths = {"1": str(write_video(tmp_path / "a.mp4")), "2": str(tmp_path / "missing" / "A.mkv")}
    return group_events_by_recording([{"id": video_id, "events": events} for video_id in paths], paths)


def test_csv_and_subtitles_escape_special_characters(recordings, tmp_path):
    result = write_events(OutputDirectory(tmp_path / "out"), recordings)
    assert len({path.casefold() for path in result["subtitles"]}) == 2
    with Path(result["events_csv"]).open(encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["label"] == "'=../<b> --> a\\;b"
    expected_subtitles = "WEBVTT\n\n00:00:00.400 --> 00:00:01.000\n=../&lt;b&gt; --&gt; a;b (90%)\n"
    assert Path(result["subtitles"][0]).read_text() == expected_subtitles


@pytest.mark.slow
def test_cut_clips_stay_inside_output_directory(recordings, tmp_path):
    stats = RunStats()
    [clip_path] = ClipDirectory(tmp_path / "cut").cut_events(recordings, 60, stats).values()
    assert Path(clip_path).parents[1] == tmp_path / "cut"
    assert "could not be cut" in stats.warnings[0]
    assert read_frame_numbers(sample_frames(clip_path, 15).images) == list(range(10, 25))


def test_modified_events_csv_is_not_overwritten(tmp_path):
    recordings = [RecordingEvents(str(tmp_path / "a.mp4"), "a", [])]
    csv_path = Path(write_events(OutputDirectory(tmp_path / "out"), recordings)["events_csv"])
    csv_path.write_text("modified")
    with pytest.raises(VigatError, match=r"events\.csv"):
        write_events(OutputDirectory(tmp_path / "out"), recordings)
    assert csv_path.read_text() == "modified"
