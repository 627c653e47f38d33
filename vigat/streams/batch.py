"""The decoded frames that streams compute their features from."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from vigat.encoders.pretrained import Pretrained
from vigat.errors import VideoError
from vigat.video.borders import crop_to_area
from vigat.video.requests import Bursts, FrameRequest, Frames
from vigat.video.source import VideoSource

if TYPE_CHECKING:
    from torch import Tensor

type Frame = tuple[VideoSource, int]  # a video, and one of its sampled positions
type DecodingPass = Future[list[Frames | Bursts]]


class FrameBatch:
    """Holds the decoders' results for several videos, beside the pretrained models. It never starts a decoder.

    FeatureExtractor fills it, and passes it to `Stream.compute`.
    """

    def __init__(self, pretrained: Pretrained) -> None:
        self.pretrained = pretrained
        # For each request, the pass that serves it and its index among that pass's results.
        self._passes: dict[VideoSource, dict[FrameRequest, tuple[DecodingPass, int]]] = {}
        self._kv_caches: dict[Frame, Tensor] = {}

    def has_request(self, source: VideoSource, request: FrameRequest) -> bool:
        return request in self._passes.get(source, ())

    def list_requests(self, source: VideoSource) -> list[FrameRequest]:
        return list(self._passes.get(source, ()))

    def add_pass(self, source: VideoSource, requests: Sequence[FrameRequest], decoding_pass: DecodingPass) -> None:
        passes = self._passes.setdefault(source, {})
        passes.update({request: (decoding_pass, index) for index, request in enumerate(requests)})

    def wait_for_requests(self, source: VideoSource, requests: Iterable[FrameRequest]) -> str | None:
        """Block until `requests` are decoded. Return the reason if the video cannot be read."""
        for request in requests:
            decoding_pass, _ = self._passes[source][request]
            # The error is not raised, because its traceback would keep this whole batch in memory.
            if isinstance(error := decoding_pass.exception(), VideoError):
                return str(error)
        return None

    def release_source(self, source: VideoSource) -> None:
        self._passes.pop(source, None)
        self._kv_caches = {frame: kv_cache for frame, kv_cache in self._kv_caches.items() if frame[0] != source}

    def get_result(self, source: VideoSource, request: FrameRequest) -> Frames | Bursts:
        decoding_pass, index = self._passes[source][request]
        return decoding_pass.result()[index]

    def get_bursts(self, source: VideoSource, request: FrameRequest) -> Bursts:
        bursts = self.get_result(source, request)
        assert isinstance(bursts, Bursts)
        return bursts

    def get_frame(self, frame: Frame) -> Frames:
        """Return one frame's image, borders included, with its number and time."""
        source, position = frame
        decoded = self.get_result(source, FrameRequest((position,)))
        assert isinstance(decoded, Frames)
        return decoded

    def pixels(self, frames: Sequence[Frame]) -> list[np.ndarray]:
        """Return each frame's height×width×3 RGB image without any black borders, which is what models see."""
        return [crop_to_area(decoded.images[0], decoded.area) for decoded in map(self.get_frame, frames)]

    def map_distinct_frames(
        self, encode: Callable[[Sequence[Frame]], Sequence[np.ndarray] | np.ndarray], frames: Sequence[Frame]
    ) -> np.ndarray:
        """Return the n×D result of `encode(frames)`, which is called with only the first of any identical images."""
        keys = [
            (decoded.images.shape, decoded.area, xxhash.xxh3_128_digest(np.ascontiguousarray(decoded.images).data))
            for decoded in map(self.get_frame, frames)
        ]
        first_frames: dict[object, Frame] = {}
        for key, frame in zip(keys, frames, strict=True):
            first_frames.setdefault(key, frame)
        features = dict(zip(first_frames, encode(list(first_frames.values())), strict=True))
        return np.stack([features[key] for key in keys])

    def encode_frames(self, frames: Sequence[Frame]) -> np.ndarray:
        """Return the backbone's n×D features. Keys and values are kept for `encode_regions`, while they fit."""
        recipe = self.pretrained.recipe
        uses_regions = recipe.uses_objects and recipe.objects.features == "regions"
        free_count = max(0, self._count_kv_cache_slots() - len(self._kv_caches)) if uses_regions else 0
        features = self._run_backbone(frames[:free_count], keep_kv_cache=True)
        features += self._run_backbone(frames[free_count:], keep_kv_cache=False)
        return np.stack(features)

    def encode_regions(self, frames: Sequence[Frame], boxes: np.ndarray) -> np.ndarray:
        """Return the n×K×D region features of n×K×4 `boxes`."""
        registers = self.pretrained.recipe.objects.registers
        chunk_size = max(1, self._count_kv_cache_slots())
        features = []
        for start in range(0, len(frames), chunk_size):
            chunk = slice(start, start + chunk_size)
            self._run_backbone([frame for frame in frames[chunk] if frame not in self._kv_caches], keep_kv_cache=True)
            kv_caches = [self._kv_caches[frame] for frame in frames[chunk]]
            # Within the memory limit they are kept, since an explanation reads a frame's objects and its windows.
            for frame in frames[chunk] if len(self._kv_caches) > chunk_size else ():
                del self._kv_caches[frame]
            features += self.pretrained.backbone.encode_regions(
                list(zip(kv_caches, boxes[chunk], strict=True)), registers
            )
        return np.stack(features)

    def _count_kv_cache_slots(self) -> int:
        return self.pretrained.runtime.max_kv_cache_bytes // self.pretrained.backbone.kv_cache_bytes

    def _run_backbone(self, frames: Sequence[Frame], keep_kv_cache: bool) -> list[np.ndarray]:
        outputs = self.pretrained.backbone.encode_frames(self.pixels(frames), keep_kv_cache)
        for frame, (_, kv_cache) in zip(frames, outputs, strict=True):
            if kv_cache is not None:
                self._kv_caches[frame] = kv_cache
        return [features for features, _ in outputs]
