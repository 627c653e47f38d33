"""The backbone interface: it embeds frames, crops, regions and class names in one D-dimensional space.

Boxes are (left, top, right, bottom), as fractions of the frame's width and height.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from vigat.encoders import pixels, weights
from vigat.encoders.runtime import Runtime
from vigat.encoders.text import EVENT_PROMPTS, compute_name_vectors
from vigat.errors import VigatError
from vigat.settings import BackboneSettings

TEXT_BATCH_SIZE = 64


class ImageTower(Protocol):
    """The image encoder of a backbone. Users implement this protocol, so its names are fixed.

    A frame's `memory` is its key-value (KV) cache, from which `regions` computes the features of boxes without a
    second pass over the pixels.
    """

    size: tuple[int, int]  # the input's height and width
    interpolation: str  # the mode of `torch.nn.functional.interpolate` that resizes frames to `size`
    width: int  # the feature dimension, D
    memory_values: int  # the number of elements in one frame's KV cache

    def encode(self, images: Tensor, keep: bool) -> tuple[Tensor, Tensor | None]:
        """Return B×D features of B×3×H×W `images` with values from 0 to 255, and their KV caches if `keep` is set."""
        ...

    def regions(self, memory: Tensor, boxes: Tensor, registers: bool = False) -> Tensor:
        """Return B×K×D features of B×K×4 `boxes`, from the KV caches of B frames in `memory`.

        If `registers` is set, the regions also attend to the model's register tokens.
        """
        ...


class Backbone(ABC):
    """The base class of backbones. A subclass provides an image tower, and optionally a text tower through `embed`.

    Each tower is loaded on first use.
    """

    logit_scale: float  # the factor that converts the cosine similarity of a frame and a class name to a logit

    def __init__(self, settings: BackboneSettings, runtime: Runtime) -> None:
        self.settings = settings
        self.runtime = runtime
        self._tower: ImageTower | None = None
        self._load_lock = Lock()

    @abstractmethod
    def load_image_tower(self) -> ImageTower: ...

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return the N×D embeddings of N `texts`. A backbone with a text tower overrides this."""
        raise VigatError(
            f"Backbone {self.settings.name} has no text tower, so it cannot embed class names. "
            "Use the default backbone."
        )

    @cached_property
    def weights_file(self) -> Path:
        return weights.locate_weights(self.settings)[0]

    @property
    def tower(self) -> ImageTower:
        with self._load_lock:
            if self._tower is None:
                with weights.translate_load_errors(self.settings):
                    self._tower = self.load_image_tower()
        return self._tower

    @property
    def width(self) -> int:
        """The feature dimension, D."""
        return self.tower.width

    @property
    def kv_cache_bytes(self) -> int:
        """The size of one frame's KV cache."""
        return self.tower.memory_values * self.runtime.dtype.itemsize

    def encode_frames(
        self, images: Sequence[np.ndarray], return_kv_cache: bool = False
    ) -> list[tuple[np.ndarray, Tensor | None]]:
        """Return (feature vector, KV cache) for each H×W×3 image. The cache is None unless `return_kv_cache` is set."""
        tower = self.tower

        def encode_batch(batch: Sequence[np.ndarray]) -> list[tuple[np.ndarray, Tensor | None]]:
            inputs = pixels.resize_frames(batch, tower.size, tower.interpolation, self.runtime.device)
            features, kv_caches = tower.encode(inputs, return_kv_cache)
            return [
                (vector, None if kv_caches is None else kv_caches[index])
                for index, vector in enumerate(self._export_features(features))
            ]

        return self.runtime.map_batches(encode_batch, images)

    def encode_crops(self, crops: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
        """Return a feature vector for each (H×W×3 image, box), from a full forward pass over the box's pixels."""
        tower = self.tower

        def encode_batch(batch: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
            inputs = pixels.crop_frames(batch, tower.size, self.runtime.device)
            features, _ = tower.encode(inputs, keep=False)
            return self._export_features(features)

        return self.runtime.map_batches(encode_batch, crops)

    def encode_regions(self, frames: Sequence[tuple[Tensor, np.ndarray]], registers: bool = False) -> list[np.ndarray]:
        """Return K×D features for each (KV cache from `encode_frames`, K×4 boxes)."""

        def encode_batch(batch: Sequence[tuple[Tensor, np.ndarray]]) -> np.ndarray:
            kv_caches = torch.stack([kv_cache for kv_cache, _ in batch])
            boxes = torch.as_tensor(np.stack([frame_boxes for _, frame_boxes in batch]), device=kv_caches.device)
            return self._export_features(self.tower.regions(kv_caches, boxes, registers))

        return self.runtime.map_batches(encode_batch, frames)

    def embed_names(self, names: Sequence[str], prompts: Sequence[str] = EVENT_PROMPTS) -> np.ndarray:
        """Return N×D unit vectors for N class `names`, each averaged over the templates in `prompts`."""
        with weights.translate_load_errors(self.settings):
            return compute_name_vectors(self.embed, names, prompts)

    @torch.inference_mode()
    def run_text_tower(self, tower: nn.Module, tokens: Tensor) -> np.ndarray:
        """Return the N×D output of `tower` for N×length token ids, computed in batches with a progress bar."""
        tower.eval().to(self.runtime.device, self.runtime.dtype)
        batches = tqdm(tokens.split(TEXT_BATCH_SIZE), "class names", unit="batch", delay=2, mininterval=1)
        return torch.cat([tower(batch.to(self.runtime.device)) for batch in batches]).float().cpu().numpy()

    def pass_gmacs(self) -> float:
        """Return the GMACs of the forward pass over one frame."""
        from vigat.encoders.macs import count_gmacs

        image = self._make_black_image()
        return count_gmacs(lambda: self.encode_frames([image]))

    def region_gmacs(self, count: int) -> float:
        """Return the GMACs of `count` regions of one frame whose KV cache exists."""
        from vigat.encoders.macs import count_gmacs

        [(_, kv_cache)] = self.encode_frames([self._make_black_image()], return_kv_cache=True)
        assert kv_cache is not None
        return count_gmacs(lambda: self.encode_regions([(kv_cache, np.zeros((count, 4), np.float32))]))

    def _make_black_image(self) -> np.ndarray:
        return np.zeros((*self.tower.size, 3), np.uint8)

    def _export_features(self, features: Tensor) -> np.ndarray:
        return self.runtime.export_features(features, f"Backbone {self.settings.name}")
