"""Sampling with a region of the frame."""

import numpy as np
import pytest

from pipeline import config
from tests.support.video_files import make_numbered_image, read_frame_numbers, write_video
from vigat.errors import VigatError
from vigat.video.borders import crop_to_area
from vigat.video.requests import Burst, FrameRequest, SamplingOptions
from vigat.video.sampling import Sampler, run_in_process

TOP_RIGHT_TILE = (0.5, 0, 1, 0.5)


def return_images(images, times):
    return images


@pytest.fixture(scope="module")
def tiled_video(tmp_path_factory):
    """A 2×2 view of 128×96 pixels, whose top right tile is numbered. The other tiles are green."""
    images = np.full((10, 96, 128, 3), (0, 255, 0), np.uint8)
    images[:, :48, 64:] = [make_numbered_image(number) for number in range(10)]
    return write_video(tmp_path_factory.mktemp("tiles") / "tiles.mp4", images=images)


def test_max_side_limits_the_region_and_not_the_frame(tiled_video):
    options = SamplingOptions(max_side=32, region=TOP_RIGHT_TILE)
    frames = Sampler(run_in_process).read_frames(tiled_video, 2, None, options)
    crops = crop_to_area(frames.images, frames.area)
    assert (frames.area, crops.shape[1]) == (TOP_RIGHT_TILE, 32)
    assert read_frame_numbers(crops) == [2, 7]


@pytest.mark.parametrize(("side", "expected_size"), [(32, (32, 32)), (200, (200, 200)), (None, (48, 64))])
def test_bursts_show_only_the_region(tiled_video, side, expected_size):
    request = FrameRequest((0,), Burst(side, 0.04, f"{__name__}:return_images"))
    [bursts] = Sampler(run_in_process).read_requests(tiled_video, 1, [request], SamplingOptions(region=TOP_RIGHT_TILE))
    assert bursts.descriptors.shape == (1, 3, *expected_size, 3)
    assert read_frame_numbers(bursts.descriptors[0]) == [4, 5, 6]


def test_whole_frame_region_has_the_fingerprint_of_no_region():
    assert config.load({"frames": {"region": [0, 0, 1, 1]}}).frames == config.load({}).frames


@pytest.mark.parametrize(
    ("region", "message"),
    [([0, 0, 320, 240], "not as pixels"), ([0.5, 0, 0.5, 1], "RIGHT must exceed LEFT"), ([0, 1], "four fractions")],
)
def test_invalid_region_is_rejected(region, message):
    with pytest.raises(VigatError, match=message):
        config.apply_inference_overrides(config.load({}).method, {"frames": {"region": region}})
