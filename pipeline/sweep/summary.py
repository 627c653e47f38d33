"""The metrics of a sweep's runs, their means over seeds, and the plot of those."""

from collections import defaultdict
from collections.abc import Sequence
from math import isfinite
from statistics import fmean, stdev

from matplotlib.figure import Figure

from pipeline.comparison.figures import Point, draw_accuracy_plot
from pipeline.output.sweep import METRIC_TITLES, format_value
from pipeline.run_stats import Result
from pipeline.sweep.grid import SEED_KEY, Grid, format_combination, make_group_key

VIDEO_METRICS = ("top1", "map", "balanced_accuracy", "gmacs_per_video")
FRAME_METRICS = ("mean_global_frames", "mean_object_frames")
TIMELINE_METRICS = ("f1_50", "f1_25", "frame_accuracy")
# For the plot's axes, in order of preference.
ACCURACY_METRICS = ("f1_50", "top1", "map", "balanced_accuracy")
COST_METRICS = ("gmacs_per_video", "gmacs_per_minute", "rows_per_minute", "mean_object_frames", "mean_global_frames")
CURVE_KEYS = ("gates.budget", "gates.max_drop", "events.max_drop", "gates.beta")  # they trade accuracy for cost


def read_metrics(result: Result, is_untrimmed: bool) -> dict[str, float]:
    """Return those of METRIC_TITLES that apply to a result of `infer`, and are defined in it."""
    timelines = result.get("timelines")
    totals = result["totals"]
    minutes = totals["seconds"] / 60
    if is_untrimmed:
        metrics = {key: result.get(key) for key in VIDEO_METRICS}
    elif timelines:
        metrics = {key: timelines[key] for key in TIMELINE_METRICS}
        metrics["gmacs_per_minute"] = totals["gmacs"] and totals["gmacs"] / minutes
    else:
        metrics = {key: result.get(key) for key in (*VIDEO_METRICS, *FRAME_METRICS)}
    if timelines:
        metrics["event_map"] = timelines["map"]
    if minutes and "rows_read" in result:
        metrics["rows_per_minute"] = result["rows_read"] / minutes
    return {key: float(value) for key, value in metrics.items() if value is not None and isfinite(value)}


def summarize_runs(grid: Grid, runs: Sequence[Result]) -> list[Result]:
    """Return a row for each group of successful `runs` that differ only in their seed.

    A row is named by the other keys that have several values. It has the mean and the sample standard deviation of
    each metric that all its runs have.
    """
    row_keys = [key for key, values in grid.items() if key != SEED_KEY and len(values) > 1]
    groups = defaultdict(list)
    for run in runs:
        if not run["error"]:
            groups[make_group_key(run["settings"], [SEED_KEY])].append(run)
    rows = []
    for group in groups.values():
        settings = {key: group[0]["settings"][key] for key in row_keys}
        samples = {
            metric: [run["metrics"][metric] for run in group]
            for metric in METRIC_TITLES
            if all(metric in run["metrics"] for run in group)
        }
        rows.append(
            {
                "name": format_combination(settings) or "all runs",
                "settings": settings,
                "seeds": len(group),
                "mean": {metric: fmean(values) for metric, values in samples.items()},
                "std": {metric: stdev(values) if len(values) > 1 else None for metric, values in samples.items()},
            }
        )
    return rows


def plot_rows(rows: Sequence[Result]) -> Figure | None:
    """Return accuracy against cost, or None if the rows have no such metrics in common.

    Rows that differ only in one of CURVE_KEYS form a curve.
    """
    metric = next((key for key in ACCURACY_METRICS if all(key in row["mean"] for row in rows)), None)
    cost_key = next((key for key in COST_METRICS if all(row["mean"].get(key) for row in rows)), None)
    if not (metric and cost_key):
        return None
    curve_key = next((key for key in CURVE_KEYS if key in rows[0]["settings"]), None)
    curves = defaultdict(list)
    for row in rows:
        settings = dict(row["settings"])
        label = format_value(settings.pop(curve_key)) if curve_key else ""
        std = row["std"][metric]
        point = Point(row["mean"][cost_key], row["mean"][metric], std and (std, std), row["std"][cost_key], label)
        curves[format_combination(settings)].append(point)
    notes = [f"Point labels: {curve_key}."] if curve_key else []
    if any(row["seeds"] > 1 for row in rows):
        notes.append("Bars: ± 1 standard deviation over seeds.")
    return draw_accuracy_plot(curves, cost_key, f"{METRIC_TITLES[metric]}, %", " ".join(notes))
