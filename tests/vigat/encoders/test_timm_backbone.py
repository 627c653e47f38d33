"""timm backbones and their region tokens, compared with timm's and open_clip's forward passes."""

from functools import partial

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from tqdm import tqdm

from pipeline import config
from tests.support.encoders import BOXES, compute_min_cosine, make_float32_runtime, preprocess_images, require_weights
from vigat.encoders.runtime import Runtime, get_fastest_dtype
from vigat.encoders.text import EVENT_PROMPTS
from vigat.encoders.timm_backbone import TimmBackbone, load_timm_model
from vigat.encoders.tokens import compute_coverage_bias
from vigat.errors import VigatError

pytestmark = pytest.mark.slow


@pytest.fixture
def create_random_vit(tmp_path, monkeypatch):
    """A function that saves random weights for a timm architecture with three blocks, and returns their settings."""
    monkeypatch.setattr(timm, "create_model", partial(timm.create_model, depth=3))

    def create_settings(name):
        torch.manual_seed(0)
        model = timm.create_model(name)
        for parameter in model.parameters():  # with the initial weights, attention has almost no effect
            parameter.data += 0.05 * torch.randn_like(parameter)
        path = tmp_path / "weights.safetensors"
        save_file(model.state_dict(), path)
        return config.load({"backbone": {"name": name, "weights": str(path)}}).backbone

    return create_settings


@pytest.mark.parametrize(
    "name", ["test_vit", "test_vit2", "test_vit3", "deit_tiny_distilled_patch16_224", "eva02_tiny_patch14_224"]
)
@torch.no_grad()
def test_frame_features_match_timm(name, photos, create_random_vit):
    settings = create_random_vit(name)
    backbone = TimmBackbone(settings, make_float32_runtime())
    features = [vector for vector, _ in backbone.encode_frames(photos)]
    expected = load_timm_model(settings).eval()(preprocess_images(backbone, photos))
    np.testing.assert_allclose(features, expected, atol=5e-3, rtol=2e-3)
    assert len(features[0]) == backbone.width
    if name != "test_vit":  # the only plain ViT among them
        with pytest.raises(VigatError, match="features=crops"):
            backbone.encode_frames(photos, return_kv_cache=True)


@pytest.mark.parametrize("name", ["test_vit", "deit3_small_patch16_224"])
@torch.no_grad()
def test_region_tokens_match_masked_forward_pass(name, photos, create_random_vit):
    settings = create_random_vit(name)
    backbone = TimmBackbone(settings, make_float32_runtime())
    [(frame_feature, kv_cache)] = backbone.encode_frames(photos[:1], return_kv_cache=True)
    [region_features] = backbone.encode_regions([(kv_cache, BOXES)])

    vit = load_timm_model(settings).eval()
    tokens = vit._pos_embed(vit.patch_embed(preprocess_images(backbone, photos[:1])))
    token_count = tokens.shape[1]
    tokens = torch.cat([tokens, tokens[:, :1].expand(-1, len(BOXES), -1)], 1)
    mask = torch.eye(token_count + len(BOXES)).log()
    mask[:token_count, :token_count] = 0
    mask[token_count:, 1:token_count] = compute_coverage_bias(torch.from_numpy(BOXES), vit.patch_embed.grid_size)
    for block in vit.blocks:
        tokens = block(tokens, attn_mask=mask)
    expected = vit.norm(tokens)[0]
    np.testing.assert_allclose(region_features, expected[token_count:], atol=5e-3)
    np.testing.assert_allclose(frame_feature, expected[0], atol=5e-3)


@torch.no_grad()
def test_clip_matches_open_clip_in_every_precision(photos, monkeypatch, capsys):
    import open_clip

    settings = config.load({"backbone": {"name": "vit_base_patch16_clip_quickgelu_224.openai"}}).backbone
    reference = open_clip.create_model(settings.text_tower, pretrained=str(require_weights(settings))).eval()
    backbone = TimmBackbone(settings, make_float32_runtime())
    expected = reference.encode_image(preprocess_images(backbone, photos))

    def encode_photos(backbone):
        features, kv_caches = zip(*backbone.encode_frames(photos, return_kv_cache=True), strict=True)
        return features, backbone.encode_regions([(kv_cache, BOXES[:3]) for kv_cache in kv_caches])

    features, regions = encode_photos(backbone)
    assert compute_min_cosine(features, expected) > 0.999
    if get_fastest_dtype(torch.device("cpu")) != torch.float32:
        half_features, half_regions = encode_photos(TimmBackbone(settings, Runtime.choose("cpu")))
        assert compute_min_cosine(half_features, expected) > 0.999
        assert compute_min_cosine(half_regions, regions) > 0.999
    # A whole ViT-B/16 has 17.6 GMACs. Here the last block updates only the class token.
    assert backbone.pass_gmacs() == pytest.approx(16.46, abs=0.02)

    monkeypatch.setattr("vigat.encoders.backbone.TEXT_BATCH_SIZE", 12)
    monkeypatch.setattr("vigat.encoders.backbone.tqdm", lambda *args, **kwargs: tqdm(*args, **kwargs | {"delay": 0}))
    name_vectors = backbone.embed_names(["officer", "flower", "temple"])
    progress = capsys.readouterr().err
    assert "class names" in progress
    assert "2/2" in progress
    tokens = open_clip.tokenize([prompt.format("officer") for prompt in EVENT_PROMPTS])
    assert compute_min_cosine(name_vectors[:1], reference.encode_text(tokens, normalize=True).mean(0)[None]) > 0.9999
    assert (np.array(features) @ name_vectors.T).argmax(1).tolist() == [0, 1, 2]
