"""The stage that trains the gates of a frozen classifier."""

import json
from contextlib import suppress
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open

from cache import write_atomically
from vigat.models.model import Model
from vigat.training.beta_gates import train_beta_gates
from vigat.training.beta_search import search_beta
from vigat.training.epochs import Checkpoints
from vigat.training.examples import Examples
from vigat.training.fitting import HeldOutPredictions, cross_validate_graph_head, make_splits
from vigat.training.thresholds import fit_confidence_gates


def save_held_out(path: Path, held_out: HeldOutPredictions, stamp: object) -> None:
    tensors = {name: tensor.contiguous() for name, tensor in held_out._asdict().items()}
    write_atomically(path, safetensors.torch.save(tensors, {"stamp": json.dumps(stamp, sort_keys=True)}))


def load_held_out(path: Path, stamp: object) -> HeldOutPredictions | None:
    """Return the predictions saved at `path`, or None if the file is missing, is corrupt or has another `stamp`.

    `train_gates` can recompute them.
    """
    with suppress(FileNotFoundError, SafetensorError), safe_open(path, "pt") as file:
        if file.metadata() == {"stamp": json.dumps(stamp, sort_keys=True)}:
            return HeldOutPredictions(*map(file.get_tensor, HeldOutPredictions._fields))
    return None


def train_gates(
    head: Model, examples: Examples, held_out: HeldOutPredictions | None, checkpoints: Checkpoints | None = None
) -> tuple[Model, HeldOutPredictions | None]:
    """Return a copy of `head` with trained gates, and the held-out predictions.

    If the gates need held-out predictions and `held_out` is None, a head is trained for each fold to compute them.
    """
    recipe = examples.recipe
    peak_losses = {network: loss for network, loss in head.info.peak_losses.items() if network != "gates"}
    head = head.copy_with_info(recipe=recipe, gates=None, gate_curve=[], class_thresholds={}, peak_losses=peak_losses)
    head = head.to(examples.device)
    if recipe.gates.targets == "beta":
        search_report = None
        if recipe.gates.beta is None:
            search_report, held_out = search_beta(head.info, examples, checkpoints)
        return train_beta_gates(head, examples, checkpoints, search_report), held_out
    held_out = held_out or cross_validate_graph_head(head.info, examples, make_splits(examples), {}, checkpoints)
    return fit_confidence_gates(head, held_out, recipe), held_out
