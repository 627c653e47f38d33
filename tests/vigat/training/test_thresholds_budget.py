"""Choosing an operating point within a cost budget."""

from hypothesis import given
from hypothesis import strategies as st

from vigat.models.gate_target import choose_within_budget


@given(st.lists(st.integers(1, 50), min_size=1), st.integers(1, 50))
def test_highest_cost_within_budget_is_chosen(costs, budget):
    feasible_costs = [cost for cost in costs if cost <= budget]
    assert costs[choose_within_budget(costs, budget)] == max(feasible_costs, default=min(costs))
