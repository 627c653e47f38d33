"""Ablations of one video's prediction, and the two rankings of its frames and objects.

- "attribution" is the decrease in a class's log-odds when one part of the input is masked out (leave-one-out).
- "wid" is the paper's weighted in-degree (WiD) in the graph over the parts. It does not depend on the class.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vigat.features.requests import FeatureProvider
from vigat.method.policy import compute_cosine_wids
from vigat.models.classifier import StreamEncoding
from vigat.models.loop import stack_as_tensors
from vigat.models.model import Model
from vigat.streams import STREAMS
from vigat.streams.mover import MOVER_STREAM_NAMES
from vigat.streams.pooling import EPSILON
from vigat.streams.stream import Arrays

DEFAULT_RANKING = "attribution"  # the more faithful of the two: see docs/explanations.md


class ExitState(NamedTuple):
    """The schedule step at which a video exited, and the positions read up to that step."""

    positions: Mapping[str, list[int]]  # by stream; streams that were not reached are absent
    step: int


class Evidence:
    """The features behind one video's prediction, with methods that classify masked versions of them.

    Shapes use n global frames, q frames with objects, K object slots a frame, G classes and B masks. In a mask, 1
    keeps a part and 0 removes it. `class_index` indexes `model.info.classes`.
    """

    def __init__(self, model: Model, exit_state: ExitState, arrays: Mapping[str, Arrays]) -> None:
        """`arrays` holds, by stream, one row for each of `exit_state.positions`."""
        self.model = model
        self.classifier = model.classifier
        self.exit_state = exit_state
        self.global_positions = exit_state.positions["global"]
        self.object_positions = exit_state.positions.get("objects", [])
        self.all_positions = sorted({position for positions in exit_state.positions.values() for position in positions})
        self.object_frame_indices = [self.global_positions.index(position) for position in self.object_positions]
        self._batch = {stream: stack_as_tensors([rows], model.device) for stream, rows in arrays.items()}
        self._encodings = self.classifier.encode_batch(self._batch)
        self.frame_features = self._batch["global"]["features"][0]
        self._delta, self._global_wids = self.classifier.aggregate_positions(self._encodings["global"])
        output = self.classifier.classify_encodings(self._encodings, exit_state.step, self._delta)
        self.logits = output.logits[0]
        self._local_wids = output.local_wids[0, : len(self.object_positions)]

    @property
    def object_confidences(self) -> Tensor:
        """The detector's q×K scores. An empty slot has 0."""
        return self._batch["objects"]["scores"][0]

    def to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.model.device)

    def classify_with_frame_mask(self, masks: Tensor) -> Tensor:
        """Return B×G logits for B×n `masks`. Removing a frame also removes the other streams' rows at its position."""
        return self._classify_with_position_mask(self.global_positions, masks)

    def classify_with_object_mask(self, masks: Tensor) -> Tensor:
        """Return B×G logits for B×q×K `masks`."""
        confidences = self.object_confidences * masks
        features = self._batch["objects"]["features"][0]
        encoding = self._encodings["objects"].map_tensors(lambda tensor: tensor.repeat_interleave(len(masks), 0))
        is_changed_by_frame = (confidences != self.object_confidences).any(-1).T  # q×B
        # A frame is encoded again only for the masks that change it.
        for frame_index, is_changed in enumerate(is_changed_by_frame):
            frame_confidences = confidences[is_changed, frame_index]
            frame_encoding = self.classifier.encode_stream("objects", features[frame_index], frame_confidences)
            for tensor, frame_tensor in zip(encoding, frame_encoding, strict=True):
                if tensor is not None and frame_tensor is not None:
                    tensor[is_changed, frame_index] = frame_tensor
        return self._classify_with_encoding("objects", encoding, len(masks))

    def classify_with_stream_mask(self, stream: str, masks: Tensor) -> Tensor:
        """Return B×G logits for `masks` over the positions of `stream`, which must not be "global"."""
        return self._classify_with_encoding(stream, self._encodings[stream].apply_masks(masks), len(masks))

    def classify_regions(self, features: np.ndarray) -> Tensor:
        """Return K×G logits for K×D region `features`, treating each region as the only frame of a video.

        The other streams take their training means if the model stores them, and are absent otherwise.
        """
        encodings = {}
        if self.model.info.has_block_means:
            encodings = {stream: self._mask_stream(stream, False, len(features)) for stream in self._encodings}
        encodings["global"] = self.classifier.encode_stream("global", self.to_tensor(features)[:, None])
        return self._classify(encodings)

    def compute_log_odds(self, logits: Tensor, class_index: int) -> Tensor:
        """Return one class's log-odds from …×G `logits`. Unlike its probability, they do not saturate."""
        if self.model.info.multilabel:
            return logits[..., class_index]
        other_logits = torch.cat([logits[..., :class_index], logits[..., class_index + 1 :]], -1)
        return logits[..., class_index] - other_logits.logsumexp(-1)

    def compute_reliance(self, class_index: int) -> dict[str, float]:
        """Return the decrease in log-odds when all streams of one modality are replaced by their training means.

        The keys are "look" (appearance) and "motion". The result is empty if the model stores no means.
        """
        if not self.model.info.has_block_means:
            return {}
        reliance = {}
        for modality, removes_motion in (("look", False), ("motion", True)):
            encodings = {
                stream: self._mask_stream(stream, STREAMS[stream].is_motion != removes_motion, 1)
                for stream in self._encodings
            }
            reliance[modality] = float(self._compute_log_odds_drop(self._classify(encodings), class_index))
        return reliance

    def score_mover(self, class_index: int) -> dict[str, float]:
        """Return the decrease in log-odds when a mover stream is replaced by its training mean, for each one read."""
        scores = {}
        for stream in MOVER_STREAM_NAMES:
            if stream in self._encodings:
                logits = self._classify_with_encoding(stream, self._mask_stream(stream, False, 1), 1)
                scores[stream] = float(self._compute_log_odds_drop(logits, class_index))
        return scores

    def compute_presence_fraction(self, stream: str, position: int) -> float:
        """Return the weight of `position` in the mean of a stream with `presence`. It is 0 if that was not read."""
        positions = self.exit_state.positions.get(stream, [])
        if position not in positions:
            return 0
        presence = self._batch[stream]["presence"][0]
        return float(presence[positions.index(position)] / presence.sum().clamp_min(EPSILON))

    def score_frames(self, ranking: str, class_index: int) -> Tensor:
        """Return n scores. The WiD of a frame with objects is the mean of its global and local WiDs."""
        if ranking == "attribution":
            return self._compute_log_odds_drop(self._leave_one_frame_out_logits, class_index)
        wids = self._global_wids[0].clone()
        wids[self.object_frame_indices] = (wids[self.object_frame_indices] + self._local_wids) / 2
        return wids

    def score_objects(self, ranking: str, class_index: int, frame_index: int) -> Tensor:
        """Return K scores for the objects at `object_positions[frame_index]`."""
        wids = self._encodings["objects"].wids
        if ranking == "wid" and wids is not None:
            return wids[0, frame_index]
        frame_count, slot_count = self.object_confidences.shape
        masks = self.object_confidences.new_ones((slot_count, frame_count, slot_count))
        masks[:, frame_index].fill_diagonal_(0)
        return self._compute_log_odds_drop(self.classify_with_object_mask(masks), class_index)

    def score_stream_positions(self, stream: str, class_index: int, ranking: str = DEFAULT_RANKING) -> Tensor:
        """Return one score for each position of `stream`. Attribution removes only that stream's row."""
        if ranking == "wid":
            return compute_cosine_wids(self._batch[stream]["features"])[0]
        masks = self._build_leave_one_out_masks(len(self.exit_state.positions[stream]))
        return self._compute_log_odds_drop(self.classify_with_stream_mask(stream, masks), class_index)

    def score_all_positions(self, class_index: int) -> Tensor:
        """Return the attribution of each of `all_positions`, removing the rows of every stream at that position."""
        masks = self._build_leave_one_out_masks(len(self.all_positions))
        return self._compute_log_odds_drop(self._classify_with_position_mask(self.all_positions, masks), class_index)

    @cached_property
    def _leave_one_frame_out_logits(self) -> Tensor:
        return self.classify_with_frame_mask(self._build_leave_one_out_masks(len(self.frame_features)))

    def _build_leave_one_out_masks(self, size: int) -> Tensor:
        return 1 - torch.eye(size, device=self.model.device)

    def _mask_stream(self, stream: str, is_present: bool, batch_size: int) -> StreamEncoding:
        """Return `batch_size` copies of the encoding of `stream`, with all positions present or all removed."""
        masks = self.frame_features.new_full((batch_size, len(self.exit_state.positions[stream])), is_present)
        return self._encodings[stream].apply_masks(masks)

    def _classify(self, encodings: Mapping[str, StreamEncoding], delta: Tensor | None = None) -> Tensor:
        return self.classifier.classify_encodings(encodings, self.exit_state.step, delta).logits

    def _classify_with_position_mask(self, positions: list[int], masks: Tensor) -> Tensor:
        """Return B×G logits for `masks` over `positions`, applied to every stream."""
        clip_masks = masks.new_ones(len(masks), self.model.info.recipe.frames.count)
        clip_masks[:, positions] = masks
        encodings = {
            stream: encoding.apply_masks(clip_masks[:, self.exit_state.positions[stream]])
            for stream, encoding in self._encodings.items()
        }
        return self._classify(encodings)

    def _classify_with_encoding(self, stream: str, replacement: StreamEncoding, batch_size: int) -> Tensor:
        """Return B×G logits with the encoding of `stream` replaced. It must not be "global", since δ is reused."""
        encodings = {
            name: encoding.map_tensors(lambda tensor: tensor.expand(batch_size, *tensor.shape[1:]))
            for name, encoding in self._encodings.items()
        }
        encodings[stream] = replacement
        return self._classify(encodings, self._delta.expand(batch_size, -1))

    def _compute_log_odds_drop(self, masked_logits: Tensor, class_index: int) -> Tensor:
        return self.compute_log_odds(self.logits, class_index) - self.compute_log_odds(masked_logits, class_index)


def load_evidence[Video](
    model: Model, provider: FeatureProvider[Video], video: Video, exit_state: ExitState
) -> Evidence | None:
    """Return the evidence of one video, or None if it can no longer be read.

    Only the features that inference already requested are read from `provider`.
    """
    arrays = provider.extract({stream: {video: positions} for stream, positions in exit_state.positions.items()})
    if not all(arrays.values()):
        return None
    return Evidence(model, exit_state, {stream: by_video[video] for stream, by_video in arrays.items()})


def argsort_descending(scores: Tensor) -> list[int]:
    return scores.argsort(descending=True, stable=True).tolist()
