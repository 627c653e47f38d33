"""Box selection, DETR and Faster R-CNN."""

import numpy as np
import pytest
import torch
from PIL import Image

from pipeline import config
from tests.support.encoders import make_float32_runtime, require_weights
from vigat.encoders.detector import Detr, FasterRcnn, _cast_tensors, select_top_boxes
from vigat.encoders.runtime import Runtime


def test_top_boxes_are_deduplicated_clamped_and_padded():
    boxes = torch.tensor([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.52], [0.5, 0.5, 1.2, 1], [0.3, 0.3, 0.3, 0.6]])
    settings = config.load({"detector": {"max_objects": 3}}).detector
    detections = select_top_boxes(boxes, torch.tensor([0.5, 0.75, 0.25, 1]), torch.arange(4), settings)
    assert detections.scores.tolist() == [0.75, 0.25, 0]
    assert detections.labels.tolist() == [1, 2, 0]
    assert detections.boxes[1].tolist() == [0.5, 0.5, 1, 1]
    assert not select_top_boxes(boxes[:0], torch.zeros(0), torch.zeros(0), settings).scores.any()


def test_nested_tensors_are_cast_with_private_pytree_api():
    assert _cast_tensors({"boxes": [torch.ones(1)]}, torch.float16)["boxes"][0].dtype == torch.float16


@pytest.mark.slow
@torch.no_grad()
def test_faster_rcnn_matches_torchvision(faster_rcnn, photos):
    reference, settings = faster_rcnn
    image = np.array(Image.fromarray(photos[0]).resize((128, 96)))
    [expected] = reference([torch.from_numpy(image).permute(2, 0, 1) / 255])
    detector = FasterRcnn(settings, make_float32_runtime())
    [detections] = detector.detect([image])
    np.testing.assert_allclose(detections.scores, expected["scores"], rtol=1e-3)
    np.testing.assert_allclose(detections.boxes[:5] * [128, 96, 128, 96], expected["boxes"][:5], atol=0.1)
    half_detector = FasterRcnn(settings, Runtime.choose("cpu", "bfloat16"))
    half_detector.model.rpn._post_nms_top_n["testing"] = 20  # most processors emulate bfloat16, slowly
    assert (half_detector.detect([image])[0].scores > 0).all()
    assert detector.pass_gmacs() > 5


@pytest.mark.slow
def test_boxes_are_independent_of_other_images_in_batch(tiny_settings, photos):
    detector = Detr(config.load(tiny_settings).detector, make_float32_runtime())
    for photo, batched_detections in zip(photos, detector.detect(photos), strict=True):
        np.testing.assert_allclose(detector.detect([photo])[0].boxes, batched_detections.boxes, atol=1e-4)


@pytest.mark.slow
def test_pretrained_detr_detects_person_and_tie(photos):
    settings = config.load({}).detector
    require_weights(settings)
    detector = Detr(settings, Runtime.choose("cpu"))
    [detections] = detector.detect(photos[:1])
    assert {detector.names[label] for label in detections.labels[detections.scores > 0.9]} == {"person", "tie"}
