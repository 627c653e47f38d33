"""`predict`: its inputs and its CSV output."""

import itertools
import shutil
import signal
from functools import partial
from pathlib import Path

from PIL import Image

from pipeline.commands.predict import CsvWriter
from tests.support.commands import ForkedCommand, read_csv_rows, run_command, run_failing_command
from tests.support.faults import block_forever


def test_directory_with_cover_image_is_read_as_videos(small_workdir, dataset_copy):
    directory = dataset_copy / "val/red"
    Image.new("RGB", (64, 64), "blue").save(directory / "cover.jpg")
    (directory / "loop.mp4").symlink_to("loop.mp4")
    result = run_command("predict", directory, "--workdir", small_workdir, "--max-failed", 0.5)
    labels = [(Path(row["id"]).name, row["label"]) for row in result["predictions"]]
    assert labels == [("red_4.mp4", "red"), ("red_5.mp4", "red")]
    assert [Path(failure["id"]).name for failure in result["failed"]] == ["loop.mp4"]


def test_csv_option_overwrites_only_unmodified_output(small_workdir, colour_dataset, tmp_path):
    video_path = Path(shutil.copy(colour_dataset / "val/red/red_4.mp4", tmp_path))
    csv_path = tmp_path / "labels.csv"
    predict = "predict", colour_dataset / "val/blue/blue_4.mp4", "--workdir", small_workdir, "--csv"
    for _ in range(2):
        run_command(*predict, csv_path)
    assert [row["label"] for row in read_csv_rows(csv_path)] == ["blue"]

    csv_path.write_bytes(csv_path.read_bytes().replace(b",blue,", b",corrected,"))
    for path in (csv_path, video_path):
        content = path.read_bytes()
        assert f"{path} was not overwritten" in run_failing_command(*predict, path)
        assert path.read_bytes() == content


def block_after_three_videos(marker_path):
    append_rows = CsvWriter.append_rows
    row_numbers = itertools.count(1)

    def append_rows_then_block(self, rows):
        for row in rows:
            append_rows(self, [row])
            if next(row_numbers) == 3:
                block_forever(marker_path)

    CsvWriter.append_rows = append_rows_then_block


def test_interrupt_keeps_finished_rows(small_workdir, colour_dataset, tmp_path):
    csv_path = tmp_path / "labels.csv"
    marker_path = tmp_path / "blocked"
    arguments = "predict", colour_dataset / "val", "--workdir", small_workdir, "--csv", csv_path
    command = ForkedCommand(*arguments, prepare=partial(block_after_three_videos, marker_path))
    command.wait_until(marker_path.exists)
    command.stop_with_signal(signal.SIGINT)
    stderr = command.wait_for_exit(130).stderr
    assert "holds the first 3 of 6" in stderr
    assert "resumes" not in stderr
    assert [row["label"] for row in read_csv_rows(csv_path)] == ["blue", "blue", "green"]
