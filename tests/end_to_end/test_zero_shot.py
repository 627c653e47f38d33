"""Zero-shot labelling and text search, with the real backbone on clips made from photographs."""

import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pipeline import config
from pipeline.datasets import read_dataset
from pipeline.demo_clips import PHOTOGRAPHS, open_photograph
from pipeline.search.index import SearchIndex
from pipeline.search.ranking import select_top_hits
from stages.moments import Moments
from tests.support.commands import has_warning, run_command, run_failing_command
from tests.support.encoders import require_weights
from tests.support.subprocesses import run_cli
from tests.support.tiny import read_predictions
from tests.support.video_files import write_video
from vigat.encoders.text import check_label_scripts
from vigat.errors import VigatError
from vigat.video import measure_duration

LABELS = "a flower,a naval officer"


class ZeroShotRun(NamedTuple):
    clips: Path
    workdir: Path
    result: dict


def read_photograph(name):
    with open_photograph(name) as photograph:
        return np.asarray(photograph.convert("RGB").resize((320, 240)))


@pytest.fixture(scope="module")
def backbone_weights():
    return require_weights(config.load({}).backbone)


@pytest.fixture(scope="module")
def zero_shot_run(backbone_weights, tmp_path_factory):
    """`infer --labels` on a directory with one still clip of each photograph."""
    clips = tmp_path_factory.mktemp("photographs")
    workdir = tmp_path_factory.mktemp("zero-shot")
    for name in PHOTOGRAPHS:
        write_video(clips / f"{name}.mp4", images=[read_photograph(name)] * 10, rate=5)
    result = run_command("infer", "--dataset", clips, "--labels", LABELS, "--workdir", workdir)
    return ZeroShotRun(clips, workdir, result)


@pytest.fixture
def workdir(zero_shot_run, tmp_path_factory):
    """A copy of the workdir of `zero_shot_run`, outside `tmp_path`, which some tests use as a dataset."""
    return shutil.copytree(zero_shot_run.workdir, tmp_path_factory.mktemp("copy") / "work")


def test_video_matching_no_label_is_unknown(zero_shot_run):
    result = zero_shot_run.result
    assert [row["label"] for row in read_predictions(result)] == ["a flower", "a naval officer", None]
    assert result["computed"]["global"] == 3 * 6
    assert result["unknown"] == 1


def test_new_labels_reuse_cached_features(zero_shot_run, workdir):
    options = "--labels", "a pagoda,chopping wood", "--unknown", 0, "--workdir", workdir
    result = run_command("infer", "--dataset", zero_shot_run.clips, *options)
    labels = [row["label"] for row in read_predictions(result)]
    assert labels[2] == "a pagoda"
    assert None not in labels
    assert not any(result["computed"].values())


def test_class_directories_force_choice_and_rejections_count_as_errors(zero_shot_run, workdir, tmp_path):
    for name, class_name in (("flower", "a flower"), ("portrait", "A_naval_officer"), ("temple", "a flower")):
        (tmp_path / class_name).mkdir(exist_ok=True)
        shutil.copy(zero_shot_run.clips / f"{name}.mp4", tmp_path / class_name)
    infer = "infer", "--dataset", tmp_path, "--labels", LABELS, "--workdir", workdir
    forced_result = run_command(*infer)
    assert (forced_result["unknown"], forced_result["evaluated"]) == (0, 3)
    assert not has_warning(forced_result, "training videos")
    rejecting_result = run_command(*infer, "--unknown", 100)
    assert rejecting_result["unknown"] >= 2
    assert rejecting_result["top1"] == pytest.approx(100 - 100 * rejecting_result["unknown"] / 3)

    workdir_options = "--workdir", tmp_path / ".work"
    overrides = "--set", "frames_for_names=2", "--set", "dataset.val_share=0"
    run_command("extract", "--dataset", tmp_path, "--stage", "frames", *overrides, *workdir_options)
    rows = run_command("predict", tmp_path, "--labels", LABELS, *workdir_options)["predictions"]
    assert [(row["frames_seen"], row["unknown"]) for row in rows] == [(2, False)] * 3


def test_single_verb_labels_are_rarely_rejected(backbone_weights, shared_directory, tmp_path):
    """JHMDB is unlike Kinetics: its clips are short, and its class names are single verbs."""
    dataset = read_dataset(str(shared_directory / "data/jhmdb/split1.csv"), val_fraction=0)
    clip_by_class = {video.labels[0]: video.path for video in dataset.videos if video.split == "train"}
    result = run_command("predict", *clip_by_class.values(), "--labels", ",".join(clip_by_class), "--workdir", tmp_path)
    assert len(result["predictions"]) == 21
    assert sum(row["unknown"] for row in result["predictions"]) <= 1


