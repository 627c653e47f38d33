"""The object detector interface, with implementations for DETR and Faster R-CNN."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_convert, nms

from vigat.encoders import pixels, weights
from vigat.encoders.batch_norms import fold_batch_norms
from vigat.encoders.catalogue import FASTER_RCNN_RELEASE
from vigat.encoders.macs import count_gmacs
from vigat.encoders.runtime import Runtime
from vigat.errors import VigatError
from vigat.settings import DetectorSettings

RESNET_STRIDE = 32
MAX_ASPECT_RATIO = 4
PIXELS_PER_BATCH_SLOT = 320 * 448  # a detector input of this area counts as one image of `Runtime.batch_size`


class Detections(NamedTuple):
    """One frame's K boxes, by descending score. Padding has score 0. The field names are keys in the cache."""

    boxes: np.ndarray  # K×4: left, top, right, bottom, as fractions of the frame
    scores: np.ndarray  # K
    labels: np.ndarray  # K indices into `Detector.names`


class Detector(ABC):
    """The base class of detectors. A subclass sets `names`, and implements `load` and `candidates`."""

    names: list[str]  # the class names, by label index

    def __init__(self, settings: DetectorSettings, runtime: Runtime) -> None:
        self.settings = settings
        self.runtime = runtime
        with weights.translate_load_errors(settings):
            self.load(weights.locate_weights(settings)[0])

    @abstractmethod
    def load(self, path: Path) -> None:
        """Load the model from the weights file at `path`."""

    @abstractmethod
    def candidates(self, inputs: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Return (N×4 boxes, N scores, N labels) for each image of B×3×H×W `inputs`, whose values are 0 to 255.

        The tensors are on the CPU, and boxes are fractions of the image. The caller applies non-maximum suppression.
        """

    def detect(self, images: Sequence[np.ndarray]) -> list[Detections]:
        """Return the top `settings.max_objects` boxes of each H×W×3 image, independently of the other images."""
        # Padding to a common shape would change the boxes, so a batch holds only images of one input size.
        indices_by_size: dict[tuple[int, int], list[int]] = defaultdict(list)
        for index, image in enumerate(images):
            indices_by_size[self._compute_input_size(image)].append(index)
        detections: dict[int, Detections] = {}
        item_cost = max(1, int(np.prod(self.settings.size)) // PIXELS_PER_BATCH_SLOT)
        for indices in indices_by_size.values():
            results = self.runtime.map_batches(self._detect_batch, [images[index] for index in indices], item_cost)
            detections.update(zip(indices, results, strict=True))
        return [detections[index] for index in range(len(images))]

    def pass_gmacs(self) -> float:
        """Return the GMACs of the forward pass over one frame."""
        noise = np.random.default_rng(0).integers(0, 256, (*self.settings.size, 3), np.uint8)
        return count_gmacs(lambda: self.detect([noise]))

    def _compute_input_size(self, image: np.ndarray) -> tuple[int, int]:
        """Return a height and width with `image`'s aspect ratio and `settings.size`'s area, so that cost is uniform."""
        area = np.prod(self.settings.size)
        aspect_ratio = np.clip(image.shape[1] / image.shape[0], 1 / MAX_ASPECT_RATIO, MAX_ASPECT_RATIO)
        height, width = (
            max(1, round(np.sqrt(area * ratio) / RESNET_STRIDE)) * RESNET_STRIDE
            for ratio in (1 / aspect_ratio, aspect_ratio)
        )
        return height, width

    def _detect_batch(self, images: Sequence[np.ndarray]) -> list[Detections]:
        inputs = pixels.resize_frames(images, self._compute_input_size(images[0]), "bilinear", self.runtime.device)
        return [select_top_boxes(*candidates, self.settings) for candidates in self.candidates(inputs)]


def select_top_boxes(boxes: Tensor, scores: Tensor, labels: Tensor, settings: DetectorSettings) -> Detections:
    """Return the top `settings.max_objects` of N×4 `boxes` after class-agnostic non-maximum suppression.

    Boxes are clamped to the frame, those with no area or a score of 0 are dropped, and the result is zero-padded.
    """
    if not (boxes.isfinite().all() and scores.isfinite().all()):
        raise VigatError(
            f"Detector {settings.name} returned boxes or scores that are not finite. "
            "Check its weights, or use --set compute.precision=float32."
        )
    boxes = boxes.clamp(0, 1)
    is_valid = (boxes[:, 2:] > boxes[:, :2]).all(1) & (scores > 0)
    boxes, scores, labels = (values[is_valid] for values in (boxes, scores, labels))
    count = settings.max_objects
    top_indices = nms(boxes, scores, settings.max_overlap)[:count]
    detections = Detections(np.zeros((count, 4), np.float32), np.zeros(count, np.float32), np.zeros(count, np.int16))
    for padded, values in zip(detections, (boxes, scores, labels), strict=True):
        padded[: len(top_indices)] = values[top_indices].numpy()
    return detections


class Detr(Detector):
    def load(self, path: Path) -> None:
        from transformers import DetrForObjectDetection
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self.model = DetrForObjectDetection.from_pretrained(path.parent)
        names_by_label = self.model.config.id2label
        self.names = [names_by_label[label] for label in range(len(names_by_label))]
        preprocessing = json.loads(path.with_name("preprocessor_config.json").read_text())
        self.normalise = pixels.Normalise(preprocessing["image_mean"], preprocessing["image_std"], self.runtime.device)
        fold_batch_norms(self.model)
        self.runtime.prepare(self.model.to(memory_format=torch.channels_last).model)
        # The heads stay in float32: half precision would quantise box coordinates to steps of several pixels.
        for head in (self.model.class_labels_classifier, self.model.bbox_predictor):
            head.to(self.runtime.device)

    def candidates(self, inputs: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        inputs = self.normalise(inputs).to(self.runtime.dtype, memory_format=torch.channels_last)
        queries = self.model.model(pixel_values=inputs).last_hidden_state.float()
        probabilities = self.model.class_labels_classifier(queries).softmax(-1)
        scores, labels = probabilities[..., :-1].cpu().max(-1)  # the last class is "no object"
        boxes = box_convert(self.model.bbox_predictor(queries).sigmoid().cpu(), "cxcywh", "xyxy")
        return list(zip(boxes, scores, labels, strict=True))


class FasterRcnn(Detector):
    def load(self, path: Path) -> None:
        from torchvision.models.detection import FasterRCNN, FasterRCNN_ResNet50_FPN_Weights
        from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

        self.names = FasterRCNN_ResNet50_FPN_Weights[FASTER_RCNN_RELEASE].meta["categories"]
        state_dict = torch.load(path, map_location="cpu", weights_only=True)
        backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None)
        # With a positive score threshold, most frames would have fewer than `max_objects` boxes.
        self.model = FasterRCNN(backbone, len(self.names), box_score_thresh=0.0, box_detections_per_img=100)
        self.model.load_state_dict(state_dict)
        self.model.transform.resize = lambda image, target: (image, target)  # the inputs are already resized
        for layer in self.model.modules():
            if "FrozenBatchNorm" in type(layer).__name__:
                layer.eps = 0.0  # torchvision's value for FASTER_RCNN_RELEASE
        fold_batch_norms(self.model)
        self.model.eval().to(self.runtime.device, memory_format=torch.channels_last)
        # Box arithmetic needs float32, so only the expensive modules run in the runtime's dtype.
        for module in (self.model.backbone, self.model.rpn.head, self.model.roi_heads.box_head):
            self.runtime.prepare(module)
            module.register_forward_pre_hook(lambda _, inputs: _cast_tensors(inputs, self.runtime.dtype))
            module.register_forward_hook(lambda _, __, output: _cast_tensors(output, torch.float32))

    def candidates(self, inputs: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        height, width = inputs.shape[2:]
        box_scale = torch.tensor([width, height, width, height])
        return [
            (output["boxes"].cpu() / box_scale, output["scores"].cpu(), output["labels"].cpu())
            for output in self.model(list(inputs / 255))
        ]


def _cast_tensors(tensors: Any, dtype: torch.dtype) -> Any:
    """Return a nested container of tensors with each one cast to `dtype`."""
    return torch.utils._pytree.tree_map(lambda tensor: tensor.to(dtype), tensors)
