"""The gated loop: request a schedule step's features, classify, and let the confident videos exit."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from vigat.features.requests import FeatureProvider, FeatureRequests, Features, PositionsByVideo
from vigat.method.policy import compute_cosine_wids, select_positions
from vigat.models.classifier import StreamEncoding
from vigat.models.model import Model
from vigat.settings import Step
from vigat.streams import STREAMS
from vigat.streams.pooling import mean
from vigat.streams.positions import select_spaced_positions
from vigat.streams.stream import Arrays


@dataclass
class LoopResult:
    """What the loop computed for one video. The lists have an entry for each schedule step taken."""

    positions: dict[str, list[int]] = field(default_factory=dict)  # by stream: in time order, or as picked
    object_count: int = 0
    open_set_score: float = 0.0
    logits: list[np.ndarray] = field(default_factory=list)
    gate_scores: list[float] = field(default_factory=list)
    deltas: list[np.ndarray] = field(default_factory=list)  # the paper's δ: the graph block's output over frames
    rhos: list[np.ndarray] = field(default_factory=list)  # its ρ: the same over the examined frames' objects

    @property
    def seen(self) -> list[int]:
        return self.positions["global"]

    @property
    def examined(self) -> list[int]:
        return self.positions.get("objects", [])

    @property
    def final_step(self) -> Step:
        return Step.from_counts({stream: len(positions) for stream, positions in self.positions.items()})

    @property
    def exit_step(self) -> int:
        return len(self.logits) - 1


def stack_as_tensors(
    videos: Sequence[Arrays], device: torch.device, dtype: torch.dtype = torch.float32
) -> dict[str, Tensor]:
    """Return one stream's rows of B videos as B×n×… tensors: `features` in `dtype`, with any `scores` or `presence`."""
    return {
        name: torch.from_numpy(np.stack([arrays[name] for arrays in videos])).to(device).to(target_dtype)
        for name, target_dtype in (("features", dtype), ("scores", torch.float32), ("presence", torch.float32))
        if name in videos[0]
    }


