"""Saving and loading a model file."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.support.synthetic_features import (
    compute_final_logits,
    make_class_examples,
    make_recipe,
    train_model,
)
from vigat.errors import VigatError
from vigat.models.info import METADATA_KEY
from vigat.models.migrations import MODEL_FORMAT_VERSION
from vigat.models.model import Model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def examples():
    return make_class_examples(make_recipe(gates={"max_drop": 5}), [10] * 3)


@pytest.fixture(scope="module")
def model(examples):
    return train_model(examples)[0]


@pytest.fixture
def model_path(model, tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(model.to_bytes())
    return path


def read_model_file(path):
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()[METADATA_KEY])
    return header, safetensors.torch.load(path.read_bytes())


def write_model_file(path, header, tensors):
    safetensors.torch.save_file(tensors, path, {METADATA_KEY: json.dumps(header)})


def test_model_round_trips_through_file(model, model_path, examples):
    loaded = Model.load(model_path)
    assert loaded.info.model_dump() == model.info.model_dump()
    np.testing.assert_array_equal(
        compute_final_logits(loaded, examples, early_exit=True), compute_final_logits(model, examples, early_exit=True)
    )


def test_model_file_keeps_stored_key_names(model_path):
    header, tensors = read_model_file(model_path)
    assert {"knows_usual", "idle", "trained_here", "trained_on", "known_lost", "finder"} <= header.keys()
    assert {"classifier.linear.usual_spread", "familiarity.quantiles"} <= tensors.keys()


def test_truncated_file_is_reported_as_damaged(model_path):
    model_path.write_bytes(model_path.read_bytes()[:-100])
    with pytest.raises(VigatError, match="damaged"):
        Model.load(model_path)


def test_mismatched_tensors_are_reported(model_path):
    header, tensors = read_model_file(model_path)
    write_model_file(model_path, header, tensors | {"classifier.linear.usual_spread": torch.zeros(4, 5)})
    with pytest.raises(VigatError, match="do not match its header"):
        Model.load(model_path)


@pytest.mark.parametrize("change", [{"format_version": MODEL_FORMAT_VERSION + 1}, {"sharpen": 1}])
def test_newer_format_or_unknown_field_requires_upgrade(model_path, change):
    header, tensors = read_model_file(model_path)
    write_model_file(model_path, header | change, tensors)
    with pytest.raises(VigatError, match="newer gated-vigat"):
        Model.load(model_path)


def test_format_1_model_keeps_learned_gate_weights(model_path):
    header, tensors = read_model_file(model_path)
    header["format_version"] = 1
    header["recipe"]["head"] |= {"order": True, "centroids": True, "prune": True}
    header["recipe"]["gates"] |= {"caution": 0.5, "early_share": 0.2}
    write_model_file(model_path, header, tensors | {"gates.weights": torch.tensor([1.0, 2, 3, 4, 5, 6, 7])})
    logits = torch.tensor([[[0.0, 1, 0], [2, 0, 0]]])
    done = 6 / 20  # positions at the second step, of those at the last
    features = [np.log(2), np.log(done), np.log(1 - done), 2, np.exp(2) / (np.exp(2) + 2), 1, 1]
    assert Model.load(model_path).gates.compute_scores(logits).item() == pytest.approx(features @ np.arange(1, 8))


def test_format_1_block_means_are_padded_with_zeros(model, model_path):
    header, tensors = read_model_file(model_path)
    expected = model.classifier.linear.means_by_block
    temporal_means = torch.cat([expected["spread"], expected["order"]], 1)
    header |= {"format_version": 1, "knows_usual": False}
    write_model_file(model_path, header, tensors | {"classifier.linear.usual_spread": temporal_means})
    for name, means in Model.load(model_path).classifier.linear.means_by_block.items():
        assert torch.equal(means, expected[name] if name in ("spread", "order") else torch.zeros_like(means))
