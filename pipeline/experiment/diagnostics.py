"""Warnings about results that may be unreliable. Commands add them to RunStats, which includes them in every output."""

from collections.abc import Collection, Mapping, Sequence
from math import log
from statistics import fmean
from typing import Any

from pipeline.annotations.names import summarize_names
from vigat.inference.rows import PredictionRow
from vigat.models.info import ModelInfo
from vigat.settings import GateSettings

DIVERGENCE_FACTOR = 20  # a multiple of the chance-level loss that no epoch of a healthy run approaches
LONG_CLIP_FACTOR = 4  # a training clip of over this many times dataset.long_seconds is probably untrimmed
MIN_VIDEOS_PER_CLASS = 5  # with fewer training videos, some cross-validation folds have none of the class


def describe_small_classes(videos_by_class: Mapping[str, int], noun: str = "videos") -> list[str]:
    small_classes = [f"{name} {count}" for name, count in videos_by_class.items() if count < MIN_VIDEOS_PER_CLASS]
    return summarize_names(
        f"Classes with fewer than {MIN_VIDEOS_PER_CLASS} training {noun}, too few to train or evaluate on",
        small_classes,
    )


def describe_class_coverage(
    class_rows: Sequence[Mapping[str, Any]],
    model_classes: Collection[str],
    subset_name: str = "scored",
    noun: str = "videos",
) -> list[str]:
    """Warn of classes that the model lacks, never predicts, or was not evaluated on.

    `class_rows` is the per-class table of an evaluation, `subset_name` describes its examples, and `noun` names them.
    """
    unknown_classes = [row["class"] for row in class_rows if row["class"] not in model_classes]
    unpredicted_classes = [
        row["class"] for row in class_rows if row["videos"] and not row["predicted"] and row["class"] in model_classes
    ]
    absent_classes = [row["class"] for row in class_rows if not row["videos"]]
    return [
        *summarize_names(f"Classes that the model does not have, so their {noun} count as wrong", unknown_classes),
        *summarize_names(f"Classes never predicted on the {subset_name} {noun}", unpredicted_classes),
        *summarize_names(
            f"Classes absent from the {subset_name} {noun}, so the metrics do not cover them", absent_classes
        ),
    ]


def describe_model_problems(info: ModelInfo) -> list[str]:
    has_events = info.temporal_detector and not info.is_video_level_detector
    held_out_rows = [row for row in info.gate_report.get("by_class", []) if row["videos"]]
    return [
        *describe_divergence(info),
        *_describe_gate_problems(info),
        *describe_small_classes(info.videos_by_class, "events" if has_events else "videos"),
        *describe_class_coverage(held_out_rows, info.classes, "held-out training", "spans" if has_events else "videos"),
    ]


def describe_long_clips(info: ModelInfo, long_seconds: float) -> list[str]:
    """Warn if a dataset was read as clips, for its median duration, although some of its videos are far longer."""
    if info.temporal_detector or (info.longest_seconds or 0) <= LONG_CLIP_FACTOR * long_seconds:
        return []
    return [
        f"The median training video lasts {info.typical_seconds:.3g} s, so all were learned as clips, but the longest "
        f"lasts {info.longest_seconds:,.0f} s. If their labels apply to only part of such videos, --set length=long."
    ]


def describe_divergence(info: ModelInfo) -> list[str]:
    chance_loss = max(1, log(len(info.classes)))
    return [
        f"Training the {network} diverged: its loss reached {loss:.2g}, so its weights are not reliable. "
        f"Lower {network}.learning_rate from {getattr(info.recipe, network).learning_rate:g}."
        for network, loss in info.peak_losses.items()
        if loss > DIVERGENCE_FACTOR * chance_loss
    ]


def describe_budget_overrun(rows: Sequence[PredictionRow], info: ModelInfo) -> list[str]:
    """Warn if the mean cost of `rows` exceeds gates.budget. The budget is per clip, so long videos are excluded."""
    settings = info.recipe.gates
    costs = [row["gmacs"] for row in rows if row["gmacs"] and "window" not in row]
    if not (settings.budget and settings.needs_held_out and costs) or fmean(costs) <= settings.budget:
        return []
    return [
        f"These {len(costs):,} videos cost {fmean(costs):.3g} GMACs each, over the budget of {settings.budget:g}. "
        "The gates are calibrated on held-out training videos: lower --budget, or train on more videos like these."
    ]


def describe_unused_gate_settings(
    gate_overrides: Mapping[str, Any], settings: GateSettings, has_temporal_detector: bool
) -> list[str]:
    """Warn of `gate_overrides`, the `gates` settings given by --set or --config, that training ignores."""
    if "targets" in gate_overrides:  # the whole section was given, as in a copy of the defaults
        return []
    used_names = {"budget" if settings.budget else "max_drop"} if settings.needs_held_out else {"beta"}
    if has_temporal_detector:
        used_names.add("max_drop")
    return [
        f"gates.{name} has no effect with gates.targets={settings.targets}, gates.beta={settings.beta} and "
        f"gates.budget={settings.budget}. Use --budget or --max-drop, or --set gates.targets=beta to use gates.beta."
        for name in ("beta", "budget", "max_drop")
        if gate_overrides.get(name) and name not in used_names
    ]


def _describe_gate_problems(info: ModelInfo) -> list[str]:
    """Warn if the gates never exit early, or if gates.budget is outside the schedule's range of costs."""
    report = info.gate_report
    settings = info.recipe.gates
    if report.get("share") == 0:
        return [
            "No beta was found that allows early exits within the limit, so every video runs to the last gate. Raise "
            "the limit with --set gates.max_drop=POINTS, or use confidence thresholds: `train-gates --max-drop 0.5`."
        ]
    open_fractions = report.get("share_to_open", [])[:-1]  # the last gate always opens
    closed_gates = [str(index) for index, fraction in enumerate(open_fractions) if not fraction]
    if closed_gates and settings.beta:
        return [
            f"With beta = {settings.beta:g}, no training video's loss is low enough for gate "
            f"{', '.join(closed_gates)}, which therefore can never open. Calibrate thresholds on held-out predictions "
            "with `train-gates --max-drop 0.5`, search for beta with --set gates.beta=null, or raise it: "
            f"--set gates.beta={report['beta_that_opens_half']:.1e} would open the first gate for half of the videos."
        ]
    costs = report.get("gmacs_by_step")
    if settings.budget and settings.needs_held_out and costs and not costs[0] <= settings.budget <= costs[-1]:
        return [
            f"A budget of {settings.budget:g} GMACs cannot be met: this schedule costs from {costs[0]:.4g} to "
            f"{costs[-1]:.4g}, and the nearer bound is used. Change the schedule, or the recipe."
        ]
    return []
