"""The methods that `compare` scores. Each is fitted on training videos and evaluated on test videos."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stages.pretrained_metadata import PretrainedMetadata
from vigat.method.baseline_policies import BASELINE_POLICIES, SELECTED_FRAMES_ONLY_POLICIES, select_baseline_frames
from vigat.method.policy import compute_cosine_wids, select_frames_with_plugin
from vigat.models.classifier import FeatureBatch
from vigat.models.confidence_gates import ConfidenceGates
from vigat.models.loop import LoopResult
from vigat.models.model import Model
from vigat.settings import Step
from vigat.streams import STREAMS, remove_detector_streams
from vigat.streams.positions import select_spaced_positions
from vigat.training.examples import Example, Examples, StreamRows
from vigat.training.fitting import HeldOutPredictions, compute_step_blocks, make_splits, train_classifier
from vigat.training.ridge import fit_ridges
from vigat.training.thresholds import compute_exit_steps, find_budget_threshold, fit_confidence_gates

PLUGIN_POLICY = "own"  # the name that the tables give to the policy in the `policy` setting


class MethodPrediction(NamedTuple):
    """One method's prediction for one video, with its cost."""

    logits: np.ndarray
    seen_count: int  # frames with global features
    examined_count: int  # frames with object features
    gmacs: float | None  # None for imported features
    exit_step: int | None = None
    selected_positions: Sequence[int] = ()


type MethodResult = tuple[str, list[MethodPrediction]]
"""A method's name, and its prediction for each test video."""


