"""The files of annotation tools as datasets: their videos, their point events, and directories of them."""

import json

import pytest

from pipeline.annotations.context import AnnotationOptions
from pipeline.datasets import DatasetNotFoundError
from pipeline.datasets.video_info import read_video_info
from tests.support.annotations import make_boris_project, make_observation
from tests.support.datasets import get_events, has_message, load_recordings, write_files
from tests.support.video_files import write_video
from vigat.errors import VigatError


def write_project(root, *files):
    occurrences = [(0.2, "peck"), (5, "peck"), (5.4, "peck")]
    observations = {file: make_observation(occurrences, {file: 60}) for file in files}
    return write_files(root, study_boris=json.dumps(make_boris_project(**observations))) / "study.boris"


def test_moved_video_is_found_and_points_get_a_duration(tmp_path):
    write_files(tmp_path, "videos/day1/a.mp4", "videos/day2/a.mp4", "videos/b.mp4")
    dataset = load_recordings(write_project(tmp_path, "C:\\lab\\day2\\a.mp4", "/home/lab/b.avi"))
    assert {recording.path for recording in dataset.recordings} == {
        str(tmp_path / "videos/day2/a.mp4"),
        str(tmp_path / "videos/b.mp4"),
    }
    assert get_events(dataset)["/home/lab/b.avi"] == [("peck", 0, 0.7), ("peck", 4.5, 5.2), ("peck", 5.2, 5.9)]
    assert has_message(dataset, "Point events", "peck")


@pytest.mark.parametrize(
    ("files", "names", "message"),
    [
        (["x/a.mp4", "y/a.mp4"], ["/lab/a.mp4"], "could be x/a.mp4 or y/a.mp4"),
        (["day1/a.mp4"], ["/lab/day1/a.mp4", "/lab/day2/a.mp4"], "could both be"),
    ],
)
def test_ambiguous_video_is_an_error(tmp_path, files, names, message):
    with pytest.raises(VigatError, match=message):
        load_recordings(write_project(write_files(tmp_path, *files), *names))


def test_directory_of_labels_beside_the_videos(tmp_path):
    write_files(tmp_path, "videos/a.mp4", "videos/b.mp4")
    write_files(tmp_path / "labels/train", a_txt="cut\n" * 30 + "mix\n" * 30, notes_txt="Filmed in May.")
    write_files(tmp_path / "labels/val", b_txt="mix\n" * 60)
    dataset = load_recordings(tmp_path / "labels", annotations=AnnotationOptions(fps=1))
    assert get_events(dataset) == {"train/a": [("cut", 0, 30), ("mix", 30, 60)], "val/b": [("mix", 0, 60)]}
    assert [recording.is_in_split("val") for recording in dataset.recordings] == [False, True]
    assert has_message(dataset, "skipped", "train/notes.txt")
    with pytest.raises(DatasetNotFoundError, match="no readable video"):
        load_recordings(tmp_path / "labels")


def test_class_directories_take_precedence_over_annotation_files(tmp_path):
    write_project(write_files(tmp_path, "cat/a.mp4", "dog/b.mp4"), "cat/a.mp4")
    assert load_recordings(tmp_path).classes == ["cat", "dog"]


def test_unrelated_files_do_not_affect_a_directory_of_videos(tmp_path):
    write_files(tmp_path, "a.mp4", "empty.xlsx", log_json='{"a": 1}\n{"a": 2}', todo_json='{"task": "film"}')
    assert [(video.id, video.split) for video in load_recordings(tmp_path).videos] == [("a.mp4", "test")]


@pytest.mark.parametrize("timestamps", [[0, 1, 2, 3], [0, 1, 5, 6]])
def test_video_info_has_the_time_of_each_frame(tmp_path, timestamps):
    info = read_video_info(str(write_video(tmp_path / "a.mp4", 4, "mpeg4", timestamps=timestamps, rate=10)))
    assert info.frame_boundaries[:-1] == pytest.approx([timestamp / 10 for timestamp in timestamps])
