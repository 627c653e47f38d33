"""The header of a model file. Reading it needs no torch."""

import json
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from vigat.errors import VigatError
from vigat.models.bundle import locate_model_file, open_bundle
from vigat.models.migrations import MODEL_FORMAT_VERSION, migrate_header
from vigat.settings import Recipe, Section, Step, make_alias_config
from vigat.streams.costs import Costs
from vigat.temporal.info import LegacyDetectorInfo, SegmentDetectorInfo
from vigat.temporal.thresholds import OperatingPoint

METADATA_KEY = "gated-vigat"
GRAPH_SOURCE = "graph head"  # in blend_weights, where every other source is a block of the linear path

# The fields of ModelInfo that a model file stores under other keys.
STORED_KEYS = {
    "has_block_means": "knows_usual",
    "pruned_streams": "idle",
    "is_trained_locally": "trained_here",
    "training_stamp": "trained_on",
    "default_false_reject_percent": "known_lost",
    "pools_open_set_classes": "pools_familiarity",
    "temporal_detector": "finder",
}


class GatePoint(Section):
    """The held-out results of confidence gates that all have one threshold. Accuracies are in percentage points."""

    threshold: float
    accuracy: float  # top-1, or mAP for a multi-label model
    drop_bound: float  # the conservative estimate of the accuracy loss that gates.max_drop limits
    gmacs_per_video: float | None
    exit_fractions: list[float]  # by step


class ModelInfo(Section):
    """A model's structure, and what is recorded of its training."""

    model_config = make_alias_config(STORED_KEYS)

    recipe: Recipe
    classes: list[str]
    multilabel: bool
    width: int  # of the backbone's features
    head_width: int | None = None  # the principal components of them that the graph head takes; None: the features
    paths: tuple[Literal["graph", "linear"], ...]  # whose logits the classifier adds up
    blocks: dict[str, int] = {}  # the linear path's input: the name and width of each block
    has_block_means: bool = False  # every block's stored mean is that of the training videos; else some are zeros
    pruned_streams: list[str] = []  # streams of the schedule that have no weight, and are not computed
    gates: Literal["paper", "confidence", "uncertainty"] | None = None  # the last is a segment detector's
    costs: Costs | None = None
    detector_names: list[str] = []  # the object detector's class names
    typical_seconds: float | None = None  # the median duration of the training videos
    longest_seconds: float | None = None
    is_trained_locally: bool = True  # false for a head that came through `import`
    training_stamp: dict[str, str] = {}  # fingerprints of the training inputs, which detect a stale model
    trained_videos: list[str] = []  # content hashes, which detect a copy; empty if they were not recorded
    trained_spans: list[tuple[str, float, float | None]] = []  # for parts of files: content hash, start, and end if any
    videos_by_class: dict[str, int] = {}
    has_negatives: bool = False  # some training videos show none of the classes
    default_false_reject_percent: float | None = None  # the default of --unknown, for a zero-shot model
    pools_open_set_classes: bool = False  # see OpenSetScore.pools_classes
    peak_losses: dict[str, float] = {}  # the highest mean loss of an epoch, for `head` and the paper's `gates`
    blend_weights: list[dict[str, float]] = []  # for each step, each source's fraction of the logits' variation
    gate_report: dict[str, Any] = {}
    gate_curve: list[GatePoint] = []  # of confidence gates, by descending threshold; empty if it was not recorded
    class_thresholds: dict[str, float] = {}  # the lowest score of each label of a multi-label model; empty: 0.5
    # For a model of recordings or of untrimmed videos. Only a legacy detector has a classifier beside it.
    temporal_detector: SegmentDetectorInfo | LegacyDetectorInfo | None = None

    @property
    def graph_width(self) -> int:
        """The width of the graph head's nodes, and of the paper's δ and ρ."""
        return self.head_width or self.width

    @property
    def segment_detector(self) -> SegmentDetectorInfo | None:
        return self.temporal_detector if isinstance(self.temporal_detector, SegmentDetectorInfo) else None

    @property
    def is_video_level_detector(self) -> bool:
        """Whether the model is a segment detector that was trained on video-level labels, and so predicts them."""
        return bool(self.segment_detector and self.segment_detector.has_video_labels)

    def resolve_operating_point(self, requested: OperatingPoint) -> OperatingPoint:
        """Return `requested` or, if it asks for nothing, the model's own. Raise VigatError if it cannot apply."""
        if self.segment_detector and self.recipe.events and not self.is_video_level_detector:
            stored = OperatingPoint(self.recipe.events.target_recall, self.recipe.events.max_false_alarms_per_hour)
            return stored if requested.is_default else requested
        if not requested.is_default:
            raise VigatError(
                "--target-recall and --max-false-alarms-per-hour need the held-out curves of a model that this release "
                "trained on annotated recordings. Give the option to `run --dataset EVENTS.csv`, or omit it."
            )
        return requested

    def drop_pruned_streams(self, step: Step) -> Step:
        counts = {stream: count for stream, count in step.position_counts.items() if stream not in self.pruned_streams}
        return Step.from_counts(counts)

    @property
    def schedule(self) -> list[Step]:
        """The recipe's schedule without the pruned streams: what inference computes."""
        return [self.drop_pruned_streams(step) for step in self.recipe.schedule]

    @property
    def streams(self) -> list[str]:
        """The names of the streams that inference may compute."""
        detector = self.temporal_detector
        if isinstance(detector, SegmentDetectorInfo):
            return list(detector.streams)
        return list(self.schedule[-1].position_counts | (detector.widths if detector else {}))


def read_model_info(path: str | PathLike[str]) -> ModelInfo:
    """Return the header of a model file of any release. Raise VigatError if it is missing, damaged or too new.

    `path` may be the file's directory. The recipe of a bundle's model has the paths of the bundled weights.
    """
    model_file = locate_model_file(path)
    bundle = open_bundle(model_file)
    info = _parse_header(model_file)
    return info.model_copy(update={"recipe": bundle.attach_weights(info.recipe)}) if bundle else info


def _parse_header(path: Path) -> ModelInfo:
    too_new_error = VigatError(f"{path} was written by a newer gated-vigat. Upgrade to read it.")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[METADATA_KEY])
        format_version = header.pop("format_version")
        if format_version > MODEL_FORMAT_VERSION:
            raise too_new_error
        return ModelInfo.model_validate(migrate_header(header, format_version))
    except FileNotFoundError:
        raise VigatError(f"{path}: no such model. Training writes model.safetensors in its workdir.") from None
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        if isinstance(error, ValidationError) and {problem["type"] for problem in error.errors()} == {
            "extra_forbidden"
        }:
            raise too_new_error from error
        raise VigatError(
            f"{path} is damaged, or is not a gated-vigat model. Use the model.safetensors that training wrote; "
            "the authors' checkpoints go through `import`."
        ) from error
