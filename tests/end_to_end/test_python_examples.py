"""The examples of docs/python.md, and the `Study` interface that it describes."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import vigat
from pipeline.api import Study
from tests.support.commands import run_command, run_failing_command
from tests.support.tiny import RECORDING_COLOURS
from vigat.models.info import read_model_info

PROJECT_ROOT = Path(__file__).parents[2]
SEPARATOR = "-- end of section --\n"
RECORD_LIBC_LOOKUPS = """
import ctypes
libc_lookups = []
get_function = ctypes.CDLL.__getattr__
ctypes.CDLL.__getattr__ = lambda library, name: libc_lookups.append(name) or get_function(library, name)
"""
REPORT_ALLOCATOR_TUNING = """
from pipeline.execution.allocator import tune_allocator
print("mallopt" in libc_lookups)
tune_allocator()
print("mallopt" in libc_lookups)
"""
PLUGIN_MODELS = """
import torch
from vigat.encoders.backbone import Backbone
from vigat.encoders.detector import Detector

open("IMPORTED", "w").close()


class MeanColourTower:
    size = (8, 8)
    interpolation = "bilinear"
    width = 3
    memory_values = 1

    def encode(self, images, keep):
        return images.float().mean((2, 3)), None


class MeanColourBackbone(Backbone):
    def load_image_tower(self):
        return MeanColourTower()


class CentreDetector(Detector):
    names = ["centre"]

    def load(self, path):
        pass

    def candidates(self, inputs):
        return [(torch.tensor([[0.2, 0.2, 0.8, 0.8]]), torch.ones(1), torch.zeros(1))] * len(inputs)
"""
PLUGIN_MODEL_SETTINGS = """
backbone: {name: 'models:MeanColourBackbone'}
detector: {name: 'models:CentreDetector'}
objects: {features: crops}
head: {epochs: 2}
"""


def read_examples(language="python"):
    return re.findall(f"```{language}\n(.*?)```", (PROJECT_ROOT / "docs/python.md").read_text(), re.DOTALL)


def test_examples_run_without_tuning_host_allocator(small_workdir, colour_dataset, tmp_path):
    """The examples share one new interpreter, because importing torch takes longer than running them."""
    small_workdir.rename(tmp_path / "work")
    (tmp_path / "clips").symlink_to(colour_dataset)
    (tmp_path / "clip.mp4").symlink_to(colour_dataset / "val/red/red_4.mp4")
    sections = [*read_examples()[:2], REPORT_ALLOCATOR_TUNING]
    script = RECORD_LIBC_LOOKUPS + f"\nprint({SEPARATOR!r}, end='')\n".join(sections)
    environment = os.environ | {"PYTHONPATH": str(PROJECT_ROOT)}
    command_line = [sys.executable, "-c", script]
    process = subprocess.run(command_line, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    recognizer_lines, study_lines, allocator_lines = map(str.splitlines, process.stdout.split(SEPARATOR))

    assert recognizer_lines[0].startswith("red {'red'")
    assert "Red, because" in recognizer_lines[0]
    assert recognizer_lines[1:] == ["clip.mp4 red", "video 1 red"]
    assert study_lines[:2] == ["100.0", "train/blue/blue_0.mp4 ('blue',) (4, 64)"]
    assert len(study_lines) > 13
    assert read_model_info(tmp_path / "work/model.safetensors").recipe.head.epochs == 5
    assert allocator_lines == ["False", "True"]


def test_study_matches_commands_and_cache(small_run, small_workdir, colour_dataset):
    study = Study(small_workdir, dataset=colour_dataset)
    assert study.evaluate()["top1"] == small_run[1]["top1"]
    assert "gates" in study.train()
    assert not any(study.extract("train")["computed"].values())

    video = study.video("train/red/red_0.mp4")
    frame_times = vigat.sample_frames(colour_dataset / video.id, 4).times
    detections = video.streams["detect"]
    assert detections["times"] == pytest.approx(frame_times[detections["positions"]])
    assert detections["boxes"].shape == (2, 4, 4)
    with pytest.raises(vigat.VigatError, match="no video with the id 'red_0'"):
        study.video("red_0")
    stream_directories = run_command("status", "--workdir", small_workdir)["folders"]
    assert len(list(Path(stream_directories["global"]).glob("*/*.zarr.zip"))) == 18


def test_recording_example_gives_features_and_probabilities_at_every_point(recordings_run, tmp_path, monkeypatch):
    shutil.copytree(recordings_run[0], tmp_path / "work/events")
    monkeypatch.chdir(tmp_path)
    variables = {}
    exec(read_examples()[2].replace("09.mp4", "val.mp4"), variables)
    recording = variables["recording"]
    assert recording.times.tolist() == (0.5 * np.arange(52) + 0.25).tolist()
    cached_arrays = Study("work/events").video("val.mp4").streams["global"]
    assert np.array_equal(recording.features["global"], cached_arrays["features"])
    colours = np.repeat(RECORDING_COLOURS["val"], 4)
    assert np.array_equal(recording.probabilities > 0.5, colours[:, None] == recording.classes)
    assert [event.label for event in recording.events] == ["blue", "red", "blue", "red"]


def add_import_directory(directory):
    sys.path.insert(0, str(directory))


def test_plugin_example_runs_with_plugin_models(colour_dataset, tmp_path):
    plugin_source = read_examples()[3]
    (tmp_path / "mine.py").write_text(plugin_source)
    (tmp_path / "models.py").write_text(PLUGIN_MODELS)
    (tmp_path / "mine.yaml").write_text(read_examples("yaml")[0] + PLUGIN_MODEL_SETTINGS)
    process_options = {"cwd": tmp_path, "prepare": partial(add_import_directory, tmp_path)}
    run = partial(run_command, **process_options)
    result = run("run", "--dataset", colour_dataset, "--config", "mine.yaml")
    assert (result["top1"], result["backbone"]) == (100, "models:MeanColourBackbone")
    assert result["computed"]["tint"] >= 12 * 4
    comparison = run("compare", "--table", "policies", "--frames", 1)
    assert "own @ 1" in [row["method"] for row in comparison["tables"]["policies"]]
    assert "mine:Tint" in str(comparison["models"])

    predict = "predict", colour_dataset / "val/red/red_4.mp4", "--model", result["model"]
    # The plug-ins may be imported, because the workdir's settings name them.
    assert run(*predict)["predictions"][0]["label"] == "red"

    import_marker = tmp_path / "IMPORTED"
    import_marker.unlink()
    predict += "--workdir", "elsewhere"
    assert "If you trust it" in run_failing_command(*predict, **process_options)
    assert not import_marker.exists()
    predict += "--set", "plugins=[mine:Tint, mine:strangest, models:MeanColourBackbone, models:CentreDetector]"
    assert run(*predict)["predictions"][0]["label"] == "red"

    (tmp_path / "mine.py").write_text(plugin_source.replace("image.mean", "image.max"))
    assert "is not as it was" in run_failing_command(*predict, **process_options)
    recomputed_counts = run("run")["computed"]
    assert recomputed_counts["tint"] >= 12 * 4
    assert not recomputed_counts["global"]
