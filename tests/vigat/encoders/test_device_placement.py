"""Backbones and detectors create every tensor on their own device, checked with fake CUDA tensors."""

import pytest
import torch

from pipeline import config
from tests.support.encoders import require_weights
from tests.support.fake_cuda import CUDA, make_fake_mode, move_to_fake_cuda
from vigat.encoders import pixels
from vigat.encoders.pretrained import Pretrained
from vigat.encoders.runtime import Runtime


@pytest.fixture
def fake_mode(monkeypatch):
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: "DEFAULT")  # disables PackedLinear
    return make_fake_mode()


def test_fake_mode_detects_device_mismatch(fake_mode):
    with fake_mode, pytest.raises(RuntimeError, match="device"):
        torch.empty(3, device=CUDA) + torch.zeros(3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "section"), [("timm", "backbone"), ("xclip", "backbone"), ("siglip", "second")]
)
@torch.no_grad()
def test_image_tower_outputs_stay_on_cuda(fake_mode, tiny_settings, architecture, section):
    recipe = config.load(tiny_settings if architecture == "timm" else {"recipe": "accurate"}).method
    require_weights(getattr(recipe, section))
    tower = getattr(Pretrained(recipe, Runtime.choose("cpu", "bfloat16")), section).tower
    for value in vars(tower).values():
        if isinstance(value, torch.nn.Module):
            move_to_fake_cuda(value, fake_mode)
    with fake_mode:
        images = torch.empty(2, 3, 90, 120, dtype=torch.uint8, device=CUDA)
        features, kv_caches = tower.encode(pixels._resize_tensor(images, tower.size, "bilinear"), keep=True)
        regions = tower.regions(kv_caches, torch.empty(2, 5, 4, device=CUDA))
    assert features.device == regions.device == CUDA
    assert regions.shape == (2, 5, tower.width)
    assert kv_caches[0].numel() == tower.memory_values


@pytest.mark.slow
@torch.no_grad()
def test_cuda_detector_returns_candidates_on_cpu(fake_mode, tiny_settings):
    detector = Pretrained(config.load(tiny_settings).method, Runtime.choose("cpu", "bfloat16")).detector
    move_to_fake_cuda(detector.model, fake_mode)
    move_to_fake_cuda(detector.normalise, fake_mode)
    with fake_mode:
        candidates = detector.candidates(torch.empty(2, 3, 64, 96, dtype=torch.uint8, device=CUDA))
    assert len(candidates) == 2
    assert {tensor.device.type for image_candidates in candidates for tensor in image_candidates} == {"cpu"}
