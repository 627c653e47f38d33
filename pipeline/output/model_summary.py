"""Formatting of the results of `inspect` and `bundle` as lines of terminal text."""

from pipeline.output.predictions import format_count
from pipeline.output.tables import format_table
from pipeline.output.training import format_training
from pipeline.run_stats import Result

REVISION_LENGTH = 12
BYTES_PER_MEGABYTE = 1e6


def _format_classes(result: Result) -> list[str]:
    """Return a table of every class, with those of its columns that the model stores."""
    count_title = "training events" if result["kind"] == "recordings" else "training videos"
    columns = {count_title: result["videos_by_class"]}
    for key in ("precision", "recall", "f1", "ap"):
        columns[key] = {row["class"]: row[key] for row in result["gates"].get("by_class", []) if key in row}
    columns["threshold"] = {name: f"{value:.3f}" for name, value in result["class_thresholds"].items()}
    columns = {title: values for title, values in columns.items() if values}
    cells = [[name, *(values.get(name) for values in columns.values())] for name in result["classes"]]
    label_kind = "multi-label" if result["multilabel"] else "single-label"
    title = f"{format_count(len(cells), 'class', 'classes')} of {result['kind']}, {label_kind}"
    suffix = ", with their held-out metrics:" if "recall" in columns else ":"
    return ["", title + suffix, format_table(cells, ["class", *columns])]


def _format_trade_offs(result: Result) -> list[str]:
    rows = result["trade_offs"]
    if not rows:
        return []
    if "fraction_read" in rows[0]:
        options = "--max-drop selects"
        headers = ["GMACs per minute", "rows read, %"]
        cells = [[row["gmacs_per_minute"], 100 * row["fraction_read"]] for row in rows]
    else:
        options = "--max-drop and --budget select"
        headers = ["GMACs per video", "mAP" if result["multilabel"] else "top-1"]
        cells = [[row["gmacs_per_video"], row["accuracy"]] for row in rows]
    cells = [[f"{row['max_drop']:g}", *row_cells] for row, row_cells in zip(rows, cells, strict=True)]
    return [f"{options} other gates, without training. Held out:", format_table(cells, ["--max-drop", *headers])]


def _format_costs(result: Result) -> list[str]:
    lines = ["", f"Streams: {', '.join(result['streams'])}."]
    if region := result["settings"]["frames"]["region"]:
        lines.append(f"It sees only --region {','.join(f'{edge:g}' for edge in region)}.")
    if result["gmacs_by_step"]:
        lines.append(f"GMACs per clip, by exit gate: {', '.join(f'{cost:.1f}' for cost in result['gmacs_by_step'])}.")
    if result["budget"] is not None:
        lines.append(f"The gates are set for --budget {result['budget']:g}.")
    elif result["max_drop"] is not None:
        lines.append(f"The gates are set for --max-drop {result['max_drop']:g}.")
    return lines + _format_trade_offs(result)


def _format_required_weights(result: Result) -> list[str]:
    cells = [
        [
            entry["role"],
            entry["name"],
            entry["revision"] and entry["revision"][:REVISION_LENGTH],
            entry["needed_by"],
            "the bundle" if entry["is_bundled"] else entry["path"] or "download",
        ]
        for entry in result["weights"]
    ]
    headers = ["role", "name", "revision", "needed by", "source"]
    lines = ["", "Pretrained weights:", format_table(cells, headers)] if cells else ["", "Pretrained weights: none."]
    return [*lines, f"Plug-ins: {', '.join(result['plugins'])}."] if result["plugins"] else lines


def format_model(result: Result) -> list[str]:
    """Return the result of `inspect`."""
    return [
        *format_training(result),
        *_format_classes(result),
        *_format_costs(result),
        *_format_required_weights(result),
    ]


def format_bundle(result: Result) -> list[str]:
    cells = [[entry["role"], entry["name"], entry["bytes"] / BYTES_PER_MEGABYTE] for entry in result["weights"]]
    lines = [format_table(cells, ["role", "name", "MB"])] if cells else []
    if result["omitted_weights"]:
        lines.append(f"`explain` also needs {', '.join(result['omitted_weights'])}, which --explain adds.")
    size_text = f"{result['bytes'] / BYTES_PER_MEGABYTE:,.1f} MB"
    return [*lines, f"Bundle: {result['bundle']} ({size_text}). Copy the directory, and give it to --model."]
