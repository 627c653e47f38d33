"""The rows of the `layout_motion` stream, and the settings and use of both layout streams."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import config
from tests.support.commands import run_command
from tests.support.encoders import make_float32_runtime
from tests.support.motion_scenes import render_scene
from tests.support.tiny import write_settings
from tests.support.video_files import write_video
from vigat.encoders.layout_motion import describe_burst
from vigat.encoders.pretrained import Pretrained
from vigat.errors import VigatError
from vigat.features.extractor import FeatureExtractor
from vigat.streams.layout import LAYOUT, LAYOUT_MOTION, REFERENCE_MAGNITUDE, build_motion_features, choose_burst_gap
from vigat.video import Clip, DecoderPool
from vigat.video.source import VideoSource

GAP_SECONDS = 0.25
TIMES = np.array([-GAP_SECONDS, 0, GAP_SECONDS])


def render_burst(x_speed, y_speed, times=TIMES, x_offset=0):
    """Return frames of the rectangle at speeds in pixels per second."""
    return np.stack([render_scene(x_offset + x_speed * time, y_speed * time, side=112) for time in times])


def compute_cells(images, times=TIMES):
    """Return a burst's cells without their square root."""
    [features] = build_motion_features(describe_burst(images, times)[None], GAP_SECONDS)
    assert features[-1] == REFERENCE_MAGNITUDE
    return np.square(features[:-1].astype(float)).reshape(LAYOUT_MOTION.cell_grid)


@pytest.mark.parametrize(("channel", "speeds"), list(enumerate([(12, 0), (0, 12), (-12, 0), (0, -12)])))
def test_each_direction_has_its_own_channel(channel, speeds):
    totals = compute_cells(render_burst(*speeds))[..., :4].sum((0, 1))
    assert totals[channel] > 0.6 * totals.sum()


def test_motion_stays_in_its_cells():
    cells = compute_cells(render_burst(0, 12, x_offset=-30))
    assert cells[:, :6].sum() > 20 * cells[:, 6:].sum()


def test_flow_does_not_depend_on_frame_interval_or_brightness():
    images = render_burst(0, 8)
    expected_flow = compute_cells(images)[..., 1].sum()
    for times in (TIMES * 0.8, TIMES * 2):
        assert compute_cells(render_burst(0, 8, times), times)[..., 1].sum() == pytest.approx(expected_flow, rel=0.15)
    assert compute_cells(images // 4)[..., 1].sum() == pytest.approx(expected_flow, rel=0.15)


def test_signal_is_measured_before_normalization():
    images = render_burst(0, 12)
    signal = describe_burst(images, TIMES)["signal"]
    assert signal.min() > 20
    assert describe_burst(images // 4, TIMES)["signal"] == pytest.approx(signal / 4, rel=0.02)
    assert describe_burst(images[[1, 1, 1]], TIMES)["signal"] == pytest.approx([signal[0], 0])
    flicker = np.stack([np.full((112, 112, 3), level, np.uint8) for level in (10, 13, 17)])
    assert describe_burst(flicker, TIMES)["signal"] == pytest.approx([0, 7], abs=1e-4)


@pytest.mark.slow
@given(st.integers(0, 2**32 - 1), st.integers(1, 256), st.floats(0, 100))
def test_features_are_finite_and_nonnegative(seed, level_count, interval):
    images = np.random.default_rng(seed).integers(0, level_count, (3, 112, 112, 3), np.uint8)
    times = np.arange(3) * round(interval, 3)
    cells = compute_cells(images, times)
    assert np.isfinite(cells).all()
    assert cells.any() == (level_count > 1 and times[-1] > 0)


@pytest.mark.parametrize(("events", "expected_gap"), [(None, 0.25), ({"step": 2}, 0.25), ({"step": 0.1}, 0.05)])
def test_burst_spans_at_most_one_grid_step(events, expected_gap):
    assert choose_burst_gap(config.load({"events": events})) == expected_gap


@pytest.mark.parametrize(
    ("layout", "message"), [(None, "the section `layout` must be given"), ({"name": "my:Network"}, "own_streams")]
)
def test_unusable_layout_section_is_rejected(layout, message):
    with pytest.raises(VigatError, match=message):
        config.load({"layout": layout})


@pytest.mark.slow
def test_rows_of_short_and_slow_files(tiny_settings, tmp_path):
    sources = {}
    for frame_count, rate in ((1, 25), (2, 25), (3, 1), (50, 25)):
        path = tmp_path / f"{frame_count}.mp4"
        write_video(path, images=render_burst(0, 4, np.arange(frame_count) / rate), rate=rate)
        sources[frame_count] = VideoSource(Clip(str(path)), path.name)
    pretrained = Pretrained(config.load(tiny_settings).method, make_float32_runtime())
    positions = dict.fromkeys(sources.values(), (0, 15))  # the first and the last
    with closing(DecoderPool(1, timeout=60)) as decoders:
        rows = FeatureExtractor(pretrained, decoders).extract({"layout": positions, "layout_motion": positions})
    downward_flows = {}
    for frame_count, source in sources.items():
        assert rows["layout"][source]["features"].shape == (2, LAYOUT.cell_grid.size)
        motion_rows = rows["layout_motion"][source]
        assert motion_rows["signal"].dtype == np.float32
        assert (motion_rows["signal"][:, 1] > 0).tolist() == [frame_count > 1] * 2
        cells = motion_rows["features"][:, :-1].astype(float).reshape(2, *LAYOUT_MOTION.cell_grid)
        downward_flows[frame_count] = np.square(cells[..., 1]).sum((1, 2))
    assert not downward_flows[1].any()
    assert np.isfinite(downward_flows[2]).all()
    assert downward_flows[3] == pytest.approx(downward_flows[50], rel=0.3)


def test_classes_that_differ_only_in_location_keep_layout_motion(tiny_settings, tmp_path):
    for label, x_offset in (("left", -20), ("right", 20)):
        (tmp_path / "clips" / label).mkdir(parents=True)
        for index in range(9):
            images = [render_scene(x_offset, y, side=112, background_seed=index) for y in range(-8, 8, 2)]
            write_video(tmp_path / "clips" / label / f"{index}.mp4", images=images, rate=10)
    overrides = {section: tiny_settings[section] for section in ("backbone", "layout", "head")}
    overrides["schedule"] = [{"global": 1, "layout": 2, "layout_motion": 4}]
    inputs = "--dataset", tmp_path / "clips", "--config", write_settings(tmp_path / "tiny.yaml", overrides)
    assert run_command("run", *inputs, "--workdir", tmp_path / "work")["top1"] == 100
    [row] = run_command("predict", tmp_path / "clips/left/0.mp4", "--workdir", tmp_path / "work")["predictions"]
    assert row["label"] == "left"
    assert sum(position["attribution"] for position in row["explanation"]["streams"]["layout_motion"]) > 0
    assert row["explanation"]["reliance"]["motion"] > 0