@dataclass
class Trial:
    """One train/test split, with the model trained on it. Each `evaluate_*` method yields the rows of one table."""

    model: Model
    held_out: HeldOutPredictions | None  # from cross-validation within `train`
    metadata: PretrainedMetadata
    train: Examples
    test: Examples

    def build_prediction(self, logits: np.ndarray, step: Step, object_count: int | None = None) -> MethodPrediction:
        """Return a prediction with the cost of `step`. `object_count` defaults to the detector's maximum."""
        if object_count is None:
            object_count = step.examined * self.train.recipe.detector.max_objects
        gmacs = self.metadata.costs.compute_gmacs(step, object_count) if self.metadata.costs else None
        return MethodPrediction(logits, step.seen, step.examined, gmacs)

    def _convert_outcomes(self, outcomes: Iterable[LoopResult]) -> list[MethodPrediction]:
        predictions = []
        for outcome in outcomes:
            prediction = self.build_prediction(outcome.logits[-1], outcome.final_step, outcome.object_count)
            predictions.append(prediction._replace(exit_step=outcome.exit_step))
        return predictions

    @cached_property
    def all_step_outcomes(self) -> list[LoopResult]:
        return list(self.test.iter_outcomes(self.model))

    @cached_property
    def ungated_predictions(self) -> list[MethodPrediction]:
        return self._convert_outcomes(self.test.iter_outcomes(self.model, schedule=self.test.recipe.training_schedule))

    def evaluate_main_methods(self) -> Iterator[MethodResult]:
        yield "gated", self._convert_outcomes(self.test.iter_outcomes(self.model, early_exit=True))
        yield "ungated", self.ungated_predictions

    def evaluate_budgets(self, budgets: Sequence[float]) -> Iterator[MethodResult]:
        """Yield the main methods and, given held-out predictions and costs, gates refitted to `budgets` (GMACs)."""
        recipe = self.train.recipe
        yield from self.evaluate_main_methods()
        if self.held_out and self.metadata.costs:
            for budget in budgets:
                budget_recipe = recipe.model_copy(update={"gates": recipe.gates.model_copy(update={"budget": budget})})
                model = fit_confidence_gates(self.model, self.held_out, budget_recipe)
                predictions = self._convert_outcomes(self.test.iter_outcomes(model, early_exit=True))
                yield f"gated, budget {budget:g}", predictions

    def evaluate_gates(self, budgets: Sequence[float]) -> Iterator[MethodResult]:
        """Yield the rows of `evaluate_budgets`, each fixed step, and the baselines."""
        yield from self.evaluate_budgets(budgets)
        for index, step in enumerate(self.model.info.schedule):
            predictions = [self.build_prediction(outcome.logits[index], step) for outcome in self.all_step_outcomes]
            yield f"always step {index}", predictions
        yield from self._evaluate_linear_baselines()

    def _evaluate_linear_baselines(self) -> Iterator[MethodResult]:
        """Yield ridge classifiers on the mean features that ungated inference reads, without and with objects."""
        last_step = self.train.recipe.training_schedule[-1]
        [train_blocks] = compute_step_blocks(self.model, self.train, [last_step])
        [test_blocks] = compute_step_blocks(self.model, self.test, [last_step])
        targets = torch.from_numpy(self.train.targets).float()
        splits = make_splits(self.train)
        step_by_blocks = {
            ("frames",): Step(last_step.seen, 0),
            ("frames", "objects"): Step(last_step.seen, last_step.examined),
        }
        for blocks, step in step_by_blocks.items():
            if set(blocks) <= train_blocks.keys():
                train_features = torch.cat([train_blocks[block] for block in blocks], 1)
                test_features = torch.cat([test_blocks[block] for block in blocks], 1)
                ridge = fit_ridges(train_features, targets, splits)[-1]
                logits = ridge(test_features).numpy() - 0.5  # its targets are 0 and 1, so this moves the boundary to 0
                yield f"linear baseline, {' and '.join(blocks)}", [self.build_prediction(row, step) for row in logits]

    def evaluate_branches(self) -> Iterator[MethodResult]:
        """Yield the ungated model, and ungated classifiers retrained on the global or the object branch alone."""
        yield "both", self.ungated_predictions
        for name, ablate in (("global only", _remove_objects), ("objects only", _zero_all_but_objects)):
            train = ablate(self.train)
            test = ablate(self.test)
            info = self.model.info.model_copy(update={"recipe": train.recipe, "gates": None, "pruned_streams": []})
            model, _ = train_classifier(info, train, self.metadata.class_vectors)
            yield name, self._convert_outcomes(test.iter_outcomes(model, schedule=train.recipe.training_schedule))

    @torch.inference_mode()
    def evaluate_policies(self, dense_examples: Examples, budgets: Sequence[int]) -> Iterator[MethodResult]:
        """Yield each frame selection policy, and the gates, at each of `budgets` (frames per video).

        `dense_examples` has the test videos, with every stream at every position.
        """
        recipe = self.train.recipe
        classifier = self.model.classifier
        policies: tuple[str, ...] = BASELINE_POLICIES if recipe.uses_objects else SELECTED_FRAMES_ONLY_POLICIES
        if recipe.policy:
            policies += (PLUGIN_POLICY,)
        predictions: dict[tuple[int, str], list[MethodPrediction]] = {key: [] for key in product(budgets, policies)}
        rng = np.random.default_rng(recipe.seed)
        for examples in dense_examples.iter_batches():
            batch = dense_examples.collate_batch(examples, dense_examples.recipe.schedule[-1])
            features = batch["global"]["features"]
            if recipe.saliency == "head":
                wids = classifier.aggregate_positions(classifier.encode_stream("global", features))[1]
            else:
                wids = compute_cosine_wids(features)
            for budget, policy in predictions:
                if recipe.policy and policy == PLUGIN_POLICY:
                    positions = select_frames_with_plugin(recipe.policy, features, wids, budget)
                else:
                    positions = select_baseline_frames(policy, features, wids, budget, rng)
                predictions[budget, policy] += self._predict_from_positions(batch, positions, policy)
        for budget in budgets:
            yield from ((f"{policy} @ {budget}", predictions[budget, policy]) for policy in policies)
            yield f"gated @ {budget}", self._predict_with_frame_budget(budget)

    def _predict_from_positions(self, batch: FeatureBatch, positions: Tensor, policy: str) -> list[MethodPrediction]:
        """Classify `batch`, restricted to the `positions` (B×budget) that `policy` selected."""
        batch_indices = torch.arange(len(positions), device=positions.device)[:, None]
        inputs = dict(batch)
        for stream, tensors in batch.items():
            if STREAMS[stream].is_picked or policy in SELECTED_FRAMES_ONLY_POLICIES:
                inputs[stream] = {name: tensor[batch_indices, positions] for name, tensor in tensors.items()}
        step = Step.from_counts({stream: tensors["features"].shape[1] for stream, tensors in inputs.items()})
        logits = self.model.classifier(inputs, self.model.find_nearest_step(step)).cpu().numpy()
        predictions = []
        for row, video_positions in enumerate(positions.tolist()):
            object_count = int(inputs["objects"]["scores"][row].count_nonzero()) if step.examined else 0
            prediction = self.build_prediction(logits[row], step, object_count)
            predictions.append(prediction._replace(selected_positions=video_positions))
        return predictions

    @cached_property
    def _test_gate_scores(self) -> Tensor:
        return torch.tensor([outcome.gate_scores for outcome in self.all_step_outcomes])

    @cached_property
    def _calibration_gate_scores(self) -> Tensor:
        """The gate scores (videos×steps) on which a threshold is fitted to a budget."""
        gates = self.model.gates
        if isinstance(gates, ConfidenceGates) and self.held_out:
            return gates.compute_features_by_step(self.held_out.logits) @ gates.weights.cpu()
        # The paper's gates are overconfident on their training videos, so a threshold fitted there would exceed the
        # budget. Fitting it on the test videos uses no labels.
        return self._test_gate_scores

    def _predict_with_frame_budget(self, budget: int) -> list[MethodPrediction]:
        """Return gated predictions at the threshold whose mean number of frames per video is closest to `budget`."""
        recipe = self.train.recipe
        frame_counts = torch.tensor([step.examined if recipe.uses_objects else step.seen for step in recipe.schedule])
        threshold = find_budget_threshold(self._calibration_gate_scores, frame_counts.float(), budget, may_exceed=True)
        exit_steps = compute_exit_steps(self._test_gate_scores, threshold).tolist()
        predictions = []
        for outcome, exit_step in zip(self.all_step_outcomes, exit_steps, strict=True):
            step = self.model.info.schedule[exit_step]
            positions = outcome.examined[: step.examined] or select_spaced_positions(recipe.frames.count, step.seen)
            prediction = self.build_prediction(outcome.logits[exit_step], step)
            predictions.append(prediction._replace(selected_positions=positions))
        return predictions


def _remove_objects(examples: Examples) -> Examples:
    return replace(examples, recipe=remove_detector_streams(examples.recipe))


def _zero_all_but_objects(examples: Examples) -> Examples:
    """Return `examples` with the same objects at the same positions, and zeros as every other stream's features."""

    def read_example(video_id: int) -> Example:
        example = dict(examples.read_example(video_id))
        for stream, rows in example.items():
            if not STREAMS[stream].is_picked:
                example[stream] = StreamRows(rows.positions, {"features": 0 * rows.arrays["features"]})
        return example

    return replace(examples, read_example=read_example)
