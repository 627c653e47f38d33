"""Loading and importing of the authors' checkpoints, compared with golden outputs from the authors' own code."""

import csv
import shutil

import numpy as np
import pytest
import torch

from pipeline import config
from tests.support.commands import has_warning, run_command, run_failing_command
from tests.support.synthetic_features import ArraySource
from tests.support.tiny import read_predictions
from vigat.errors import VigatError
from vigat.models import paper_checkpoints
from vigat.models.info import ModelInfo
from vigat.models.loop import run_loop
from vigat.models.model import Model

VIDEO_COUNT = 24
FRAME_COUNT = 12
OBJECT_COUNT = 5
CLASS_COUNT = 7


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(np.asarray(actual), expected, atol=tolerance, rtol=0)


@pytest.fixture(scope="module")
def golden(shared_directory):
    return dict(np.load(shared_directory / "golden" / "vectors.npz"))


@pytest.fixture(scope="module", params=["plain", "optimized"])
def model(shared_directory, golden, request):
    schedule = [[FRAME_COUNT, int(count)] for count in golden["schedule"]]
    recipe = config.load({"recipe": "paper", "frames": {"count": FRAME_COUNT}, "schedule": schedule}).method
    model = Model(ModelInfo(recipe=recipe, classes=list("abcdefg"), multilabel=False, width=32, paths=("graph",)))
    model.classifier.head = paper_checkpoints.load_head(shared_directory / "golden" / "head.pt")
    model.gates = paper_checkpoints.load_gates(shared_directory / "golden" / "gates.pt")
    return model.prepare_for_inference(torch.device("cpu")) if request.param == "optimized" else model


def run_golden_videos(model, golden, **loop_options):
    source = ArraySource(golden["global_features"], golden["object_features"])
    return list(run_loop(model, source, range(VIDEO_COUNT), **loop_options).values())


@torch.no_grad()
def test_ungated_logits_and_wids_match_golden(model, golden):
    classifier = model.classifier
    object_scores = torch.ones(VIDEO_COUNT, FRAME_COUNT, OBJECT_COUNT)
    frames = classifier.encode_stream("global", torch.from_numpy(golden["global_features"]))
    objects = classifier.encode_stream("objects", torch.from_numpy(golden["object_features"]), object_scores)
    output = classifier.classify_encodings({"global": frames, "objects": objects}, 0)
    assert_close(output.logits, golden["ungated_logits"])
    assert_close(classifier.aggregate_positions(frames)[1], golden["global_frame_wids"])
    assert_close(objects.wids, golden["object_wids"])
    assert_close(output.local_wids, golden["local_frame_wids"])
    outcomes = run_golden_videos(model, golden, schedule=model.info.recipe.training_schedule)
    assert_close([outcome.logits[-1] for outcome in outcomes], golden["ungated_logits"])


def test_frame_order_and_gate_outputs_match_golden(model, golden):
    outcomes = run_golden_videos(model, golden, early_exit=False)
    assert [outcome.examined for outcome in outcomes] == golden["frame_order"].tolist()
    assert_close([outcome.logits for outcome in outcomes], golden["logits_per_gate"])
    assert_close([outcome.gate_scores for outcome in outcomes], golden["gate_probabilities"])


def test_exit_steps_and_gated_logits_match_golden(model, golden):
    outcomes = run_golden_videos(model, golden)
    assert [outcome.exit_step for outcome in outcomes] == golden["exit_gate"].tolist()
    assert_close([outcome.logits[-1] for outcome in outcomes], golden["gated_logits"])


@pytest.fixture
def features_directory(golden, tmp_path):
    """Features in the authors' layout, with `list.csv`: each golden video in val, and its time reversal in train."""
    root = tmp_path / "authors"
    for subdirectory, key in (("vit_global", "global_features"), ("vit_local", "object_features")):
        directory = root / "feats" / subdirectory
        directory.mkdir(parents=True)
        for index, features in enumerate(golden[key]):
            np.save(directory / f"-v{index:02}_frames.npy", features)
            np.save(directory / f"t{index:02}.npy", features[::-1])
    rows = [("id", "label", "split")]
    for index, label in enumerate(golden["ungated_logits"].argmax(1)):
        rows += [(f"-v{index:02}", label, "val"), (f"t{index:02}", index % CLASS_COUNT, "train")]
    with (root / "list.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return root


@pytest.mark.slow
def test_imported_workdir_reproduces_golden_predictions(
    shared_directory, golden, features_directory, colour_dataset, tmp_path
):
    workdir_option = "--workdir", tmp_path / "work"
    dataset_options = "--features", features_directory, "--dataset", features_directory / "list.csv"
    head_option = "--head", shared_directory / "golden/head.pt"
    gate_options = "--gates", shared_directory / "golden/gates.pt", "--schedule", "2,4,6"
    run_command("import", *dataset_options, *head_option, *gate_options, *workdir_option)
    shutil.rmtree(features_directory / "feats")
    rows = sorted(read_predictions(run_command("infer", "--split", "val", *workdir_option)), key=lambda row: row["id"])
    assert [row["exit_step"] for row in rows] == golden["exit_gate"].tolist()
    examined_counts = golden["schedule"][golden["exit_gate"]]
    for row, frame_order, examined_count in zip(rows, golden["frame_order"], examined_counts, strict=True):
        assert row["frames"] == frame_order[:examined_count].tolist()
    scores = [[row["scores"][str(label)] for label in range(CLASS_COUNT)] for row in rows]
    expected_scores = torch.from_numpy(golden["gated_logits"]).softmax(1).numpy()
    assert_close(scores, expected_scores, tolerance=2e-3)  # the cache rounds features to float16

    retrained = run_command("train-gates", "--set", "gates.epochs=2", *workdir_option)
    assert has_warning(retrained, "can never open", "--max-drop")
    assert run_command("infer", "--no-gates", *workdir_option)["top1"] == 100

    video = next(colour_dataset.rglob("*.mp4"))
    assert "--same-models" in run_failing_command("predict", video, *workdir_option)

    run_command("export", "--out", tmp_path / "out", *workdir_option)
    exported = np.load(tmp_path / "out/vit_local/-v03.npy")
    np.testing.assert_array_equal(exported, golden["object_features"][3].astype(np.float16))


@pytest.mark.slow
def test_head_import_rejects_workdir_with_extracted_features(shared_directory, trained_workdir):
    original_state = (trained_workdir / "experiment.json").read_text()
    stderr = run_failing_command("import", "--head", shared_directory / "golden/head.pt", "--workdir", trained_workdir)
    assert "--same-models" in stderr
    assert (trained_workdir / "experiment.json").read_text() == original_state


def test_load_head_does_not_execute_pickled_code(tmp_path):
    marker_path = tmp_path / "executed"

    class CreatesFileWhenUnpickled:
        def __reduce__(self):
            return marker_path.touch, ()

    torch.save({"model_state_dict": {}, "loss": CreatesFileWhenUnpickled()}, tmp_path / "head.pt")
    with pytest.raises(VigatError, match="would run code"):
        paper_checkpoints.load_head(tmp_path / "head.pt")
    assert not marker_path.exists()
