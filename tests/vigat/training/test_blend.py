"""The blended classifier's accuracy and pruning, on synthetic features."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import average_precision_score

from tests.support.synthetic_features import (
    compute_accuracy,
    compute_final_logits,
    make_class_centres,
    make_class_examples,
    make_examples,
    make_one_hot_targets,
    make_recipe,
    train_model,
)
from vigat.streams import make_zero_shot_recipe
from vigat.training.blend import NONNEGATIVE_L1, _fit_pruned_weights
from vigat.training.metrics import compute_metrics

pytestmark = pytest.mark.slow
LOW_NOISE = {"video_noise": 0.05, "frame_noise": 0.1}
LATE_OBJECTS_SCHEDULE = [[2, 0], [8, 0], [8, 1]]


def compute_mean_frames(examples):
    videos = map(examples.read_example, examples.ids)
    return [video["global"].arrays["features"].astype(float).mean(0) for video in videos]


@pytest.mark.parametrize(
    ("class_sizes", "class_vectors"),
    [
        pytest.param([20, 20], None, id="two classes"),
        pytest.param([100, 20, 6, 6], None, id="unbalanced"),
        pytest.param([15] * 5, make_class_centres(10)[5:], id="meaningless names"),
        pytest.param([15] * 5, make_class_centres(5)[::-1], id="misleading names"),
    ],
)
def test_blend_matches_ridge_baseline(class_sizes, class_vectors):
    recipe = make_recipe(head={"balance": False})
    train = make_class_examples(recipe, class_sizes)
    test = make_class_examples(recipe, np.array(class_sizes) * 6, seed=1)
    ridge = RidgeClassifierCV(np.logspace(-2, 3, 6)).fit(compute_mean_frames(train), train.targets.argmax(1))
    ridge_accuracy = 100 * ridge.score(compute_mean_frames(test), test.targets.argmax(1))
    model, _ = train_model(train, class_vectors)
    assert compute_accuracy(model, test) >= ridge_accuracy - 2


def test_balance_raises_rare_class_recall():
    test = make_class_examples(make_recipe(), [200, 200], seed=1, video_noise=0.4)

    def compute_recalls(balance):
        model, _ = train_model(make_class_examples(make_recipe(head={"balance": balance}), [50, 3], video_noise=0.4))
        is_correct = compute_final_logits(model, test).argmax(1) == test.targets.argmax(1)
        return is_correct.reshape(2, -1).mean(1)

    common_recall, rare_recall = compute_recalls(balance=True)
    assert common_recall > 0.8
    assert rare_recall > 0.5
    assert compute_recalls(balance=False)[1] < rare_recall - 0.1


@pytest.mark.parametrize(("scene_distance", "min_accuracy", "max_accuracy"), [(0, 95, 100), (0.3, 0, 50)])
def test_scene_grouping_prevents_leak_between_folds(scene_distance, min_accuracy, max_accuracy):
    """Each class has four scenes, and the features show only the scene."""
    recipe = make_recipe(head={"scene_distance": scene_distance})
    scenes = make_class_examples(recipe, [6] * 12, video_noise=0.03, frame_noise=0.05)
    model, _ = train_model(replace(scenes, targets=make_one_hot_targets([24] * 3)))
    assert min_accuracy <= model.info.gate_report["last_step_accuracy"] <= max_accuracy


@pytest.mark.parametrize(
    ("class_size", "schedule"), [(1, LATE_OBJECTS_SCHEDULE), (2, LATE_OBJECTS_SCHEDULE), (1, [[2, 1], [8, 2]])]
)
def test_blend_learns_from_one_or_two_videos_per_class(class_size, schedule):
    recipe = make_recipe(schedule=schedule, head={"scene_distance": 0.3})
    model, _ = train_model(make_class_examples(recipe, [class_size] * 4, **LOW_NOISE))
    assert compute_accuracy(model, make_class_examples(recipe, [10] * 4, seed=1, **LOW_NOISE)) >= 95


@pytest.mark.parametrize(("schedule", "keeps_objects"), [(LATE_OBJECTS_SCHEDULE, False), ([[2, 1], [8, 2]], True)])
def test_redundant_objects_are_pruned_unless_in_first_step(schedule, keeps_objects):
    recipe = make_recipe(schedule=schedule, frames_for_names=None)
    model, _ = train_model(make_class_examples(recipe, [10] * 3, **LOW_NOISE))
    assert bool(model.info.schedule[-1].examined) == keeps_objects
    assert bool(model.classifier.linear.weights_by_block["objects"].any()) == keeps_objects
    assert make_zero_shot_recipe(recipe).uses_objects == keeps_objects


@pytest.mark.parametrize(
    ("correct_count", "late_pruned_streams", "is_kept"), [(43, [], True), (43, ["mover"], False), (52, ["mover"], True)]
)
def test_stream_that_last_step_prunes_needs_larger_gain(correct_count, late_pruned_streams, is_kept):
    """Of 60 videos in 2 classes, getting 43 right gains 5.8 nats over chance, and 52 gains 18."""
    targets = torch.eye(2).repeat(30, 1)
    mover_scores = torch.cat([targets[:correct_count], 1 - targets[correct_count:]])
    scores = torch.stack([torch.zeros_like(targets), mover_scores], -1)
    streams = [{"global"}, {"mover"}]
    weights = _fit_pruned_weights(
        streams, (), [NONNEGATIVE_L1] * 2, scores, targets, False, torch.ones(60), late_pruned_streams
    )
    assert bool(weights[1]) == is_kept


def test_class_name_prior_improves_few_shot_accuracy():
    recipe = make_recipe()
    train = make_class_examples(recipe, [3] * 8)
    test = make_class_examples(recipe, [30] * 8, seed=1)
    model_with_prior, _ = train_model(train, make_class_centres(8))
    model_without_prior, _ = train_model(train)
    assert compute_accuracy(model_with_prior, test) > compute_accuracy(model_without_prior, test) + 10


@pytest.mark.parametrize("recipe_name", ["fast", "glance"])
def test_multilabel_blend_is_accurate_and_calibrated(recipe_name):
    targets = np.random.default_rng(0).random((400, 5)) < 0.25
    recipe = make_recipe(recipe_name, head={"balance": False})  # balancing would shift the probabilities
    model, _ = train_model(make_examples(recipe, targets[:200]), make_class_centres(5), multilabel=True)
    test = make_examples(recipe, targets[200:], seed=1)
    logits = compute_final_logits(model, test, early_exit=True)
    mean_average_precision = compute_metrics(logits, test.targets, True)["map"]
    assert mean_average_precision == pytest.approx(100 * average_precision_score(test.targets, logits))
    assert mean_average_precision > 90
    assert expit(logits).mean() == pytest.approx(test.targets.mean(), abs=0.03)
