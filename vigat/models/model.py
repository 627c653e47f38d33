"""A trained model, and its serialisation as one safetensors file."""

import json
from collections import Counter
from copy import deepcopy
from itertools import chain
from os import PathLike
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from vigat.encoders.runtime import Runtime, get_head_device
from vigat.errors import VigatError
from vigat.method.gates import PaperGates
from vigat.models.bundle import locate_model_file
from vigat.models.classifier import Classifier
from vigat.models.confidence_gates import ConfidenceGates
from vigat.models.gate_target import GateTarget, resolve_gate_target
from vigat.models.info import METADATA_KEY, ModelInfo, read_model_info
from vigat.models.migrations import MODEL_FORMAT_VERSION, migrate_tensors
from vigat.models.open_set import OpenSetScore
from vigat.settings import Step
from vigat.streams import load_plugins
from vigat.temporal.detector import SegmentDetector
from vigat.temporal.info import SegmentDetectorInfo
from vigat.temporal.legacy.detector import LegacyDetector

# The prefixes of state dict keys that a model file stores under other names.
STORED_PREFIXES = {
    "open_set_score.": "familiarity.",
    "temporal_detector.": "finder.",
    "classifier.linear.block_means": "classifier.linear.usual_spread",
}


def _get_stored_key(key: str) -> str:
    for prefix, stored_prefix in STORED_PREFIXES.items():
        if key.startswith(prefix):
            return stored_prefix + key.removeprefix(prefix)
    return key


class Model(nn.Module):
    """The trained parts of a recognizer, with the structure that `info` describes. Pretrained weights are not here."""

    gates: PaperGates | ConfidenceGates | None
    temporal_detector: SegmentDetector | LegacyDetector | None

    def __init__(self, info: ModelInfo) -> None:
        super().__init__()
        self.info = info
        self.classifier = Classifier(info)
        is_trained_blend = {"graph", "linear"} == set(info.paths)
        can_reject = is_trained_blend or info.default_false_reject_percent is not None
        self.open_set_score = (
            OpenSetScore(info.width, len(info.classes), info.pools_open_set_classes) if can_reject else None
        )
        self.temporal_detector = None
        if isinstance(info.temporal_detector, SegmentDetectorInfo):
            self.temporal_detector = SegmentDetector(info.temporal_detector)
        elif info.temporal_detector:
            self.temporal_detector = LegacyDetector(info.temporal_detector)
        self.gates = None
        if info.gates == "paper":
            self.gates = PaperGates(info.graph_width, len(info.recipe.schedule))
        elif info.gates == "confidence":
            self.gates = ConfidenceGates(info.recipe.schedule, info.multilabel, len(info.gate_curve))
        self.eval()

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers())).device

    def prepare_for_inference(self, device: torch.device, dtype: torch.dtype = torch.float32) -> Self:
        """Move to the head's device for encoders on `device`, with the fastest kernels. This prevents training."""
        device = get_head_device(device)
        classifier = self.classifier
        # The paper's head spends nearly all its time on 50 objects per frame, whose mean averages out rounding errors.
        # An imported head stays in float32, to reproduce its authors' results.
        allow_bfloat16 = dtype == torch.bfloat16 and not classifier.linear and self.info.is_trained_locally
        bfloat16_graph = deepcopy(classifier.head.graph) if classifier.head and allow_bfloat16 else None
        Runtime(device, torch.float32, batch_size=1).prepare(self)
        if bfloat16_graph:
            Runtime(device, dtype, batch_size=1).prepare(bfloat16_graph)
            classifier.bfloat16_graph = bfloat16_graph
        return self

    def find_nearest_step(self, step: Step) -> int:
        """Return the index of the model's step whose position counts are nearest to `step`'s, by L1 distance."""
        requested_counts = Counter(step.position_counts)
        step_counts = [Counter(model_step.position_counts) for model_step in self.info.recipe.schedule]
        distances = [
            (counts - requested_counts).total() + (requested_counts - counts).total() for counts in step_counts
        ]
        return distances.index(min(distances))

    def compute_probabilities(self, logits: Tensor | np.ndarray) -> Tensor:
        """Return probabilities in float64, so that those near 1 keep the order of their logits."""
        logits = torch.as_tensor(logits).double()
        return logits.sigmoid() if self.info.multilabel else logits.softmax(-1)

    def copy_with_info(self, **changes: Any) -> Model:
        """Return a model whose `info` has `changes`, with this one's tensors wherever the key and shape match."""
        if unknown_fields := changes.keys() - ModelInfo.model_fields.keys():
            raise TypeError(f"ModelInfo has no fields {sorted(unknown_fields)}")
        model = Model(self.info.model_copy(update=changes)).to(self.device)
        shapes = {key: tensor.shape for key, tensor in model.state_dict().items()}
        shared_tensors = {key: tensor for key, tensor in self.state_dict().items() if shapes.get(key) == tensor.shape}
        model.load_state_dict(shared_tensors, strict=False)
        return model

    def apply_gate_target(self, target: GateTarget) -> Self:
        """Set the gates for `target`, in place. Raise VigatError if the model does not store what that needs."""
        self.info, point_index = resolve_gate_target(self.info, target)
        if point_index is not None:
            assert isinstance(self.gates, ConfidenceGates) and self.gates.open_set_quantiles is not None
            self.gates.thresholds.fill_(self.info.gate_curve[point_index].threshold)
            if self.open_set_score:
                self.open_set_score.quantiles.copy_(self.gates.open_set_quantiles[point_index])
        return self

    def to_bytes(self) -> bytes:
        tensors = {_get_stored_key(key): tensor.cpu().contiguous() for key, tensor in self.state_dict().items()}
        header = {"format_version": MODEL_FORMAT_VERSION, **self.info.model_dump(mode="json")}
        return safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(header)})

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a model file or a bundle. Raise VigatError if it is invalid, or needs a disallowed plug-in."""
        info = read_model_info(path)
        load_plugins(info.recipe)
        model = cls(info)
        keys_by_stored_key = {_get_stored_key(key): key for key in model.state_dict()}
        try:
            tensors = migrate_tensors(safetensors.torch.load_file(locate_model_file(path)), info.blocks)
            model.load_state_dict({keys_by_stored_key.get(key, key): tensor for key, tensor in tensors.items()})
        except RuntimeError as error:
            raise VigatError(f"{path}: its tensors do not match its header. Copy the file again.") from error
        return model