class _LoopState[Video]:
    """The videos that have not exited. Every tensor has one row for each, in the order of `results`."""

    def __init__(self, model: Model, videos: Iterable[Video], picks: PositionsByVideo[Video] | None) -> None:
        self.model = model
        self.picks = picks
        self.results = {video: LoopResult() for video in videos}
        self.encodings: dict[str, StreamEncoding] = {}  # by stream
        # `features` and `wids` of the frames seen; `delta`, their aggregate; `logits` and `rhos` of each step taken.
        self.tensors: dict[str, Tensor] = {}

    def keep_videos(self, videos: Collection[Video]) -> None:
        rows = [row for row, video in enumerate(self.results) if video in videos]
        if len(rows) == len(self.results):
            return
        self.results = {video: result for video, result in self.results.items() if video in videos}
        self.encodings = {
            stream: encoding.map_tensors(lambda values: values[rows]) for stream, encoding in self.encodings.items()
        }
        self.tensors = {name: values[rows] for name, values in self.tensors.items()}

    def plan_requests(self, counts: Mapping[str, int]) -> FeatureRequests[Video]:
        """Return the new positions that bring each stream to its count."""
        requests = {}
        for stream, count in counts.items():
            previous = [result.positions.get(stream, []) for result in self.results.values()]
            if not previous or len(previous[0]) >= count:
                continue
            if STREAMS[stream].is_picked:
                targets = self._pick_positions(previous, count)
            else:
                targets = [select_spaced_positions(self.model.info.recipe.frames.count, count)] * len(previous)
            requests[stream] = {
                video: [position for position in target if position not in existing]
                for video, existing, target in zip(self.results, previous, targets, strict=True)
            }
        return requests

    def add_features(self, requests: FeatureRequests[Video], features: Features[Video]) -> None:
        """Encode the new rows, and drop the videos that have none because they cannot be read."""
        for stream, rows_by_video in features.items():
            self.keep_videos(rows_by_video)
            if self.results:
                self._add_stream_rows(stream, requests[stream], rows_by_video)

    def _add_stream_rows(
        self, stream: str, new_positions: PositionsByVideo[Video], rows_by_video: Mapping[Video, Arrays]
    ) -> None:
        # Picked rows stay in the order picked. The others have equal positions in all videos, and go in time order.
        order: slice | list[int] = slice(None)
        for video, result in self.results.items():
            positions = [*result.positions.get(stream, ()), *new_positions[video]]
            if not STREAMS[stream].is_picked:
                order = sorted(range(len(positions)), key=positions.__getitem__)
                positions.sort()
            result.positions[stream] = positions
        inputs = stack_as_tensors([rows_by_video[video] for video in self.results], self.model.device)
        classifier = self.model.classifier
        encoding = classifier.encode_stream(stream, **inputs, allow_bfloat16=True)
        if stream in self.encodings:
            encoding = self.encodings[stream].map_tensors(lambda old, new: torch.cat([old, new], 1), encoding)
            encoding = encoding.select_rows(order)
        self.encodings[stream] = encoding
        if stream == "global":
            self.tensors["features"] = self._append_tensor("features", inputs["features"])[:, order]
            self.tensors["delta"], self.tensors["wids"] = classifier.aggregate_positions(encoding)
        if stream == "objects":
            for video, result in self.results.items():
                result.object_count += int((rows_by_video[video]["scores"] > 0).sum())

    def _append_tensor(self, name: str, values: Tensor) -> Tensor:
        self.tensors[name] = torch.cat([self.tensors[name], values], 1) if name in self.tensors else values
        return self.tensors[name]

    def _pick_positions(self, previous: list[list[int]], count: int) -> list[list[int]]:
        """Return each video's first `count` picks of the frame selection policy, continuing from `previous`."""
        if self.picks:
            return [list(self.picks[video][:count]) for video in self.results]
        recipe = self.model.info.recipe
        features = self.tensors["features"]
        seen = next(iter(self.results.values())).seen
        wids = self.tensors["wids"] if recipe.saliency == "head" else compute_cosine_wids(features)
        picked = torch.tensor(previous, dtype=torch.long, device=features.device)
        return select_positions(features, wids, seen, count, picked, recipe.policy).tolist()

    def classify_step(self, step: Step, with_gates: bool) -> None:
        """Append this step's logits, and with `with_gates` its gate score, to each result."""
        model = self.model
        delta = self.tensors["delta"]
        logits, rho, _ = model.classifier.classify_encodings(self.encodings, model.find_nearest_step(step), delta)
        all_logits = self._append_tensor("logits", logits[:, None])
        all_rhos = self._append_tensor("rhos", rho[:, None])
        results = self.results.values()
        outputs = (values.cpu().numpy() for values in (logits, delta, rho))
        for result, video_logits, video_delta, video_rho in zip(results, *outputs, strict=True):
            result.logits.append(video_logits)
            result.deltas.append(video_delta)
            result.rhos.append(video_rho)
        if with_gates and model.gates:
            gate_scores = model.gates.compute_scores(all_logits, delta, all_rhos).tolist()
            for result, score in zip(results, gate_scores, strict=True):
                result.gate_scores.append(score)
        frame_vectors = self.encodings["global"].vectors
        if model.open_set_score and frame_vectors is not None:
            for result, score in zip(results, model.open_set_score(logits, mean(frame_vectors)).tolist(), strict=True):
                result.open_set_score = score


@torch.inference_mode()
def run_loop[Video](
    model: Model,
    provider: FeatureProvider[Video],
    videos: Iterable[Video],
    *,
    early_exit: bool = True,
    schedule: Sequence[Step] | None = None,
    picks: PositionsByVideo[Video] | None = None,
) -> dict[Video, LoopResult]:
    """Classify `videos` as one batch, requesting each position once. Those that cannot be read are omitted.

    `schedule` replaces the model's own, and runs without gates. `picks` replays earlier choices of the frame selection
    policy, since another device may break a near tie differently.
    """
    state = _LoopState(model, videos, picks)
    videos = list(state.results)
    steps = schedule or model.info.recipe.schedule
    final_positions = select_spaced_positions(model.info.recipe.frames.count, steps[-1].seen)
    exited: dict[Video, LoopResult] = {}
    for step_index, step in enumerate(steps):
        counts = model.info.drop_pruned_streams(step).position_counts
        for is_picked in (False, True):  # the policy picks from the `global` rows of the same step
            requests = state.plan_requests(
                {stream: count for stream, count in counts.items() if STREAMS[stream].is_picked == is_picked}
            )
            if requests:
                upcoming = {"global": dict.fromkeys(state.results, final_positions)}
                state.add_features(requests, provider.extract(requests, upcoming))
        if not state.results:
            break
        state.classify_step(step, with_gates=not schedule)
        if model.gates and early_exit and not schedule:
            threshold = float(model.gates.thresholds[step_index])
            exited |= {video: result for video, result in state.results.items() if result.gate_scores[-1] >= threshold}
            state.keep_videos(state.results.keys() - exited.keys())
    results = exited | state.results
    return {video: results[video] for video in videos if video in results}
