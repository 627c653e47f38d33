"""Merging a command's options with the workdir's saved state."""

import pytest

from pipeline.experiment.session import apply_options
from pipeline.experiment.workdir import WorkdirState
from pipeline.options import Options


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("gates.beta=0.01", {"budget": 90, "beta": 0.01}),
        ("gates.max_drop=2", {"targets": "heldout", "max_drop": 2}),
        ("seed=1", {"targets": "heldout", "budget": 90}),
    ],
)
def test_new_gate_setting_supersedes_saved_budget(assignment, expected):
    saved_state = apply_options(Options(budget=90), WorkdirState())
    assert apply_options(Options(assignments=(assignment,)), saved_state).overrides["gates"] == expected
