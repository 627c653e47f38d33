"""The result of training, as lines of terminal text."""

from pipeline.output.event_tables import format_thresholds
from pipeline.output.tables import format_cell
from pipeline.run_stats import Result
from vigat.models.info import GRAPH_SOURCE
from vigat.temporal.metrics import LOOSE_IOU, STRICT_IOU


def _format_gate_report(result: Result) -> list[str]:
    report = result.get("gates", {})
    noun = "span" if result.get("finder") else "video"
    metric_title = "mAP" if result.get("multilabel") else "top-1 accuracy"
    lines = []
    if "share" in report:  # only a search for the paper's beta stores this key
        lines.append(f"Found beta = {report['beta']:.2g}.")
    if "held_out_videos" in report:
        exit_fractions = ", ".join(f"{fraction:.0%}" for fraction in report["share_leaving"])
        cost = f" at {report['gmacs_per_video']:.0f} GMACs per {noun}" if report["gmacs_per_video"] else ""
        lines.append(
            f"On {report['held_out_videos']:,} held-out training {noun}s: {metric_title} {report['accuracy']:.1f} "
            f"with gates{cost}, and {report['last_step_accuracy']:.1f} without. Exits by gate: {exit_fractions}."
        )
    lines += _format_pruned_streams(report)
    if "balanced_accuracy" in report:
        lines.append(f"Their balanced accuracy is {report['balanced_accuracy']:.1f}.")
    return lines


def _format_pruned_streams(report: Result) -> list[str]:
    streams = report.get("idle_streams")
    return [f"Pruned in training, so not computed at inference: {', '.join(streams)}."] if streams else []


def format_training(result: Result) -> list[str]:
    lines = [f"Model: {result['model']}"]
    if result["blend_weights"]:
        weights = sorted(result["blend_weights"][-1].items(), key=lambda item: -item[1])
        entries = [f"{source} {weight:.0%}" for source, weight in weights if weight or source == GRAPH_SOURCE]
        lines.append(f"Blend weights at the last step: {', '.join(entries)}.")
    lines += _format_gate_report(result)
    if metrics := result.get("finder"):  # the JSON key of the temporal detector's report
        lines.append(_format_detector_report(metrics, bool(result.get("multilabel"))))
        lines += _format_pruned_streams(metrics)
        if metrics.get("negative_class"):
            lines.append(f"The videos of `{metrics['negative_class']}` are taken to have no event, and get no span.")
    return lines + format_thresholds(result.get("thresholds", []))


def _format_detector_report(metrics: Result, multilabel: bool) -> str:
    if "accuracy" in metrics:
        metric_title = "mAP" if multilabel else "top-1 accuracy"
        text = f"On held-out training videos: {metric_title} {format_cell(metrics['accuracy'])}"
    else:
        text = (
            f"On {metrics['events']:,.0f} held-out training events: F1 {format_cell(metrics['f1_50'])} at IoU "
            f"{STRICT_IOU} and {format_cell(metrics['f1_25'])} at {LOOSE_IOU}"
        )
    if metrics["gmacs_per_minute"]:
        text += f", at {metrics['gmacs_per_minute']:.0f} GMACs per minute"
    if metrics.get("fraction_read") is not None:
        text += f", reading {metrics['fraction_read']:.0%} of the feature rows"
    return f"{text}."
