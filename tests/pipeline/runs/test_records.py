"""The records that commands append to runs.jsonl, and the curves that training gives TensorBoard."""

import hashlib
import json

import pytest
import torch

from pipeline.runs.tensorboard import write_training_scalars
from tests.support.commands import run_command
from vigat import __version__
from vigat.settings import TrainingSettings
from vigat.training.epochs import train_module
from vigat.training.scalars import listen_to_scalars, report_scalar


def read_records(workdir):
    return [json.loads(line) for line in (workdir / "runs.jsonl").read_text().splitlines()]


def test_run_records_its_training_and_its_evaluation(small_run):
    workdir, result = small_run
    training, evaluation = read_records(workdir)[:2]
    digest = hashlib.sha256((workdir / "model.safetensors").read_bytes()).hexdigest()
    assert (training["kind"], evaluation["kind"]) == ("train", "evaluate")
    assert training["model"]["sha256"] == evaluation["model"]["sha256"] == digest
    assert (training["dataset"]["videos"], evaluation["dataset"]["videos"]) == (12, 6)
    assert (training["metrics"]["trained"], training["metrics"]["gates"]) == (["head", "gates"], result["gates"])
    assert evaluation["metrics"]["by_class"] == result["by_class"]
    assert evaluation["settings"]["frames"]["count"] == 4 and evaluation["settings"]["backbone"]["revision"]
    assert evaluation["versions"]["gated-vigat"] == __version__ and "torch" in evaluation["versions"]


def test_dataset_hash_ignores_names_and_status_lists_runs(small_workdir, dataset_copy):
    first_path, second_path, *_ = sorted((dataset_copy / "val" / "red").iterdir())
    first_path.rename(first_path.with_stem("renamed"))
    run_command("run", "--dataset", dataset_copy, "--workdir", small_workdir)
    second_path.rename(dataset_copy / "val" / "blue" / "relabelled.mp4")
    run_command("infer", "--workdir", small_workdir)
    runs = run_command("status", "--workdir", small_workdir)["runs"]
    assert [run["kind"] for run in runs] == ["train", "evaluate", "evaluate", "evaluate"]  # the model stayed up to date
    assert runs[1]["dataset_hash"] == runs[2]["dataset_hash"] != runs[3]["dataset_hash"]
    assert [run["value"] for run in runs[2:]] == pytest.approx([100, 500 / 6])


@pytest.mark.slow
def test_each_epoch_reports_its_loss():
    module = torch.nn.Linear(1, 1)

    def backpropagate_batches(batches):
        for _ in batches:
            loss = module(torch.ones(1)).square().sum()
            loss.backward()
            yield loss

    scalars = []
    settings = TrainingSettings(epochs=2, batch=1, learning_rate=0.01, milestones=())
    with listen_to_scalars(lambda *scalar: scalars.append(scalar)):
        peak_loss = train_module(module, backpropagate_batches, 1, settings, 0, "head", None)
    report_scalar("loss/after", 1, 1)
    assert [(tag, step) for tag, _, step in scalars] == [("loss/head", 1), ("loss/head", 2)]
    assert max(value for _, value, _ in scalars) == peak_loss


@pytest.mark.slow
def test_tensorboard_reads_the_scalars(tmp_path):
    accumulators = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with write_training_scalars(tmp_path):
        report_scalar("loss/head", 0.5, 1)
        report_scalar("loss/head", 0.25, 2)
    [directory] = tmp_path.iterdir()
    events = accumulators.EventAccumulator(str(directory)).Reload().Scalars("loss/head")
    assert [(event.step, event.value) for event in events] == [(1, 0.5), (2, 0.25)]


def test_nothing_is_written_without_tensorboard(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.runs.tensorboard.find_spec", lambda name: None)
    with write_training_scalars(tmp_path):
        report_scalar("loss/head", 0.5, 1)
    assert list(tmp_path.iterdir()) == []
