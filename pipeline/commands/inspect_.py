"""`inspect`: what a model's header says. It loads no tensor, and imports no torch."""

from functools import partial
from itertools import groupby
from pathlib import Path

from pipeline.experiment import diagnostics
from pipeline.experiment.detector_results import describe_training, report_thresholds
from pipeline.experiment.workdir import Workdir
from pipeline.inference.required_weights import RequiredWeights, list_required_weights
from pipeline.options import Options
from pipeline.run_stats import Result, RunStats
from vigat.encoders.weights import compute_digest
from vigat.imported import unqualify_stream_name
from vigat.models.bundle import Bundle, locate_model_file, open_bundle
from vigat.models.gate_target import GateTarget, get_trained_target, resolve_gate_target
from vigat.models.info import GRAPH_SOURCE, ModelInfo, read_model_info
from vigat.temporal.thresholds import OperatingPoint

LISTED_MAX_DROPS = (0, 0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 20)


def run_inspect(options: Options, stats: RunStats, model: Path | None) -> Result:
    model_file = locate_model_file(model or Workdir(options.workdir).model)
    stored_info = read_model_info(model_file)
    info, _ = resolve_gate_target(stored_info, options.gate_target)
    bundle = open_bundle(model_file)
    stats.add_warnings(diagnostics.describe_model_problems(info))
    is_graph_only = info.paths == ("graph",)
    return {
        "model": str(model_file.absolute()),
        "sha256": compute_digest(model_file),
        "bundle": bundle and str(bundle.directory),
        "kind": _get_model_kind(info),
        "classes": info.classes,
        "multilabel": info.multilabel,
        "videos_by_class": info.videos_by_class,
        "class_thresholds": info.class_thresholds,
        "streams": list(map(unqualify_stream_name, info.streams)),
        "blend_weights": [{GRAPH_SOURCE: 1.0} for _ in info.schedule] if is_graph_only else info.blend_weights,
        "gates": info.gate_report,
        **(describe_training(info) if info.temporal_detector else {}),
        **report_thresholds(stats, info, OperatingPoint()),
        **get_trained_target(info)._asdict(),
        "gmacs_by_step": _list_step_costs(info),
        "trade_offs": _list_trade_offs(stored_info),
        "weights": [_describe_weights(entry, bundle) for entry in list_required_weights(info)],
        "plugins": list(info.recipe.plugin_digests),
        "settings": info.recipe.model_dump(mode="json"),
        "warnings": stats.warnings,
    }


def _get_model_kind(info: ModelInfo) -> str:
    if info.is_video_level_detector:
        return "untrimmed videos"
    return "recordings" if info.temporal_detector else "clips"


def _list_step_costs(info: ModelInfo) -> list[float] | None:
    """Return the GMACs of a clip that exits at each step, with the maximum number of objects in each frame."""
    if info.segment_detector or not info.costs:
        return None
    return [info.costs.compute_gmacs(step, step.examined * info.recipe.detector.max_objects) for step in info.schedule]


def _describe_trade_off(info: ModelInfo, max_drop: float) -> Result:
    """Return the held-out cost at `max_drop` and, for clips, the accuracy."""
    target_info, _ = resolve_gate_target(info, GateTarget(max_drop=max_drop))
    if info.segment_detector:
        report = describe_training(target_info)["finder"]
        return {key: report[key] for key in ("gmacs_per_minute", "fraction_read")}
    return {key: target_info.gate_report[key] for key in ("accuracy", "gmacs_per_video", "share_leaving")}


def _list_trade_offs(info: ModelInfo) -> list[Result]:
    """Return the held-out results at each of LISTED_MAX_DROPS that differs in them from the previous one."""
    if not (info.segment_detector or (info.gates == "confidence" and info.gate_curve)):
        return []
    groups = groupby(LISTED_MAX_DROPS, partial(_describe_trade_off, info))
    return [{"max_drop": next(max_drops), **results} for results, max_drops in groups]


def _describe_weights(entry: RequiredWeights, bundle: Bundle | None) -> Result:
    return {
        "role": entry.role,
        "name": entry.name,
        "revision": entry.settings and entry.settings.revision,
        "path": entry.settings and entry.settings.weights,
        "needed_by": "explain" if entry.is_for_explain else "predict",
        "is_bundled": bool(bundle and entry.role in bundle.manifest.weights),
    }
