"""The tables of `compare`, and its result as Markdown, for the terminal and for pasting into documents."""

from pipeline.annotations.names import summarize_names
from pipeline.output.event_tables import EVENT_METRIC_TITLES, EVENT_METRICS_CAPTION, sort_event_metrics
from pipeline.output.predictions import format_count
from pipeline.output.result_tables import Cell, IntervalEstimate, Number, Table, format_markdown
from pipeline.output.tables import (
    MAX_LISTED_CLASSES,
    escape_markdown,
    format_class_metrics,
    format_table,
    format_truncation_notice,
)
from pipeline.run_stats import Result

TABLE_NAMES = ("gates", "branches", "policies", "experiments", "exits", "segmentation")
SEGMENTATION_TITLES = {"frame_accuracy": "frame accuracy", "kappa": "kappa", "edit_score": "edit score"}


def _get_difference(row: Result) -> IntervalEstimate:
    return IntervalEstimate(row["difference"], "+.1f", interval=row["difference_interval"])


def _get_difference_header(table_name: str) -> str:
    return "against the first" if table_name == "experiments" else "against ungated"


def _build_clip_tables(result: Result) -> list[Table]:
    metric = result["metric"]
    cost_columns = ["mean_global_frames", "mean_object_frames", "gmacs_per_video"]
    cost_headers = ["frames seen", "frames examined", "GMACs"]
    tables = []
    for table_name, rows in result["tables"].items():
        cells: list[list[Cell]] = [
            [
                row["method"],
                IntervalEstimate(row["accuracy"], interval=row["interval"]),
                _get_difference(row),
                row["balanced_accuracy"],
                *(row[key] for key in cost_columns),
            ]
            for row in rows
        ]
        headers = [table_name, metric, _get_difference_header(table_name), "balanced", *cost_headers]
        tables.append(Table(table_name, headers, cells))
    if result["exits"]:
        cells = [[row[key] for key in ("gate", "videos", "accuracy", *cost_columns)] for row in result["exits"]]
        tables.append(Table("exits", ["gate", "videos that left", metric, *cost_headers], cells))
    return tables


def _get_timeline_metric(row: Result, key: str) -> IntervalEstimate:
    return IntervalEstimate(row["timelines"][key], ".2f" if key == "kappa" else ".1f", interval=row["intervals"][key])


def _build_timeline_tables(result: Result) -> list[Table]:
    """Return a table of the event metrics, and one of the segmentation metrics and costs."""
    [(table_name, rows)] = result["tables"].items()
    event_cells: list[list[Cell]] = [
        [
            row["method"],
            _get_timeline_metric(row, "f1_50"),
            _get_difference(row),
            _get_timeline_metric(row, "f1_25"),
            _get_timeline_metric(row, "map"),
            row["timelines"]["misses"],
            row["timelines"]["false_alarms"],
        ]
        for row in rows
    ]
    f1_title, *titles = (EVENT_METRIC_TITLES[key] for key in ("f1_50", "f1_25", "map", "misses", "false_alarms"))
    segmentation_cells: list[list[Cell]] = [
        [
            row["method"],
            *(_get_timeline_metric(row, key) for key in SEGMENTATION_TITLES),
            Number(row["fraction_read"], ".0%"),
            row["gmacs_per_minute"],
        ]
        for row in rows
    ]
    segmentation_headers = [table_name, *SEGMENTATION_TITLES.values(), "grid points read", "GMACs per minute"]
    return [
        Table(table_name, [table_name, f1_title, _get_difference_header(table_name), *titles], event_cells),
        Table("segmentation", segmentation_headers, segmentation_cells),
    ]


def build_comparison_tables(result: Result) -> list[Table]:
    """Return the tables that compare methods. Their names are among TABLE_NAMES."""
    return _build_timeline_tables(result) if "timelines" in result else _build_clip_tables(result)


def _format_event_classes(result: Result) -> list[str]:
    class_rows = sort_event_metrics(result["timelines"])
    class_cells = [[row[key] for key in EVENT_METRIC_TITLES] for row in class_rows[:MAX_LISTED_CLASSES]]
    return [
        format_table(class_cells, list(EVENT_METRIC_TITLES.values()), "github"),
        *format_truncation_notice(len(class_rows), MAX_LISTED_CLASSES, "better classes"),
    ]


def format_comparison(result: Result) -> list[str]:
    """Return the tables of clips or of recordings, between the protocol and the pretrained models."""
    has_timelines = "timelines" in result
    noun = "recording" if has_timelines else "video"
    protocol = f"{result['folds']}-fold cross-validation over" if result["folds"] else "The validation split:"
    lines = [f"{protocol} {format_count(result['evaluated'], noun)}. Brackets are 95% intervals."]
    if not all(row["interval"] and row["difference_interval"] for rows in result["tables"].values() for row in rows):
        lines.append(f"A metric has none where the {noun}s come from too few groups to estimate one.")
    if has_timelines:
        lines.append(
            f"They have {result['timelines']['events']:,} events in {60 * result['timelines']['hours']:,.1f} annotated "
            f"minutes. {EVENT_METRICS_CAPTION}"
        )
    for table in build_comparison_tables(result):
        lines += ["", format_markdown(table)]
    if has_timelines:
        lines += ["", "The first row, by class:", "", *_format_event_classes(result)]
    else:
        lines += ["", "The gated model, by class:", "", *format_class_metrics(result["by_class"], "github")]
    lines.append("")
    for fold, ids in enumerate(result.get("fold_members") or (), 1):
        lines += map(escape_markdown, summarize_names(f"Held out in fold {fold}", ids))
    for workdir, encoders in result["models"].items():
        entries = [f"{role.replace('_', ' ')} {description or 'none'}" for role, description in encoders.items()]
        lines.append(escape_markdown(f"{workdir}: {'; '.join(entries)}."))
    return [*lines, f"Tables and figures: {result['out']}"]
