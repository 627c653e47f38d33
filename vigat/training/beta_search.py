"""Cross-validated search for the β of the paper's gates.

The scale of the training loss is arbitrary: it decreases with more epochs and with fewer videos. So β itself does not
transfer from the folds' heads to the final head. The search is over the open fraction instead, which is the fraction
of the gates' training targets that β sets to "open".
"""

from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from vigat.models.gate_target import choose_within_budget
from vigat.models.info import ModelInfo
from vigat.training.beta_gates import HeadOutputs, compute_gate_logits, fit_gates, run_frozen_head
from vigat.training.epochs import Checkpoints
from vigat.training.examples import Examples
from vigat.training.fitting import HeldOutPredictions, make_splits, train_fold_heads
from vigat.training.head_inputs import fit_input_axes
from vigat.training.thresholds import (
    ExitEvaluator,
    build_exit_report,
    compute_exit_steps,
    compute_step_costs,
)

OPEN_FRACTIONS = (0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)  # at 0, no gate learns to open


def _cross_validate_gates(
    open_fraction: float, fold_outputs: list[tuple[HeadOutputs, HeadOutputs]], examples: Examples
) -> Tensor:
    """Return the held-out gate logits (N×steps). `fold_outputs` has each fold's training and held-out outputs."""
    logits = []
    for train_outputs, held_out_outputs in fold_outputs:
        gates, _ = fit_gates(train_outputs, train_outputs.find_beta_for_open_fraction(open_fraction), examples, None)
        with torch.no_grad():
            logits.append(compute_gate_logits(gates, held_out_outputs.deltas, held_out_outputs.rhos).cpu())
    return torch.cat(logits)


def search_beta(
    info: ModelInfo, examples: Examples, checkpoints: Checkpoints | None
) -> tuple[dict[str, Any], HeldOutPredictions]:
    """Return the exit report of the selected open fraction (its key "share"), and the held-out predictions.

    With `gates.budget`, that is the most expensive fraction within the budget. Otherwise it is the last one before
    the estimated accuracy drop exceeds `gates.max_drop`.
    """
    settings = examples.recipe.gates
    splits = make_splits(examples)
    step_costs = compute_step_costs(info, examples.recipe)
    input_axes = fit_input_axes(info, examples)
    fold_outputs = [
        (run_frozen_head(head, train_examples), run_frozen_head(head, held_out_examples))
        for head, train_examples, held_out_examples in train_fold_heads(
            info, examples, splits, {}, checkpoints, input_axes
        )
    ]
    held_out_logits = torch.cat([outputs.logits for _, outputs in fold_outputs])
    held_out = HeldOutPredictions.from_graph_logits(held_out_logits, examples, splits)
    evaluator = ExitEvaluator(held_out, info.multilabel)
    reports: list[dict[str, Any]] = []
    for open_fraction in tqdm(OPEN_FRACTIONS, "beta search", unit="value", delay=1, leave=False):
        exit_steps = compute_exit_steps(_cross_validate_gates(open_fraction, fold_outputs, examples), 0)
        report = {"share": open_fraction, **build_exit_report(info, evaluator, exit_steps, step_costs)}
        if reports and not settings.budget and report["estimated_drop"] > settings.max_drop:
            break  # a larger fraction could meet max_drop only through sampling noise
        reports.append(report)
    if settings.budget:
        mean_costs = [report["gmacs_per_video"] for report in reports]
        return reports[choose_within_budget(mean_costs, settings.budget)], held_out
    return reports[-1], held_out
