"""The tables of `sweep`, and its result as Markdown."""

import json
from typing import Any

from pipeline.output.event_tables import EVENT_METRIC_TITLES
from pipeline.output.predictions import format_count
from pipeline.output.result_tables import Cell, MeanEstimate, Number, Table, format_markdown
from pipeline.output.tables import escape_markdown
from pipeline.run_stats import Result

TABLE_NAMES = ("summary", "runs")
METRIC_TITLES = {
    "f1_50": EVENT_METRIC_TITLES["f1_50"],
    "f1_25": EVENT_METRIC_TITLES["f1_25"],
    "top1": "top-1",
    "map": "mAP",
    "balanced_accuracy": "balanced",
    "event_map": "event mAP",
    "frame_accuracy": "frame accuracy",
    "mean_global_frames": "frames seen",
    "mean_object_frames": "frames examined",
    "rows_per_minute": "feature rows per minute",
    "gmacs_per_video": "GMACs",
    "gmacs_per_minute": "GMACs per minute",
}


def format_value(value: Any) -> str:
    """Return a setting's value as text. A number such as 1e-6 is not rounded."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def build_sweep_tables(result: Result) -> list[Table]:
    """Return the tables of TABLE_NAMES: a row for each group of seeds, and a row for each successful run."""
    rows = result["rows"]
    titles = {key: title for key, title in METRIC_TITLES.items() if any(key in row["mean"] for row in rows)}
    summary_cells: list[list[Cell]] = [
        [
            *map(format_value, row["settings"].values()),
            row["seeds"],
            *(MeanEstimate(row["mean"].get(key), std=row["std"].get(key)) for key in titles),
        ]
        for row in rows
    ]
    run_cells: list[list[Cell]] = [
        [*map(format_value, run["settings"].values()), *(Number(run["metrics"].get(key)) for key in titles)]
        for run in result["runs"]
        if not run["error"]
    ]
    return [
        Table("summary", [*rows[0]["settings"], "seeds", *titles.values()], summary_cells),
        Table("runs", [*result["grid"], *titles.values()], run_cells),
    ]


def format_sweep(result: Result) -> list[str]:
    summary_table, _ = build_sweep_tables(result)
    has_seeds = any(row["seeds"] > 1 for row in result["rows"])
    statistics = " Each cell is the mean ± the standard deviation over seeds." if has_seeds else ""
    trained = ", ".join(f"{part} {format_count(count, 'time')}" for part, count in result["trained"].items() if count)
    return [
        f"{format_count(len(result['runs']), 'combination')}, scored on the validation split.{statistics}",
        "",
        format_markdown(summary_table),
        "",
        f"Trained: {trained or 'nothing'}.",
        escape_markdown(f"Tables and figures: {result['out']}"),
    ]
