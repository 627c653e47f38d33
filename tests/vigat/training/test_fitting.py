"""Gradient accumulation, checkpoints and learning curves of the classifier's training."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.synthetic_features import (
    WIDTH,
    MemoryCheckpoints,
    SimulatedKill,
    compute_final_logits,
    make_class_examples,
    make_recipe,
    make_small_paper_recipe,
    train_model,
)
from vigat import dropout
from vigat.models.info import ModelInfo
from vigat.models.model import Model
from vigat.training import fitting, head_inputs
from vigat.training.epochs import read_learning_curve

pytestmark = pytest.mark.slow


def test_gradient_accumulation_and_bfloat16_keep_logits_within_tolerance(monkeypatch):
    examples = make_class_examples(make_small_paper_recipe(head_epochs=4, epochs=1), [16] * 3)
    monkeypatch.setattr(dropout, "sample_dropout_mask", lambda *_: 1)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    model, _ = train_model(examples)
    expected = compute_final_logits(model, examples)

    monkeypatch.setitem(fitting.VALUES_PER_PASS, "cpu", 3000)  # 5 of a batch's 16 videos
    accumulated_model, _ = train_model(examples)
    assert 0 < np.abs(compute_final_logits(accumulated_model, examples) - expected).max() < 1e-3

    model.prepare_for_inference(torch.device("cpu"), torch.bfloat16)
    assert 0 < np.abs(compute_final_logits(model, examples) - expected).max() < 0.03


@pytest.mark.parametrize("recipe_name", ["fast", "paper"])
def test_resumed_training_gives_identical_model(recipe_name):
    recipe = make_recipe() if recipe_name == "fast" else make_small_paper_recipe(head_epochs=5)
    examples = make_class_examples(recipe, [8] * 3)
    uninterrupted = MemoryCheckpoints()
    expected_model, _ = train_model(examples, checkpoints=uninterrupted)

    interrupted = MemoryCheckpoints(fatal_saves=[1, 4, 7])  # under `paper`, the last is in the gates' training
    resumed_model = None
    while resumed_model is None:
        with suppress(SimulatedKill):
            resumed_model, _ = train_model(examples, checkpoints=interrupted)
    assert resumed_model.to_bytes() == expected_model.to_bytes()
    assert 7 <= interrupted.save_count == uninterrupted.save_count  # no epoch was repeated
    np.testing.assert_array_equal(
        read_learning_curve(interrupted.contents["head"]), read_learning_curve(uninterrupted.contents["head"])
    )


def test_narrow_head_learns_and_is_stored_with_its_axes(monkeypatch, tmp_path):
    monkeypatch.setattr(head_inputs, "HEAD_WIDTHS", {100: WIDTH // 2})
    recipe = make_recipe(head={"folds": 2, "epochs": 8, "learning_rate": 0.003, "batch": 12})
    examples = make_class_examples(recipe, [8] * 3, video_noise=0.1, frame_noise=0.1)
    model, _ = train_model(examples)
    (tmp_path / "model.safetensors").write_bytes(model.to_bytes())
    head = Model.load(tmp_path / "model.safetensors").copy_with_info(paths=("graph",), gates=None)
    assert head.classifier.head.graph.query.in_features == WIDTH // 2
    assert (compute_final_logits(head, examples).argmax(1) == examples.targets.argmax(1)).mean() > 0.8


def test_damaged_checkpoint_is_ignored():
    examples = make_class_examples(make_recipe(), [4] * 3)
    checkpoints = MemoryCheckpoints()
    checkpoints.contents["head"] = b"truncated"
    assert train_model(examples, checkpoints=checkpoints)[0].to_bytes() == train_model(examples)[0].to_bytes()


def test_held_out_curve_stays_low_for_shuffled_labels():
    recipe = make_recipe(head={"epochs": 30, "learning_rate": 0.003})
    examples = make_class_examples(recipe, [30] * 3, video_noise=0.15)
    info = ModelInfo(recipe=recipe, classes=list("abc"), multilabel=False, width=WIDTH, paths=("graph",))

    def compute_last_accuracy(targets):
        labelled = replace(examples, targets=targets)
        mean_blocks = fitting.compute_step_blocks(Model(info), labelled, recipe.schedule)[-1]
        checkpoints = MemoryCheckpoints()
        fitting.train_fold_heads(info, labelled, fitting.make_splits(labelled)[:1], mean_blocks, checkpoints)
        return read_learning_curve(checkpoints.contents["head, fold 1"])[-1, 1]

    assert compute_last_accuracy(examples.targets) > 75
    assert compute_last_accuracy(np.random.default_rng(0).permutation(examples.targets)) < 55
