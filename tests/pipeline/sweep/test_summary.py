"""Means over seeds, and their plot."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.sweep.grid import list_combinations
from pipeline.sweep.summary import plot_rows, summarize_runs


def make_runs(grid, accuracies):
    return [
        {"settings": settings, "error": None, "metrics": {"top1": accuracy, "gmacs_per_video": index + 1.0}}
        for index, (settings, accuracy) in enumerate(zip(list_combinations(grid), accuracies, strict=True))
    ]


@given(st.lists(st.floats(0, 100), min_size=6, max_size=6))
def test_rows_have_the_mean_and_sample_deviation_over_seeds(accuracies):
    grid = {"seed": [0, 1, 2], "recipe": ["fast"], "gates.budget": [10, 20]}
    rows = summarize_runs(grid, make_runs(grid, accuracies))
    samples = np.reshape(accuracies, (3, 2))
    assert [(row["name"], row["seeds"]) for row in rows] == [("gates.budget=10", 3), ("gates.budget=20", 3)]
    assert [row["mean"]["top1"] for row in rows] == pytest.approx(samples.mean(0))
    assert [row["std"]["top1"] for row in rows] == pytest.approx(samples.std(0, ddof=1), abs=1e-9)


def test_failed_run_is_omitted_and_one_seed_has_no_deviation():
    grid = {"seed": [0, 1]}
    runs = make_runs(grid, [80.0, 0.0])
    runs[1]["error"] = "diverged"
    [row] = summarize_runs(grid, runs)
    assert (row["seeds"], row["mean"]["top1"], row["std"]["top1"]) == (1, 80, None)


@pytest.mark.slow
def test_plot_has_a_curve_over_budgets_for_each_other_value():
    grid = {"policy": ["$a$", "b"], "gates.budget": [10, 20], "seed": [0, 1]}
    figure = plot_rows(summarize_runs(grid, make_runs(grid, [70.0, 72.0, 80.0, 84.0] * 2)))
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["policy=$a$", "policy=b"]
    line, _, (_, accuracy_bars) = figure.axes[0].containers[0]
    assert line.get_xydata().tolist() == [[1.5, 71], [3.5, 82]]
    assert [np.ptp(segment[:, 1]) for segment in accuracy_bars.get_segments()] == pytest.approx([8**0.5, 32**0.5])
