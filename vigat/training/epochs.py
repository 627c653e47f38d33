"""A seeded Adam training loop. Resuming from its last checkpoint gives the same weights as an uninterrupted run."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from tqdm import tqdm

from vigat.dropout import seed_dropout
from vigat.errors import VigatError
from vigat.settings import TrainingSettings
from vigat.training.adam import Adam
from vigat.training.scalars import report_scalar

CURVE_KEY = "progress/curve"


class Checkpoints(Protocol):
    """Storage for the latest checkpoint of each named network."""

    def load(self, name: str) -> bytes | None: ...

    def save(self, name: str, content: bytes) -> None: ...


def _serialize_checkpoint(module: nn.Module, optimizer: Adam, completed_epochs: int, curve: np.ndarray) -> bytes:
    tensors = {f"weights/{name}": tensor for name, tensor in module.state_dict().items()}
    for parameter_index, state in enumerate(optimizer.states):
        tensors.update({f"{parameter_index}/{name}": tensor for name, tensor in state.items()})
    progress = {"progress/epochs": torch.tensor(completed_epochs), CURVE_KEY: torch.from_numpy(curve)}
    return safetensors.torch.save(tensors | progress)


def read_learning_curve(checkpoint: bytes) -> np.ndarray | None:
    """Return each epoch's mean loss and held-out accuracy (epochs×2, NaN where not measured), or None if absent."""
    curve = safetensors.torch.load(checkpoint).get(CURVE_KEY)
    return None if curve is None else curve.numpy().copy()


def _restore_checkpoint(checkpoint: bytes, module: nn.Module, optimizer: Adam) -> int:
    """Load the states of `module` and `optimizer` from `checkpoint`, and return the number of completed epochs."""
    sections: dict[str, Any] = {}
    for key, tensor in safetensors.torch.load(checkpoint).items():
        prefix, _, name = key.partition("/")
        sections.setdefault(prefix, {})[name] = tensor
    module.load_state_dict(sections.pop("weights"))
    completed_epochs = int(sections.pop("progress")["epochs"])
    for parameter_index, state in sections.items():
        for name, tensor in state.items():
            optimizer.states[int(parameter_index)][name].copy_(tensor)
    return completed_epochs


def train_module(
    module: nn.Module,
    backpropagate_batches: Callable[[list[np.ndarray]], Iterator[Tensor]],
    example_count: int,
    settings: TrainingSettings,
    seed: int,
    name: str,
    checkpoints: Checkpoints | None,
    measure_held_out_accuracy: Callable[[], float] = lambda: np.nan,
    rate_factor: float = 1,
) -> float:
    """Train `module` in place, and return the highest mean loss of any epoch.

    `backpropagate_batches` receives one epoch's batches of row indices. For each batch it calls `backward` and yields
    the loss. `name` identifies the checkpoint and labels the progress bar. `rate_factor` scales the learning rate.
    """
    optimizer = Adam(module.parameters())
    first_epoch = 0
    curve = None
    checkpoint = checkpoints.load(name) if checkpoints else None
    if checkpoint:
        with suppress(SafetensorError):  # with a corrupt checkpoint, training restarts from epoch 0
            first_epoch = _restore_checkpoint(checkpoint, module, optimizer)
            curve = read_learning_curve(checkpoint)
    if curve is None:
        curve = np.full((settings.epochs, 2), np.nan)
    with tqdm(
        total=settings.epochs * example_count,
        initial=first_epoch * example_count,
        desc=name,
        unit="video",
        delay=1,
        mininterval=1,
    ) as progress_bar:
        for epoch in range(first_epoch, settings.epochs):
            # Both generators are seeded from the epoch index, so a resumed run draws the same random numbers.
            rng = np.random.default_rng([seed, epoch])
            dropout_seed = int(rng.integers(2**62))
            decay_count = sum(epoch >= milestone for milestone in settings.milestones)
            learning_rate = rate_factor * settings.learning_rate * 0.1**decay_count
            batches = np.split(rng.permutation(example_count), range(settings.batch, example_count, settings.batch))
            module.train()
            loss_sum = 0.0
            with seed_dropout(dropout_seed):
                for loss, rows in zip(backpropagate_batches(batches), batches, strict=True):
                    if not loss.isfinite():
                        raise VigatError(
                            f"Training ({name}) diverged in epoch {epoch + 1}: the loss is {loss.item()}. "
                            f"Lower its learning_rate from {settings.learning_rate:g}."
                        )
                    optimizer.update_parameters(learning_rate)
                    loss_sum += loss.item() * len(rows)
                    progress_bar.update(len(rows))
            module.eval()
            curve[epoch, 0] = loss_sum / example_count
            if checkpoints:
                curve[epoch, 1] = measure_held_out_accuracy()
                checkpoints.save(name, _serialize_checkpoint(module, optimizer, epoch + 1, curve))
            report_scalar(f"loss/{name}", curve[epoch, 0], epoch + 1)
            report_scalar(f"held-out accuracy/{name}", curve[epoch, 1], epoch + 1)
    module.eval()
    return float(np.nan_to_num(curve[:, 0]).max())
