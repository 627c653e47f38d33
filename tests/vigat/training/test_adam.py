import pytest
import torch

from vigat.training.adam import Adam, compute_rate_factor


def test_first_update_moves_by_the_learning_rate_after_decay_and_skips_unused_parameters():
    used = torch.tensor([1.0, -2.0], requires_grad=True)
    unused = torch.ones(1, requires_grad=True)
    used.square().sum().backward()
    Adam([unused, used], weight_decay=0.5).update_parameters(0.1)
    assert used.tolist() == pytest.approx([0.95 - 0.1, -1.9 + 0.1])
    assert (unused.item(), used.grad) == (1, None)


@pytest.mark.parametrize("update_count", [1, 2, 10, 11, 40, 875])
def test_rate_factor_rises_then_falls_to_the_final_factor(update_count):
    factors = [compute_rate_factor(index, update_count, 0.04) for index in range(update_count)]
    peak_index = factors.index(max(factors))
    assert factors[:peak_index] == sorted(factors[:peak_index])
    assert factors[peak_index:] == sorted(factors[peak_index:], reverse=True)
    assert factors[-1] == pytest.approx(0.04)
