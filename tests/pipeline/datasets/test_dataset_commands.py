"""Datasets in whole commands: validation before extraction, and edits to lists and files between commands."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pipeline.api import Study
from pipeline.commands.status import run_status
from pipeline.options import Options
from pipeline.run_stats import RunStats
from tests.support.short_training import shorten_detector_training
from tests.support.tiny import read_predictions, write_clip
from tests.test_released import extract_archive
from vigat.errors import VigatError
from vigat.video import DecoderPool

pytestmark = pytest.mark.slow

SPLIT_HEADER = "path,label,start,end,split"


def write_sheet(path, *rows):
    path.write_text("\n".join(rows))
    return path


def get_status(workdir):
    return run_status(Options(workdir), RunStats())


def read_splits_by_content(workdir):
    """Return the split that the workdir stores for each video, keyed by the bytes of its file."""
    videos, *_ = json.loads((workdir / "videos.json").read_text())
    return {Path(path).read_bytes(): split for _, path, split, *_ in videos}


@pytest.fixture
def study(tmp_path, tiny_settings):
    return Study(tmp_path / "work", tiny_settings, devices="cpu", recipe="glance")


@pytest.fixture
def clips(colour_dataset, tmp_path):
    """A copy of `colour_dataset`, which the test may modify."""
    return shutil.copytree(colour_dataset, tmp_path / "clips")


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_dry_run_rejects_span_past_end(study, recordings_directory, tmp_path, recipe):
    sheet = write_sheet(tmp_path / "labels.csv", SPLIT_HEADER, "one.mp4,red,2,6,train", "one.mp4,blue,4.3,780,train")
    with pytest.raises(VigatError, match=r"line 3: .* one\.mp4, which lasts 26 s"):
        study.run(dataset=sheet, root=recordings_directory, dry_run=True, recipe=recipe)


def test_durations_are_measured_once(study, recordings_directory, monkeypatch):
    study.extract(stage="frames", dataset=recordings_directory / "events.csv", limit=1)
    monkeypatch.setattr(DecoderPool, "submit_duration", lambda *_, **__: pytest.fail("measured again"))
    assert study.extract(dry_run=True, limit=1)["videos"] == 2


def test_json_and_csv_give_same_plan(study, tmp_path):
    write_clip(tmp_path / "day.mp4", ["green"], 0, seconds_per_colour=70)
    spans = [("x", 5, 10), ("y", 20, 25), ("x", 40, 45)]
    annotations = [{"label": label, "segment": times} for label, *times in spans]
    write_sheet(
        tmp_path / "labels.json", json.dumps({"database": {"day": {"subset": "train", "annotations": annotations}}})
    )
    write_sheet(
        tmp_path / "labels.csv", SPLIT_HEADER, *(f"day.mp4,{label},{start},{end},train" for label, start, end in spans)
    )
    plans = [study.extract(dataset=tmp_path / name, dry_run=True)["plan"] for name in ("labels.json", "labels.csv")]
    assert plans[0] == plans[1] and plans[0]["motion"] == 70
    (tmp_path / "labels.json").rename(tmp_path / "activitynet.json")
    assert study.extract(dataset="activitynet", root=tmp_path, dry_run=True)["plan"]["motion"] == 70


def test_run_rejects_one_class_but_extract_accepts_it(tiny_settings, recordings_directory, clips, tmp_path):
    sheet = write_sheet(tmp_path / "labels.csv", SPLIT_HEADER, "one.mp4,red,2,6,train", "two.mp4,red,8,14,train")
    study = Study(tmp_path / "work", tiny_settings | {"dataset": {"gaps_are_nothing": False}})
    (tmp_path / "one_class").mkdir()
    (clips / "train/red").rename(tmp_path / "one_class/red")
    for options in ({"dataset": sheet, "root": recordings_directory}, {"dataset": tmp_path / "one_class"}):
        with pytest.raises(VigatError, match=r"two classes or more.*\(red\)"):
            study.run(dry_run=True, **options)
        assert study.extract(dry_run=True, **options)["plan"]["global"] > 0


def test_run_rejects_second_class_without_files(study, clips):
    sheet = write_sheet(clips / "labels.csv", "path,label", "red_0.mp4,red", "red_1.mp4,red", "gone.mp4,blue")
    with pytest.raises(VigatError, match=r"two classes or more.*such as gone\.mp4"):
        study.run(dataset=sheet, dry_run=True)


def test_run_rejects_one_video_per_class(study, clips):
    rows = [f"{path},take {path.stem}" for path in clips.glob("train/*/*")]
    with pytest.raises(VigatError, match=r"nearly every class has one video \(12 classes"):
        study.run(dataset=write_sheet(clips / "labels.csv", "path,label", *rows), dry_run=True)


def test_changed_path_is_missing_but_deleted_file_stays_cached(study, clips, tmp_path):
    rows = [f"{name},train/{name}/{name}_0.mp4,{name},train" for name in ("red", "green", "blue")]
    study.extract(stage="frames", dataset=write_sheet(clips / "labels.csv", "id,path,label,split", *rows))
    write_sheet(clips / "labels.csv", "id,path,label,split", "red,gone.mp4,red,train", *rows[1:])
    (clips / "train/green/green_0.mp4").unlink()
    [failure] = get_status(tmp_path / "work")["failed"]
    assert failure["id"] == "red" and "missing" in failure["reason"]
    # The indexes of earlier releases have no listed paths.
    with closing(sqlite3.connect(tmp_path / "work/cache/index.sqlite")) as database, database:
        assert database.execute("DELETE FROM facts WHERE topic = 'listed-paths'").rowcount
    assert get_status(tmp_path / "work")["failed"] == [failure]


def test_label_edits_are_trained_while_videos_are_unreachable(study, clips, tmp_path):
    rows = [f"{path.relative_to(clips)},{path.parent.name},{path.parts[-3]}" for path in sorted(clips.glob("*/*/*"))]
    sheet = write_sheet(tmp_path / "labels.csv", "path,label,split", *rows)
    study.run(dataset=sheet, root=clips)
    clips.rename(tmp_path / "unmounted")
    assert get_status(tmp_path / "work")["model_state"] == "up to date"
    sheet.write_text(sheet.read_text().replace(",red,", ",crimson,"))
    result = study.run()
    assert not result["failed"] and not any(result["computed"].values())
    assert {row["label"] for row in read_predictions(result)} == {"blue", "green", "crimson"}


def test_renamed_videos_keep_their_splits(study, clips, tmp_path):
    study.extract(stage="frames", dataset=clips / "train")
    expected = read_splits_by_content(tmp_path / "work")
    for directory in list(clips.glob("train/*")):
        directory.rename(directory.with_name(f"{directory.name}dish"))
    study.extract(stage="frames")
    assert read_splits_by_content(tmp_path / "work") == expected
    for directory in clips.glob("train/*"):  # rotate the contents among the file names
        paths = sorted(directory.iterdir())
        contents = [path.read_bytes() for path in paths]
        for path, content in zip(paths, [*contents[1:], contents[0]], strict=True):
            path.write_bytes(content)
    study.extract(stage="frames")
    assert read_splits_by_content(tmp_path / "work") == expected


def test_failure_reason_names_the_current_path(study, tmp_path):
    path = write_clip(tmp_path / "clips/red/old name.mp4", ["red"], 0)
    path.write_bytes(path.read_bytes()[:2000])
    shutil.copy(path, path.with_name("copy.mp4"))
    for _ in range(2):
        failures = study.extract(stage="frames", dataset=tmp_path / "clips", max_failed=1)["failed"]
        assert len(failures) == 2
        assert all(failure["reason"].startswith(f"{tmp_path}/clips/{failure['id']} is ") for failure in failures)
        path = path.rename(path.with_name("new.mp4"))


def test_val_only_class_overlapping_training_span_trains(recordings_directory, tmp_path, monkeypatch):
    shorten_detector_training(monkeypatch)
    rows = "one.mp4,red,2,6,train", "one.mp4,rare,1,5,val", "one.mp4,blue,10,14,train", "one.mp4,red,16,18,train"
    sheet = write_sheet(tmp_path / "labels.csv", SPLIT_HEADER, *rows, "one.mp4,blue,22,24,train")
    result = Study(tmp_path / "work", config=recordings_directory / "tiny.yaml", devices="cpu").run(
        dataset=sheet, root=recordings_directory
    )
    assert [row["class"] for row in result["timelines"]["by_class"]] == ["blue", "red", "rare"]
    assert "excluded from training (1): one.mp4@2.0-6.0" in str(result["warnings"]) and result["evaluated"] == 1


def test_legacy_model_keeps_dataset_until_sheet_changes(tmp_path):
    """The archived sheet gains a `subject` column, which the release that trained the model ignored."""
    extract_archive("0.2.0", tmp_path)
    for path in (tmp_path / "events").glob("*.json"):
        path.write_text(path.read_text().replace((tmp_path / "home.txt").read_text(), str(tmp_path)))
    sheet = tmp_path / "recordings/events.csv"
    header, *rows = sheet.read_text().splitlines()
    write_sheet(sheet, f"{header},subject", *(f"{row},{'Bob' if 'val' in row else 'Anna'}" for row in rows))
    study = Study(tmp_path / "events", devices="cpu")
    result = study.evaluate()
    assert result["timelines"]["f1_50"] == 100 and "earlier release" in result["warnings"][0]
    sheet.write_text(f"{sheet.read_text()}\none.mp4,red,9,780,train,Anna")
    with pytest.raises(VigatError, match="past the end"):
        study.evaluate()
