"""The gated loop, compared with a direct NumPy transcription of the paper's equations."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pytest
import torch

from pipeline import config
from tests.support.synthetic_features import ArraySource
from vigat.models.info import ModelInfo
from vigat.models.loop import run_loop
from vigat.models.model import Model

FRAME_COUNT = 7
OBJECT_COUNT = 3
WIDTH = 16
VIDEO_COUNT = 12
EXAMINED_COUNTS = (2, 3, 5)  # at each step


class ReferenceOutput(NamedTuple):
    selected_positions: list[int]
    logits: list[np.ndarray]  # at each step
    gate_scores: list[float]  # at each step


class ReferenceModel:
    """An unbatched float64 implementation, which looks up the weights of `model` by their state_dict keys."""

    def __init__(self, model):
        self.weights = {key: tensor.double().numpy() for key, tensor in model.state_dict().items()}

    def apply_linear(self, key, vector):
        return self.weights[f"{key}.weight"] @ vector + self.weights[f"{key}.bias"]

    def apply_norm_relu(self, key, vector, mean, variance):
        standardized = (vector - mean) / np.sqrt(variance + 1e-5)
        return np.maximum(standardized * self.weights[f"{key}.weight"] + self.weights[f"{key}.bias"], 0)

    def apply_mlp(self, key, vector):
        return self.apply_linear(f"{key}.3", np.maximum(self.apply_linear(f"{key}.0", vector), 0))

    def apply_graph_block(self, key, nodes):
        """Return the pooled vector, and each node's weighted in-degree."""
        indices = range(len(nodes))
        queries = [self.apply_linear(f"{key}.query", node) for node in nodes]
        keys = [self.apply_linear(f"{key}.key", node) for node in nodes]
        edges = [[(queries[i] @ keys[j]) ** 2 for j in indices] for i in indices]
        adjacency = [[edges[i][j] / max(sum(edges[i]), 1e-12) for j in indices] for i in indices]
        for layer in (f"{key}.layers.0", f"{key}.layers.1"):
            weight = self.weights[f"{layer}.linear.weight"]
            messages = [weight @ sum(adjacency[i][j] * nodes[j] for j in indices) for i in indices]
            nodes = [self.apply_norm_relu(f"{layer}.norm", row, row.mean(), row.var()) for row in messages]
        return sum(nodes) / len(nodes), np.array([sum(adjacency[i][j] for i in indices) for j in indices])

    def apply_gate(self, step, rows):
        key = f"gates.gates.{step}"
        for linear, norm in ((f"{key}.rows.0", f"{key}.rows.1"), (f"{key}.rows.3", f"{key}.rows.4")):
            mean = self.weights[f"{norm}.running_mean"]
            variance = self.weights[f"{norm}.running_var"]
            rows = [self.apply_norm_relu(norm, self.apply_linear(linear, row), mean, variance) for row in rows]
        pooled, _ = self.apply_graph_block(f"{key}.graph", rows)
        return 1 / (1 + np.exp(-self.apply_mlp(f"{key}.output", pooled)[0]))

    @staticmethod
    def select_frames(frames, wids, count):
        def normalize_min_max(values):
            return (values - values.min()) / (np.ptp(values) or 1)

        def compute_distance(i, j):
            cosine = frames[i] @ frames[j] / np.linalg.norm(frames[i]) / np.linalg.norm(frames[j])
            return 0 if i == j else (1 - cosine) / 2

        selected = []
        utility = normalize_min_max(wids)
        while len(selected) < count:
            candidates = [position for position in range(FRAME_COUNT) if position not in selected]
            selected.append(max(candidates, key=utility.__getitem__))
            distances = [compute_distance(selected[-1], position) for position in range(FRAME_COUNT)]
            utility = normalize_min_max(utility * distances)
        return selected

    def predict_video(self, frames, objects):
        graph = "classifier.head.graph"
        delta, wids = self.apply_graph_block(graph, frames)
        output = ReferenceOutput(self.select_frames(frames, wids, EXAMINED_COUNTS[-1]), [], [])
        etas = [self.apply_graph_block(graph, objects[position])[0] for position in output.selected_positions]
        gate_rows = [delta]
        for step, examined_count in enumerate(EXAMINED_COUNTS):
            rho, _ = self.apply_graph_block(graph, etas[:examined_count])
            gate_rows.append(rho)
            output.logits.append(self.apply_mlp("classifier.head.output", np.concatenate([rho, delta])))
            output.gate_scores.append(self.apply_gate(step, gate_rows))
        return output


def compute_reference_outputs(model, frames, objects):
    return list(map(ReferenceModel(model).predict_video, frames, objects, strict=True))


@pytest.fixture(scope="module")
def model_info():
    schedule = [[FRAME_COUNT, examined_count] for examined_count in EXAMINED_COUNTS]
    recipe = config.load({"recipe": "paper", "frames": {"count": FRAME_COUNT}, "schedule": schedule}).method
    return ModelInfo(
        recipe=recipe, classes=list("abcde"), multilabel=False, width=WIDTH, paths=("graph",), gates="paper"
    )


@pytest.fixture(scope="module", params=range(3), ids="seed{}".format)
def reference_case(model_info, request):
    """A random model, a source of random features, and the reference output for each video."""
    torch.manual_seed(request.param)
    model = Model(model_info).requires_grad_(False)
    for key, tensor in model.state_dict().items():  # initial values of 0 and 1 would hide a missing bias or scale
        if tensor.ndim == 1 and "thresholds" not in key:
            tensor += 0.2 * torch.rand_like(tensor)
    rng = np.random.default_rng(request.param)
    frames = rng.normal(size=(VIDEO_COUNT, FRAME_COUNT, WIDTH))
    objects = rng.normal(size=(VIDEO_COUNT, FRAME_COUNT, OBJECT_COUNT, WIDTH))
    gate_scores = [output.gate_scores for output in compute_reference_outputs(model, frames, objects)]
    for gate, median_score in zip(model.gates.gates, np.median(gate_scores, 0), strict=True):
        gate.output[3].bias -= torch.tensor(median_score).logit()  # each gate then opens for half of the videos
    return model, ArraySource(frames, objects), compute_reference_outputs(model, frames, objects)


@pytest.mark.parametrize("is_optimized", [False, True], ids=["plain", "optimized"])
def test_loop_matches_paper_equations(reference_case, is_optimized):
    model, source, expected_outputs = reference_case
    if is_optimized:
        model = deepcopy(model).prepare_for_inference(torch.device("cpu"))
    all_step_outcomes = run_loop(model, source, range(VIDEO_COUNT), early_exit=False)
    gated_outcomes = run_loop(model, source, range(VIDEO_COUNT), early_exit=True)
    for video, expected in enumerate(expected_outputs):
        assert all_step_outcomes[video].examined == expected.selected_positions
        np.testing.assert_allclose(all_step_outcomes[video].logits, expected.logits, atol=1e-4)
        np.testing.assert_allclose(all_step_outcomes[video].gate_scores, expected.gate_scores, atol=1e-4)
        open_steps = [step for step, score in enumerate(expected.gate_scores) if score >= 0.5]
        assert gated_outcomes[video].exit_step == min(open_steps, default=len(EXAMINED_COUNTS) - 1)
    assert len({outcome.exit_step for outcome in gated_outcomes.values()}) > 1
