"""Fused AdamW and its learning rate schedule, on torch's functional API.

Constructing a `torch.optim.Optimizer` imports TorchDynamo, which takes longer than training a small network.
"""

from collections.abc import Iterable
from math import cos, pi

import torch
from torch import Tensor
from torch.optim.adam import adam

from vigat.training.threads import raise_if_cancelled

WARMUP_FRACTION = 0.1  # of the updates
INITIAL_RATE_FACTOR = 1 / 25


class Adam:
    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = 0) -> None:
        self._parameters = list(parameters)
        self._weight_decay = weight_decay
        self.states = [
            {
                "step": parameter.new_zeros(()),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
            for parameter in self._parameters
        ]

    @torch.no_grad()
    def update_parameters(self, learning_rate: float) -> None:
        """Update the parameters that have a gradient, and clear the gradients."""
        raise_if_cancelled()
        gradients = {index: value.grad for index, value in enumerate(self._parameters) if value.grad is not None}
        adam(
            params=[self._parameters[index] for index in gradients],
            grads=list(gradients.values()),
            exp_avgs=[self.states[index]["exp_avg"] for index in gradients],
            exp_avg_sqs=[self.states[index]["exp_avg_sq"] for index in gradients],
            max_exp_avg_sqs=[],
            state_steps=[self.states[index]["step"] for index in gradients],
            fused=True,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for parameter in self._parameters:
            parameter.grad = None


def compute_rate_factor(update_index: int, update_count: int, final_factor: float = 0) -> float:
    """Return the learning rate's factor in a cycle of two half cosines: up to 1, then down to `final_factor`."""
    peak_index = WARMUP_FRACTION * update_count - 1
    if update_index < peak_index:
        lowest_factor = INITIAL_RATE_FACTOR
        distance = 1 - update_index / peak_index
    else:
        lowest_factor = final_factor
        distance = (update_index - peak_index) / (update_count - 1 - peak_index)
    return lowest_factor + (1 - lowest_factor) * (1 + cos(pi * distance)) / 2
