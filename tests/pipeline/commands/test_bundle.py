"""`bundle` and `inspect`, and predicting from a bundle."""

import json
import os
import shutil
from pathlib import Path

import pytest

from pipeline.commands.bundle import run_bundle
from pipeline.commands.inspect_ import run_inspect
from pipeline.inference import bundle_writer
from pipeline.inference.required_weights import list_required_weights
from pipeline.options import Options
from pipeline.output.model_summary import format_bundle, format_model
from pipeline.run_stats import RunStats
from tests.support.commands import read_csv_rows, run_command
from tests.support.random_models import make_random_model
from tests.support.subprocesses import run_cli
from tests.support.tiny import read_predictions
from vigat.encoders import download
from vigat.encoders.catalogue import OWLVIT, download_owlvit
from vigat.encoders.weights import locate_weights
from vigat.errors import VigatError
from vigat.models.bundle import MANIFEST_NAME
from vigat.models.gate_target import GateTarget
from vigat.models.info import read_model_info
from vigat.models.model import Model
from vigat.recognizer import Recognizer


def make_bundle(model_path, output_directory, for_explain=False):
    return run_bundle(Options(), RunStats(), Path(model_path), output_directory, for_explain)


def inspect_model(model_path, **options):
    return run_inspect(Options(**options), RunStats(), Path(model_path))


@pytest.fixture
def bundle_directory(reference_run, tiny_settings, tmp_path):
    """A bundle of the model of `reference_run`. The weights files that its header names no longer exist."""
    sender_directory = shutil.copytree(Path(tiny_settings["backbone"]["weights"]).parent, tmp_path / "sender")
    model = Model.load(reference_run[1]["model"])
    sections = {
        role: settings.model_copy(update={"weights": str(sender_directory / Path(settings.weights).name)})
        for role in ("backbone", "layout", "detector")
        if (settings := getattr(model.info.recipe, role))
    }
    model = model.copy_with_info(recipe=model.info.recipe.model_copy(update=sections))
    (sender_directory / "model.safetensors").write_bytes(model.to_bytes())
    make_bundle(sender_directory, tmp_path / "outgoing")
    shutil.rmtree(sender_directory)
    return (tmp_path / "outgoing").rename(tmp_path / "bundle")


