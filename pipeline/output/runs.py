"""The summaries of run records that `status` lists."""

from typing import Any

from pipeline.config import flatten_settings
from pipeline.output.tables import format_table
from pipeline.run_stats import Result
from vigat.temporal.metrics import STRICT_IOU

HASH_LENGTH = 8
MAX_OVERRIDES_LENGTH = 60


def _look_up(tree: Any, *keys: str | int) -> Any:
    """Return the value at `keys`, or None if there is none. The log may have been edited."""
    try:
        for key in keys:
            tree = tree[key]
    except LookupError, TypeError:
        return None
    return tree


def _find_primary_metric(metrics: Result) -> tuple[str | None, float | None]:
    """Return the title and the value of the metric that best summarises a result of any kind."""
    accuracy_title = "mAP" if metrics.get("multilabel") else "top-1"
    has_video_labels = bool(_look_up(metrics, "totals", "untrimmed"))
    candidates = [
        (metrics.get("metric"), _look_up(metrics, "tables", "gates", 0, "accuracy")),
        (f"F1 at {STRICT_IOU}", None if has_video_labels else _look_up(metrics, "timelines", "f1_50")),
        ("mAP", metrics.get("map")),
        ("top-1", metrics.get("top1")),
        (f"held-out F1 at {STRICT_IOU}", _look_up(metrics, "finder", "f1_50")),
        (f"held-out {accuracy_title}", _look_up(metrics, "finder", "accuracy")),
        (f"held-out {accuracy_title}", _look_up(metrics, "gates", "accuracy")),
    ]
    return next(((title, value) for title, value in candidates if isinstance(value, int | float)), (None, None))


def summarize_run(record: dict[str, Any]) -> Result:
    """Return an entry of the `runs` of `status`."""
    metric, value = _find_primary_metric(record["metrics"])
    overrides = record.get("overrides")
    return {
        "time": record["time"],
        "kind": record["kind"],
        "workdir": record.get("workdir"),
        "split": _look_up(record, "dataset", "split"),
        "gates": _look_up(record, "options", "gates") is not False,
        "metric": metric,
        "value": value,
        "dataset_hash": _look_up(record, "dataset", "hash"),
        "model_sha256": _look_up(record, "model", "sha256"),
        "overrides": overrides if isinstance(overrides, dict) else {},
    }


def format_runs(result: Result) -> list[str]:
    """Return a table of the latest runs. It names only the overrides in which they differ."""
    if not (runs := result["runs"]):
        return []
    assignment_lists = [[f"{key}={value}" for key, value in flatten_settings(run["overrides"])] for run in runs]
    common_assignments = set.intersection(*map(set, assignment_lists))
    cells = []
    for run, assignments in zip(runs, assignment_lists, strict=True):
        overrides_text = " ".join(assignment for assignment in assignments if assignment not in common_assignments)
        if len(overrides_text) > MAX_OVERRIDES_LENGTH:
            overrides_text = overrides_text[: MAX_OVERRIDES_LENGTH - 1] + "…"
        cells.append(
            [
                run["time"][:16].replace("T", " "),
                run["kind"] if run["gates"] else f"{run['kind']}, no gates",
                run["split"] or "all",
                None if run["value"] is None else f"{run['metric']} {run['value']:.1f}",
                *(run[key] and str(run[key])[:HASH_LENGTH] for key in ("dataset_hash", "model_sha256")),
                overrides_text,
            ]
        )
    headers = ["time, UTC", "run", "split", "result", "dataset", "model", "differing overrides"]
    return ["", f"The latest runs in {result['run_log']}:", format_table(cells, headers)]
