"""Training of the paper's gates. The frozen head runs once, and every epoch reuses its outputs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from vigat.encoders.runtime import make_training_autocast
from vigat.method.gates import PaperGates
from vigat.models.model import Model
from vigat.training.blend import compute_sample_losses
from vigat.training.epochs import Checkpoints, train_module
from vigat.training.examples import Examples


class HeadOutputs(NamedTuple):
    """The outputs of a frozen head for each of N videos at each step.

    The paper trains the gate of step s (from 1) to open, which ends inference, if the loss is below β·exp(s/2).
    """

    deltas: Tensor  # N×steps×D
    rhos: Tensor  # N×steps×D
    logits: Tensor  # N×steps×G
    min_beta: Tensor  # N×steps: the loss divided by exp(s/2). The gate's target is "open" for any larger β.

    def find_beta_for_open_fraction(self, open_fraction: float) -> float:
        """Return the β at which `open_fraction` of the targets are "open", ignoring the last gate, which must exit."""
        gate_count = max(1, self.min_beta.shape[1] - 1)
        return float(np.quantile(self.min_beta[:, :gate_count], open_fraction))


def run_frozen_head(head: Model, examples: Examples) -> HeadOutputs:
    info = head.info
    step_count = len(examples.recipe.schedule)
    deltas, rhos = torch.empty(2, len(examples), step_count, info.graph_width, dtype=torch.float16)
    logits = torch.empty(len(examples), step_count, len(info.classes))
    losses = torch.empty(len(examples), step_count, dtype=torch.float64)
    outcomes = tqdm(examples.iter_outcomes(head), "frozen head", len(examples), unit="video", delay=1, mininterval=1)
    for row, outcome in enumerate(outcomes):
        deltas[row], rhos[row] = torch.from_numpy(np.array([outcome.deltas, outcome.rhos]))
        logits[row] = torch.from_numpy(np.array(outcome.logits))
        # The loss is computed in float64, because β is close to the smallest loss that float32 can resolve.
        targets = torch.from_numpy(examples.targets[row]).double().expand_as(logits[row])
        losses[row] = compute_sample_losses(logits[row].double(), targets, info.multilabel)
    return HeadOutputs(deltas, rhos, logits, losses / (torch.arange(1, step_count + 1) / 2).exp())


def compute_gate_logits(gates: PaperGates, deltas: Tensor, rhos: Tensor) -> Tensor:
    """Return every gate's logit (B×steps) for `deltas` and `rhos` (each B×steps×D)."""
    deltas = deltas.to(gates.thresholds.device).float()
    rhos = rhos.to(gates.thresholds.device).float()
    return torch.stack([gate(deltas[:, step], rhos[:, : step + 1]) for step, gate in enumerate(gates.gates)], 1)


def fit_gates(
    outputs: HeadOutputs, beta: float, examples: Examples, checkpoints: Checkpoints | None
) -> tuple[PaperGates, float]:
    """Return gates trained on the targets that `beta` defines, and the highest mean loss of any epoch."""
    recipe = examples.recipe
    device = examples.device
    should_open = outputs.min_beta < beta
    torch.manual_seed(recipe.seed)
    gates = PaperGates(outputs.deltas.shape[-1], len(recipe.schedule)).to(device)

    def backpropagate_batches(batches: list[np.ndarray]) -> Iterator[Tensor]:
        for rows in batches:
            with make_training_autocast(device):
                logits = compute_gate_logits(gates, outputs.deltas[rows], outputs.rhos[rows])
            loss = functional.binary_cross_entropy_with_logits(logits.float(), should_open[rows].to(device).float())
            loss.backward()
            yield loss

    peak_loss = train_module(
        gates, backpropagate_batches, len(should_open), recipe.gates, recipe.seed, "gates", checkpoints
    )
    return gates, peak_loss


def train_beta_gates(
    head: Model,
    examples: Examples,
    checkpoints: Checkpoints | None = None,
    search_report: dict[str, Any] | None = None,
) -> Model:
    """Return a copy of `head` with trained paper gates.

    β is `gates.beta` from the recipe, or else is derived from the open fraction in `search_beta`'s `search_report`.
    """
    recipe = examples.recipe
    outputs = run_frozen_head(head, examples)
    beta = outputs.find_beta_for_open_fraction(search_report["share"]) if search_report else recipe.gates.beta
    assert beta is not None, "search_report is required when gates.beta is None"
    report = {
        "kind": "beta",
        "beta": beta,
        "share_to_open": (outputs.min_beta < beta).double().mean(0).tolist(),
        "beta_that_opens_half": float(outputs.min_beta[:, 0].median()),
        **(search_report or {}),
    }
    gates, peak_loss = fit_gates(outputs, beta, examples, checkpoints)
    peak_losses = head.info.peak_losses | {"gates": peak_loss}
    model = head.copy_with_info(gates=None).copy_with_info(
        gates="paper", recipe=recipe, gate_report=report, peak_losses=peak_losses
    )
    model.gates = gates
    return model
