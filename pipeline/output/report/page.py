"""The report's HTML page and JSON file. No finished file in the report's directory is ever deleted."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from cache.files import remove_partial_files
from pipeline.output import event_tables
from pipeline.output.directory import OutputDirectory
from pipeline.output.predictions import (
    count_predictions,
    format_event_counts,
    format_labels,
    is_timeline_row,
    list_row_events,
)
from pipeline.output.report.marks import build_bars
from vigat.inference.rows import PredictionRow, get_predicted_labels
from vigat.models.info import ModelInfo
from vigat.settings import Step

HTML_NAME = "index.html"
JSON_NAME = "report.json"
GENERATOR = "gated-vigat report"
MAX_LISTED_SCORES = 5
UNDISPLAYED_KEYS = {"candidates", "events", "true_events", "scored_events"}  # a card has `bars` instead
STREAM_DESCRIPTIONS = {
    "motion": "the motion",
    "layout": "the layout",
    "layout_motion": "the motion's layout",
    "second": "a second look",
    "actor": "the actor",
    "actor_motion": "the actor's motion",
    "mover": "what moves",
    "mover_motion": "the motion of what moves",
    "objects": "the objects",
}
RANKING_TITLES = {"attribution": "attribution", "wid": "WiD"}


def prepare_directory(outputs: OutputDirectory) -> None:
    """Raise VigatError if the report's files cannot be overwritten, and remove a killed command's partial files."""
    outputs.check_names([HTML_NAME, JSON_NAME])
    remove_partial_files(outputs.directory, "frames")


def _format_gain(statistics: Mapping[str, Any]) -> str:
    margin = "" if statistics["margin"] is None else f" ± {statistics['margin']:.1f}"
    return f"{statistics['gain']:+.1f}{margin}{' *' if statistics['beats_random'] else ''}"


def build_faithfulness_table(faithfulness: Mapping[str, Any]) -> list[list[str]]:
    """Return the header row, followed by one row of formatted cells for each measure."""
    titles = RANKING_TITLES.values()
    headers = ["measure", "top", "better", *titles, "random", *(f"{title}'s gain" for title in titles)]
    rows = [
        [
            *(str(measure[key]) for key in ("measure", "top", "better")),
            *(f"{measure[ranking]['mean']:.1f}" for ranking in (*RANKING_TITLES, "random")),
            *(_format_gain(measure[ranking]) for ranking in RANKING_TITLES),
        ]
        for measure in faithfulness["measures"]
    ]
    return [headers, *rows]


def format_faithfulness_caption(faithfulness: Mapping[str, Any]) -> str:
    return (
        f"In percent, on {faithfulness['videos']:,} videos at the last step. A gain is over the random ranking, with "
        "its paired 95% interval; * marks one that excludes zero."
    )


def is_recording_row(row: PredictionRow) -> bool:
    """Return whether the row is judged by its events, and not by its label.

    That is so if it has true events, or if its prediction is its timeline and it has no true label.
    """
    return "true_events" in row or (is_timeline_row(row) and not (row["truth"] or row.get("is_negative")))


def _build_card_data(row: PredictionRow) -> dict[str, Any]:
    """Return `row` with the extra fields that the page's scripts read.

    Only the scores of the top classes and of the true classes are kept: with 400 classes, the others would be most
    of the page's size.
    """
    labels = get_predicted_labels(row)
    true_labels = row["truth"]
    event_labels = {event["label"] for event in row.get("events", ())}
    is_correct = set(labels) == set(true_labels) if "labels" in row else row["label"] in true_labels
    card = {key: value for key, value in row.items() if key not in UNDISPLAYED_KEYS} | {
        "prediction_text": format_labels(row),
        "predicted_labels": sorted({*labels, *event_labels}, key=lambda name: name not in labels),
        "is_correct": is_correct if true_labels or row.get("is_negative") else None,
        "scores": [
            (name, score)
            for rank, (name, score) in enumerate(row["scores"].items())
            if rank < MAX_LISTED_SCORES or name in true_labels
        ],
    }
    if "timeline" not in row and row.get("span"):  # a searched video, whose only event is its span
        start, end = row["interval"]
        card["timeline"] = [{"start": start, "end": end}]
        row = row | {"events": [event._asdict() for event in list_row_events(row)]}
    if "events" in row:
        card["bars"] = bars = build_bars(row)
        if is_recording_row(row):
            is_faultless = all(bar["outcome"] in ("match", None) for bar in bars)
            card["is_recording"] = True
            card["prediction_text"] = format_event_counts(row)
            card["is_correct"] = is_faultless if "scored_intervals" in row else None
    return card


def _describe_step(step: Step) -> str:
    """Return text such as "8 frames, the objects of 2"."""
    phrases = [f"{step.seen} frame{'s' if step.seen > 1 else ''}"]
    phrases += [
        f"{STREAM_DESCRIPTIONS.get(stream, stream)} of {count}"
        for stream, count in step.position_counts.items()
        if stream != "global"
    ]
    return ", ".join(phrases)


def _render_html(summary: Mapping[str, Any], rows: Sequence[PredictionRow], info: ModelInfo) -> str:
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    rows = [row for row in rows if "recording" not in row]  # a span is shown on its recording's card
    true_labels = {name for row in rows for name in row["truth"]}
    true_labels |= {event["label"] for row in rows for event in row.get("true_events", ())}
    shows_recordings = all(map(is_recording_row, rows))
    page_data = {
        "classes": sorted({*info.classes, *true_labels}, key=str.casefold),
        "shows_recordings": shows_recordings,
        "thresholds": summary.get("thresholds", []),
        "multilabel": info.multilabel,
        "position_count": info.recipe.frames.count,
        "step_descriptions": [_describe_step(step) for step in info.schedule],
        "videos": [_build_card_data(row) for row in rows],
    }
    class_metrics = [metrics for metrics in summary.get("by_class", ()) if metrics["videos"]]
    faithfulness = summary["faithfulness"]
    return environment.get_template("page.html.jinja").render(
        generator=GENERATOR,
        summary=summary,
        page_data=page_data,
        event_tables=event_tables,
        totals=count_predictions(rows),
        classes_by_recall=sorted(class_metrics, key=lambda metrics: metrics["recall"]),
        faithfulness_table=faithfulness and build_faithfulness_table(faithfulness),
        faithfulness_caption=faithfulness and format_faithfulness_caption(faithfulness),
    )


def write_report(
    outputs: OutputDirectory, summary: Mapping[str, Any], rows: Sequence[PredictionRow], info: ModelInfo
) -> tuple[Path, Path]:
    """Write the report on the explained `rows`, and return the paths of the HTML page and of the JSON file.

    `summary` holds the fields that describe all rows together: title, metrics, warnings, failures and faithfulness.
    """
    html = _render_html(summary, rows, info)
    json_path = outputs.write(JSON_NAME, json.dumps({"generator": GENERATOR, **summary, "predictions": rows}).encode())
    html_path = outputs.write(HTML_NAME, html.encode(errors="backslashreplace"))
    return html_path, json_path
