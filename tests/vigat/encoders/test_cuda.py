"""Models and commands on a real GPU, compared with the CPU."""

import shutil

import numpy as np
import pytest
import torch

from pipeline import config
from tests.support.commands import run_command
from tests.support.encoders import BOXES, compute_min_cosine, make_float32_runtime, require_weights
from tests.support.tiny import read_predictions
from vigat.encoders.detector import Detr, FasterRcnn
from vigat.encoders.runtime import Runtime
from vigat.encoders.timm_backbone import TimmBackbone
from vigat.encoders.xclip import Xclip

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


def encode_images(backbone, images, crop_boxes):
    """Return the frame features and region features of `images`, and any crop features of the first image."""
    features, kv_caches = zip(*backbone.encode_frames(images, return_kv_cache=True), strict=True)
    regions = backbone.encode_regions([(kv_cache, BOXES[:3]) for kv_cache in kv_caches])
    crops = backbone.encode_crops([(images[0], box) for box in crop_boxes])
    return [*features, *np.concatenate(regions), *crops]


def assert_cuda_matches_cpu(backbone_class, settings, cuda_runtime, images, crop_boxes=()):
    expected = encode_images(backbone_class(settings, make_float32_runtime()), images, crop_boxes)
    actual = encode_images(backbone_class(settings, cuda_runtime), images, crop_boxes)
    assert compute_min_cosine(actual, expected) > 0.999


@pytest.mark.parametrize(("precision", "compile"), [("float16", False), ("auto", False), ("auto", True)])
def test_xclip_on_cuda_matches_cpu(precision, compile, caplog):
    settings = config.load({}).backbone
    require_weights(settings)
    images = list(np.random.default_rng(0).integers(0, 256, (5, 240, 320, 3), np.uint8))
    assert_cuda_matches_cpu(Xclip, settings, Runtime.choose("cuda", precision, compile=compile), images)
    assert "torch.compile failed" not in caplog.text


@pytest.mark.parametrize("precision", ["float16", "auto"])
@pytest.mark.parametrize("compile", [False, True])
def test_timm_backbone_on_cuda_matches_cpu(tiny_settings, photos, precision, compile):
    runtime = Runtime.choose("cuda", precision, compile=compile)
    assert_cuda_matches_cpu(TimmBackbone, config.load(tiny_settings).backbone, runtime, photos, BOXES[:3])


@pytest.mark.parametrize("precision", ["float16", "auto"])
@pytest.mark.parametrize("compile", [False, True])
def test_detectors_on_cuda_return_boxes(tiny_settings, faster_rcnn, photos, precision, compile):
    runtime = Runtime.choose("cuda", precision, compile=compile)
    for detector in (Detr(config.load(tiny_settings).detector, runtime), FasterRcnn(faster_rcnn[1], runtime)):
        assert all(detections.scores[0] > 0 for detections in detector.detect(photos))


def test_cuda_trained_model_predicts_same_labels_on_cpu(reference_run, colour_dataset):
    expected = read_predictions(reference_run[1])
    result = run_command("predict", colour_dataset / "val", "--model", reference_run[1]["model"], "--devices", "cpu")
    assert [row["label"] for row in result["predictions"]] == [row["label"] for row in expected]


def test_cuda_extracted_cache_is_reused_on_cpu(recordings_run, tmp_path):
    workdir = shutil.copytree(recordings_run[0], tmp_path / "work")
    result = run_command("run", "--workdir", workdir, "--devices", "cpu", "--set", "seed=1")
    assert not any(result["computed"].values())
    assert result["timelines"]["f1_50"] == 100
