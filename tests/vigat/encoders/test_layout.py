"""The convolutional features of the `layout` stream."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from pipeline import config
from tests.support.encoders import compute_min_cosine, make_float32_runtime, require_weights
from tests.support.fake_cuda import CUDA, make_fake_mode, move_to_fake_cuda
from tests.support.motion_scenes import render_scene
from vigat.encoders import layout
from vigat.encoders.cell_grids import LAYOUT_GRID
from vigat.encoders.pixels import resize_frames
from vigat.encoders.resnet import IMAGENET_NORMALIZATION
from vigat.errors import VigatError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pretrained_encoder():
    settings = config.load({}).layout
    require_weights(settings)
    return layout.LayoutEncoder(settings, make_float32_runtime())


@pytest.fixture
def tiny_encoder(tiny_settings):
    return layout.LayoutEncoder(config.load(tiny_settings).layout, make_float32_runtime())


def test_features_equal_third_stage_of_unfused_network(pretrained_encoder, photos):
    import timm

    network = timm.create_model("resnet18")
    timm.models.load_checkpoint(network, str(require_weights(config.load({}).layout)))
    images = resize_frames(photos, layout.INPUT_SIZE, "bilinear", torch.device("cpu"))
    with torch.no_grad():
        inputs = pretrained_encoder.normalise(layout.standardize_frames(images))
        [feature_maps] = network.eval().forward_intermediates(inputs, indices=[3], intermediates_only=True)
    expected = functional.adaptive_avg_pool2d(feature_maps, (3, 4)).sqrt().permute(0, 2, 3, 1)
    actual = np.stack(pretrained_encoder.encode_frames(photos))
    assert actual.dtype == np.float16
    assert timm.models.get_pretrained_cfg("resnet18.a1_in1k").to_dict().items() >= IMAGENET_NORMALIZATION.items()
    np.testing.assert_allclose(actual.reshape(-1, *LAYOUT_GRID), expected, atol=3e-3)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in pretrained_encoder.model.modules())
    assert pretrained_encoder.count_frame_gmacs() == pytest.approx(1.08, abs=0.02)


def test_dimmed_frame_has_nearly_same_features(pretrained_encoder, photos):
    lit = pretrained_encoder.encode_frames(photos)
    dimmed = pretrained_encoder.encode_frames([(photo * 0.15).round().astype(np.uint8) for photo in photos])
    assert compute_min_cosine(dimmed, lit) > 0.98
    assert compute_min_cosine(lit[:1], lit[1:2]) < 0.9


@pytest.mark.parametrize(("row", "column"), [(0, 3), (2, 1)])
def test_local_change_is_largest_in_its_own_cell(tiny_encoder, row, column):
    image = render_scene(0, 0)[:168]
    changed_image = image.copy()
    patch = changed_image[56 * row + 8 : 56 * row + 48, 56 * column + 8 : 56 * column + 48]
    patch[:] = (255, 0, 0)
    before, after = tiny_encoder.encode_frames([image, changed_image])
    changes = np.abs(after - before).astype(float).reshape(LAYOUT_GRID).sum(-1)
    assert np.unravel_index(changes.argmax(), changes.shape) == (row, column)


def test_low_contrast_is_not_amplified_to_full_contrast():
    noise = 10 + torch.randn(1, 3, 32, 32, generator=torch.manual_seed(0))
    standardized = layout.standardize_frames(torch.cat([noise, torch.zeros_like(noise)]))
    assert standardized[0].std() == pytest.approx(layout.TARGET_STD / layout.MIN_STD, rel=0.05)
    assert (standardized[1] == layout.TARGET_MEAN).all()


@torch.no_grad()
def test_features_stay_on_cuda(tiny_encoder):
    fake_mode = make_fake_mode()
    move_to_fake_cuda(tiny_encoder.model, fake_mode)
    move_to_fake_cuda(tiny_encoder.normalise, fake_mode)
    with fake_mode:
        features = tiny_encoder.encode_pixels(torch.empty(2, 3, *layout.INPUT_SIZE, dtype=torch.uint8, device=CUDA))
    assert features.device == CUDA
    assert features.shape == (2, LAYOUT_GRID.size)


def test_wrong_name_or_weights_error_names_layout_section(tiny_settings):
    with pytest.raises(VigatError, match=r"layout\.name: timm has no pretrained .* 'resnet18\.a1_in1k'"):
        layout.LayoutEncoder(config.load({"layout": {"name": "resnet18.a1_in1"}}).layout, make_float32_runtime())
    wrong_weights = tiny_settings["layout"] | {"weights": tiny_settings["detector"]["weights"] + "/config.json"}
    with pytest.raises(VigatError, match=r"does not load as test_resnet.*layout\.name"):
        layout.LayoutEncoder(config.load({"layout": wrong_weights}).layout, make_float32_runtime())