@pytest.mark.parametrize("label", ["跳舞", "танцы", "رقص", "a 猫"])
def test_unsupported_script_suggests_multilingual_backbone(label):
    with pytest.raises(VigatError, match="name=timm/ViT-B-16-SigLIP2"):
        check_label_scripts(["café au lait", label], config.load({}).backbone)
    check_label_scripts([label], config.load({"recipe": "accurate"}).second)


def test_search_reuses_cache_and_tracks_directory_changes(zero_shot_run, workdir, tmp_path):
    clips = shutil.copytree(zero_shot_run.clips, tmp_path / "clips")
    text_result = run_command("search", "a flower", "--dataset", clips, "--top", 2, "--workdir", workdir)
    assert [text_result["results"][0][key] for key in ("id", "start", "end")] == ["flower.mp4", 0, 2]
    assert len(text_result["results"]) == 2
    assert not any(text_result["computed"].values())
    assert Image.open(text_result["contact_sheet"]).width > 600

    temple = read_photograph("temple")
    write_video(clips / "long.mp4", images=[temple] * 10 + [read_photograph("portrait")] * 8 + [temple] * 6, rate=1)
    (clips / "portrait.mp4").unlink()
    (clips / "broken.mp4").write_text("not a video")
    clip_result = run_command("search", "--like", zero_shot_run.clips / "portrait.mp4", "--workdir", workdir)
    top_hit = clip_result["results"][0]
    assert top_hit["id"] == "long.mp4"
    assert 9 <= top_hit["start"] <= 13
    assert 15 <= top_hit["end"] <= 19
    assert "portrait.mp4" not in str(clip_result["results"])
    assert [failure["id"] for failure in clip_result["failed"]] == ["broken.mp4"]

    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    cut_options = "--cut", tmp_path / "hits", "--top", 1
    process = run_cli("search", "a naval officer", "--json", "--workdir", workdir, *cut_options, env=environment)
    [hit] = json.loads(process.stdout)["results"]
    assert hit["id"] == "long.mp4"
    assert [str(path) for path in tmp_path.glob("hits/a naval officer/*")] == [hit["clip"]]
    assert measure_duration(hit["clip"]) == pytest.approx(hit["end"] - hit["start"], abs=1)  # one frame
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert not {"torch", "distributed"} & imported_modules


def test_search_persists_directory_and_keeps_model_records_in_use(zero_shot_run, small_run, tmp_path):
    cache = shutil.copytree(zero_shot_run.workdir / "cache", tmp_path / "cache")
    options = "--workdir", tmp_path / "work", "--cache", cache
    for name in ("flower", "temple"):
        (tmp_path / name).mkdir()
        shutil.copy(zero_shot_run.clips / f"{name}.mp4", tmp_path / name)
    run_command("infer", "--dataset", tmp_path / "flower", "--model", small_run[1]["model"], *options)
    for name in ("flower", "temple", "flower"):
        run_command("search", "a flower", "--dataset", tmp_path / name, *options)
    assert [hit["id"] for hit in run_command("search", "a flower", *options)["results"]] == ["flower.mp4"]
    assert run_command("clean", "--yes", *options)["freed"] == 0


def test_invalid_search_reports_cause(tmp_path):
    search = "search", "--workdir", tmp_path / "work"
    assert "Specify a query" in run_failing_command(*search)
    assert "--dataset DIRECTORY" in run_failing_command(*search, "a fall")
    assert "holds no videos" in run_failing_command(*search, "a fall", "--dataset", tmp_path)
    assert "contains no words" in run_failing_command(*search, "🙂", "--dataset", tmp_path)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.integers(0, 10_000))
def test_search_hits_are_sorted_and_disjoint(durations, seed):
    videos = {}
    for index, duration in enumerate(durations):
        starts = np.arange(duration)
        videos[str(index)] = "", Moments(np.zeros((duration, 1)), starts[:, None] + [0, 1], starts)
    scores = np.random.default_rng(seed).random(sum(durations))
    hits = select_top_hits(SearchIndex.from_videos(None, {}, videos, {}), scores, 6)
    hit_scores = [hit.score for hit in hits]
    assert hit_scores[0] == scores.max()
    assert hit_scores == sorted(hit_scores, reverse=True)
    covered_seconds = [(hit.id, second) for hit in hits for second in range(int(hit.start), int(hit.end))]
    assert len(set(covered_seconds)) == len(covered_seconds)
    assert all(hit.end <= durations[int(hit.id)] for hit in hits)
