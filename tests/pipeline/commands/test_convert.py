"""`convert`, and the examples in docs/annotations.md."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings

from pipeline.commands.convert import run_convert
from pipeline.options import Options
from pipeline.run_stats import RunStats
from tests.support.annotations import draw_events
from tests.support.commands import read_csv_rows, run_command
from tests.support.datasets import get_events, load_recordings, write_empty_videos
from tests.support.tiny import write_clip
from vigat.errors import VigatError

OUTPUT_NAMES = ("out.boris", "out.eaf", "out.json")
PAGE = Path(__file__).parents[3] / "docs/annotations.md"


def convert_file(source, out, *assignments):
    return run_convert(Options(assignments=assignments), RunStats(), source, out, None)


def read_sorted_rows(path):
    rows = read_csv_rows(path)
    return sorted(
        (
            Path(row["path"]).name,
            row["label"],
            *(row[key] and float(row[key]) for key in ("start", "end")),
            row["split"],
        )
        for row in rows
    )


@pytest.mark.slow
@settings(max_examples=5)
@given(first_events=draw_events(), second_events=draw_events())
def test_overlapping_events_survive_a_round_trip(tmp_path_factory, first_events, second_events):
    directory = write_empty_videos(tmp_path_factory.mktemp("convert"))
    events = [(label.replace(",", "\\,"), start, end) for label, start, end in first_events + second_events]
    lines = [f'a.mp4,"{label}",{start},{end},train' for label, start, end in events]
    source = directory / "events.csv"
    source.write_text("\n".join(["path,label,start,end,split", "b.mp4,,,,val", *lines]), "utf-8")
    for name in OUTPUT_NAMES:
        convert_file(source, directory / name)
        convert_file(directory / name, directory / "back.csv")
        assert read_sorted_rows(directory / "back.csv") == read_sorted_rows(source), name


@pytest.mark.slow
@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_room_survives_a_round_trip(shared_directory, tmp_path, name):
    source = shared_directory / "data/room/events.csv"
    assert convert_file(source, tmp_path / name)["events"] == 156
    convert_file(tmp_path / name, tmp_path / "back.csv")
    assert read_sorted_rows(tmp_path / "back.csv") == read_sorted_rows(source)


def test_points_and_tracks_survive_boris_and_train_from_the_csv(tmp_path):
    text = "path,label,start,end,track,event_type\r\na.mp4,'=peck,2.0,2.0,hen,point\r\na.mp4,walk,3.0,4.0,chick,\r\n"
    (write_empty_videos(tmp_path) / "events.csv").write_text(text)
    convert_file(tmp_path / "events.csv", tmp_path / "out.boris")
    convert_file(tmp_path / "out.boris", tmp_path / "back.csv")
    assert (tmp_path / "back.csv").read_bytes().decode() == text
    assert get_events(load_recordings(tmp_path / "back.csv")) == {"a.mp4": [("=peck", 1.5, 2.5), ("walk", 3, 4)]}


@pytest.mark.slow
def test_archive_event_continues_in_the_next_files(tmp_path):
    names = [f"2027-01-05_10-00-0{second}.mp4" for second in (0, 2, 4)]
    for name in names:
        write_clip(tmp_path / name, ["green"], 0)
    rows = [f"{names[0]},walk,1.5,4.5", f"{names[1]},,,", f"{names[2]},,,"]
    (tmp_path / "events.csv").write_text("\n".join(["path,label,start,end", *rows]))
    convert_file(tmp_path / "events.csv", tmp_path / "out.boris")
    observations = json.loads((tmp_path / "out.boris").read_text())["observations"].values()
    assert [[event[0] for event in entry["events"]] for entry in observations] == [[1.5, 2], [0, 2], [0, 0.5]]


def test_edited_output_is_not_replaced(tmp_path):
    source = tmp_path / "events.csv"
    source.write_text("path,label,start,end\na.mp4,walk,1,2")
    out = tmp_path / "out.boris"
    convert_file(source, out)
    corrected_text = out.read_text().replace("walk", "run")
    out.write_text(corrected_text)
    with pytest.raises(VigatError, match="was not overwritten"):
        convert_file(source, out)
    assert out.read_text() == corrected_text


def run_documented_commands(heading, directory):
    """Run the first block of commands under `heading` in `directory`, and return their results."""
    block = re.search(rf"^## {heading}\n.*?```\n(.*?)```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL)[1]
    return [run_command(*shlex.split(line)[1:], cwd=directory) for line in block.splitlines()]


@pytest.mark.parametrize(
    ("heading", "dataset_name", "video_directory"),
    [("BORIS", "study.boris", "."), ("Label Studio", "export.json", "videos")],
)
def test_documented_example(recordings_run, recordings_directory, tmp_path, heading, dataset_name, video_directory):
    shutil.copytree(recordings_run[0], tmp_path / "work")  # supplies the tiny models and their cached features
    videos = shutil.copytree(recordings_directory, tmp_path / video_directory, dirs_exist_ok=True)
    write_clip(videos / "new.mp4", ["green", "red", "red", "green"], 70)
    dataset = videos / dataset_name
    convert_file(videos / "events.csv", dataset, "annotations.fps=25")
    if heading == "Label Studio":  # an export has neither the frame rate nor the exact times
        text = re.sub(r'"fps": 25.0, |, "meta": \{.*?\}', "", dataset.read_text())
        (tmp_path / dataset_name).write_text(text)

    training, _, conversion = run_documented_commands(heading, tmp_path)
    assert training["timelines"] == recordings_run[1]["timelines"]
    assert (conversion["events"], conversion["classes"]) == (1, ["red"])
    output = json.loads(Path(conversion["files"][0]).read_text())
    if heading == "BORIS":
        assert [event[0] for event in output["observations"]["new"]["events"]] == pytest.approx([2, 6], abs=0.5)
    else:
        [frames] = output[0]["predictions"][0]["result"][0]["value"]["ranges"]
        assert frames == pytest.approx({"start": 21, "end": 60}, abs=5)