def test_bundle_predicts_the_same_rows_with_empty_offline_caches(
    reference_run, bundle_directory, colour_dataset, tmp_path
):
    caches = {name: str(tmp_path / "empty") for name in ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")}
    environment = os.environ | caches | {"HF_HUB_OFFLINE": "1"}
    arguments = "predict", *(colour_dataset / f"val/{colour}/{colour}_4.mp4" for colour in ("red", "green", "blue"))
    expected = run_command(*arguments, "--model", reference_run[1]["model"])
    process = run_cli(*arguments, "--model", bundle_directory, "--json", env=environment, cwd=tmp_path)
    rows = json.loads(process.stdout)["predictions"]
    for row, expected_row in zip(rows, expected["predictions"], strict=True):
        assert row["scores"] == pytest.approx(expected_row["scores"], abs=1e-3)  # the thread counts may differ
        for key in ("id", "label", "exit_step", "seen", "frames", "gmacs"):
            assert row[key] == expected_row[key]
    assert not list((tmp_path / "empty").rglob("*.safetensors"))


def test_infer_applies_budget_to_bundle_and_writes_analysis_files(bundle_directory, colour_dataset, tmp_path):
    arguments = "infer", "--dataset", colour_dataset / "val", "--model", bundle_directory, "--workdir", tmp_path / "new"
    cheapest_result = run_command(*arguments, "--budget", 1e-9)
    assert {row["exit_step"] for row in read_predictions(cheapest_result)} == {0}
    result = run_command(*arguments, "--budget", 1e9, "--class-scores")
    rows = read_predictions(result)
    assert {row["exit_step"] for row in rows} == {3}
    lines = read_csv_rows(result["predictions_csv"])
    assert [float(line["#score:red"]) for line in lines] == [row["scores"]["red"] for row in rows]


def test_recognizer_loads_bundle_with_another_budget(bundle_directory, colour_dataset):
    with Recognizer.load(bundle_directory, budget=1e9) as recognizer:
        row = recognizer.predict(colour_dataset / "val/red/red_4.mp4")
    assert (row["label"], row["exit_step"]) == ("red", 3)


def test_run_writes_confusion_matrix(reference_run):
    result = reference_run[1]
    lines = read_csv_rows(result["confusion_csv"])
    correct_count = sum(int(line[line["true \\ predicted"]]) for line in lines)
    assert 100 * correct_count / result["evaluated"] == pytest.approx(result["top1"])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", "modify", "SHA-256 differs"),
        ("weights/detector/config.json", "modify", "SHA-256 differs"),
        ("weights/backbone/model.safetensors", "modify", "not the weights that the model was made with"),
        ("weights/backbone/model.safetensors", "truncate", "has 10 bytes"),
        ("weights/detector/model.safetensors", "delete", "missing from its bundle"),
        (MANIFEST_NAME, "truncate", "not a valid bundle manifest"),
    ],
)
def test_damaged_file_is_named(bundle_directory, name, change, message):
    path = bundle_directory / name
    content = path.read_bytes()
    path.unlink()
    if change != "delete":
        path.write_bytes(content[:10] if change == "truncate" else content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(VigatError, match=f"{name}.*{message}"):
        locate_weights(read_model_info(bundle_directory).recipe.backbone)


def test_manifest_cannot_name_files_outside_the_bundle(bundle_directory):
    path = bundle_directory / MANIFEST_NAME
    path.write_text(path.read_text().replace('"config.json"', '"../../model.safetensors"'))
    with pytest.raises(VigatError, match="not a valid bundle manifest"):
        read_model_info(bundle_directory)


def test_bundle_never_writes_to_a_directory_with_files(bundle_directory, tmp_path):
    with pytest.raises(VigatError, match="is not empty"):
        make_bundle(bundle_directory, tmp_path)
    (tmp_path / "interrupted" / bundle_writer.STAGING_NAME / "weights").mkdir(parents=True)
    make_bundle(bundle_directory, tmp_path / "interrupted")
    assert sorted(os.listdir(tmp_path / "interrupted")) == sorted(os.listdir(bundle_directory))


def test_explain_bundle_supplies_open_vocabulary_detector(reference_run, tmp_path, monkeypatch):
    snapshot_directory = tmp_path / "snapshot"
    snapshot_directory.mkdir()
    for name in ("model.safetensors", "config.json", "pytorch_model.bin"):
        (snapshot_directory / name).write_text(name)
    monkeypatch.setattr(bundle_writer, "download_owlvit", lambda: snapshot_directory)
    monkeypatch.setattr(download, "_local_copies", {})
    model = Model.load(reference_run[1]["model"]).copy_with_info(classes=["kicking ball", "green", "red"])
    (tmp_path / "model.safetensors").write_bytes(model.to_bytes())
    assert OWLVIT in format_bundle(make_bundle(tmp_path, tmp_path / "plain"))[-2]
    assert make_bundle(tmp_path, tmp_path / "full", for_explain=True)["omitted_weights"] == []
    read_model_info(tmp_path / "full")
    directory = download_owlvit()
    assert sorted(os.listdir(directory)) == ["config.json", "model.safetensors"]
    (directory / "model.safetensors").write_text("MODEL.safetensors")
    with pytest.raises(VigatError, match="SHA-256 differs"):
        download_owlvit()


@pytest.mark.parametrize(
    ("pruned_streams", "expected_roles"),
    [
        ([], {"backbone", "layout", "detector"}),
        (["objects"], {"backbone", "layout", "detector"}),
        (["objects", "actor_motion", "layout"], {"backbone"}),
    ],
)
def test_pruned_streams_need_no_weights(pruned_streams, expected_roles):
    schedule = [{"global": 2}, {"global": 2, "layout": 2, "objects": 1, "actor_motion": 1}]
    info = make_random_model({"schedule": schedule}).info.model_copy(update={"pruned_streams": pruned_streams})
    required = list_required_weights(info)
    assert {entry.role for entry in required if not entry.is_for_explain} == expected_roles
    assert {entry.role for entry in required} == expected_roles | {"detector"}


def test_inspect_gives_training_results_without_torch(reference_run, bundle_directory):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    process = run_cli("inspect", "--model", bundle_directory, "--json", env=environment)
    assert "torch" not in process.stderr
    result = json.loads(process.stdout)
    assert result["classes"] == ["blue", "green", "red"]
    for key in ("gates", "blend_weights"):
        assert result[key] == reference_run[1][key]
    assert [entry["role"] for entry in result["weights"] if entry["is_bundled"]] == ["backbone", "detector"]
    text = "\n".join(format_model(result))
    assert all(fragment in text for fragment in ("3 classes of clips", "GMACs per video", "test_vit", "the bundle"))


def test_model_of_recordings_is_bundled_and_takes_max_drop(recordings_run, tmp_path):
    assert [entry["role"] for entry in make_bundle(recordings_run[1]["model"], tmp_path)["weights"]] == ["backbone"]
    result = inspect_model(tmp_path, max_drop=100)
    assert "2 classes of recordings" in "\n".join(format_model(result))
    detector = Model.load(tmp_path).apply_gate_target(GateTarget(max_drop=100)).info.segment_detector
    assert result["finder"]["threshold"] == detector.uncertainty_threshold == detector.gate_trials[-1].threshold
    with pytest.raises(VigatError, match="raise --max-drop"):
        inspect_model(tmp_path, budget=10)
