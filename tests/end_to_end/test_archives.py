"""The examples of docs/archives.md, with tiny models."""

import os
import re
import shlex
import shutil
import time
from datetime import datetime
from pathlib import Path

import pytest

from pipeline.api import Study
from tests.support.commands import read_csv_rows, run_command
from tests.support.tiny import write_clip

DOCS_PAGE = Path(__file__).parents[2] / "docs/archives.md"
POINTS_PER_FILE = 20


def write_finished_file(path, colours, seed):
    os.utime(write_clip(path, colours, seed), (0, time.time() - 60))


def use_utc():
    os.environ["TZ"] = "UTC"
    time.tzset()


def test_camera_archive_example(recordings_run, tmp_path):
    page = DOCS_PAGE.read_text("utf-8")
    paths = [tmp_path / name for name in re.findall(r"^recordings/.+\.mp4$", page, re.MULTILINE)]
    arguments = shlex.split(re.search(r"^gated-vigat (infer .+)", page, re.MULTILINE)[1])
    expected_header, _, expected_line, _ = re.search(r"^path,label[^`]+", page, re.MULTILINE)[0].splitlines()
    (tmp_path / "work").mkdir()
    shutil.copy(recordings_run[0] / "model.safetensors", tmp_path / "work")
    write_finished_file(paths[0], ["green"] * 5, 60)
    write_finished_file(paths[1], ["green"] * 4 + ["red"], 61)
    paths[2].parent.mkdir(parents=True)
    paths[2].write_bytes(paths[1].read_bytes()[:1000])  # an MP4 gets its index last
    names = [str(path.relative_to(tmp_path / "recordings")) for path in paths]

    result = run_command(*arguments, cwd=tmp_path, prepare=use_utc)
    assert (result["joined"], result["unfinished"], result["failed"]) == ({names[0]: 2}, [names[2]], [])

    write_finished_file(paths[2], ["red"] + ["green"] * 4, 62)
    result = run_command(*arguments, "--cut", "clips", cwd=tmp_path, prepare=use_utc)
    assert (result["joined"], result["totals"]["recordings"], len(result["clips"])) == ({names[0]: 3}, 1, 1)
    assert 0 < result["computed"]["global"] <= POINTS_PER_FILE
    summary = [(row["recording"], row["class"], row["count"]) for row in read_csv_rows(result["summary_csv"])]
    assert summary == [(names[0], "blue", "0"), (names[0], "red", "1")]
    assert Study(tmp_path / "nightly").recording(names[0]).probabilities.shape == (3 * POINTS_PER_FILE, 2)
    rows = read_csv_rows(result["events_csv"])
    assert [(row["path"], row["label"]) for row in rows] == list(zip(map(str, paths), ["", "red", ""], strict=True))
    expected = dict(zip(expected_header.split(","), expected_line.split(","), strict=True))
    assert list(rows[1]) == list(expected)
    for column in ("start", "end"):
        assert float(rows[1][column]) == pytest.approx(float(expected[column]), abs=0.5)
        clock_error = datetime.fromisoformat(rows[1][f"clock_{column}"]) - datetime.fromisoformat(
            expected[f"clock_{column}"]
        )
        assert abs(clock_error.total_seconds()) <= 0.5
