"""The attention bias of region tokens, and their use of register tokens."""

import pytest
import timm
import torch

from pipeline import config
from tests.support.encoders import make_float32_runtime
from vigat.encoders.tokens import TokenEncoder, compute_coverage_bias
from vigat.streams import STREAMS


def test_coverage_bias_is_log_of_relative_overlap():
    coverage = compute_coverage_bias(torch.tensor([0.25, 0, 1, 0.5]), (2, 2)).exp()
    assert coverage.tolist() == [0.5, 1, 0, 0]


@torch.no_grad()
def test_full_frame_region_needs_registers_to_match_frame_feature():
    torch.manual_seed(0)
    vit = timm.create_model("test_vit", reg_tokens=4, num_classes=0, depth=1)
    vit.reg_token.normal_(std=5)
    encoder = TokenEncoder(vit, make_float32_runtime())
    features, kv_cache = encoder(torch.randn(1, 3, 160, 160), keep=True)
    boxes = torch.tensor([[[0.0, 0, 1, 1]]])
    assert encoder.regions(kv_cache, boxes, registers=True)[0].numpy() == pytest.approx(features.numpy(), abs=1e-4)
    assert encoder.regions(kv_cache, boxes)[0].numpy() != pytest.approx(features.numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "has_registers"), [("vit_base_patch14_reg4_dinov2", True), ("vit_base_patch16_224.augreg2_in21k", False)]
)
def test_registers_setting_changes_fingerprint_only_for_register_models(name, has_registers):
    enabled, disabled = (
        STREAMS["objects"].settings(config.load({"backbone": {"name": name}, "objects": {"registers": registers}}))
        for registers in (True, False)
    )
    assert (enabled != disabled) == has_registers


def test_private_timm_position_embedding_exists():
    assert timm.create_model("test_vit", depth=1)._pos_embed(torch.zeros(1, 10, 10, 64)).shape == (1, 101, 64)
