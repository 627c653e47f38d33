"""Tone mapping of HDR video, and conversion of wide-gamut primaries."""

import av
import numpy as np
import pytest

from tests.support.video_files import write_solid_color_video
from vigat.video import sample_frames
from vigat.video.color import BT2020, HLG, PQ, TO_BT709
from vigat.video.playback import read_playback
from vigat.video.sampling import Sampler, SamplingOptions, run_in_process


def sample_unconverted_image(path):
    return Sampler(run_in_process).read_frames(path, 1, None, SamplingOptions(convert_primaries=False)).images[0]


def convert_to_hdr(image, transfer):
    """Return the ITU-R BT.2100 signal, in [0, 1], of an 8-bit SDR `image` with white at 203 nits."""
    nits = 203 * ((image / 255) ** 2.4 @ np.linalg.inv(TO_BT709[BT2020]).T).clip(0)
    if transfer == PQ:
        power = (nits / 10_000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    luminance = (nits @ [0.2627, 0.6780, 0.0593])[..., None].clip(1e-9) / 1000
    scene = nits / 1000 * luminance ** (-0.2 / 1.2)
    return np.where(
        scene <= 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
    )


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_tone_mapped_hdr_matches_sdr_original(tmp_path, photo, transfer):
    path = tmp_path / "hdr.mkv"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 25, width=320, height=180, pix_fmt="yuv444p10le")
        stream.codec_context.color_trc = transfer
        stream.codec_context.color_primaries = BT2020
        stream.codec_context.colorspace = BT2020  # H.273 uses the same code for the matrix
        frame = av.VideoFrame.from_ndarray((65535 * convert_to_hdr(photo, transfer)).astype(np.uint16), "rgb48le")
        container.mux(stream.encode(frame.reformat(format="yuv444p10le", dst_colorspace="BT2020")) + stream.encode())
    tone_mapped_image = sample_frames(path, 1, tone_map=True).images[0].astype(int)
    stored_image = sample_frames(path, 1, tone_map=False).images[0].astype(int)
    assert np.abs(tone_mapped_image - photo).mean() < 4
    assert np.abs(stored_image - photo).mean() > 20


@pytest.mark.parametrize(
    ("primaries", "transfer", "stored_color"),  # BT.709's (204, 51, 51), converted by zimg
    [
        (9, 1, (169, 79, 59)),
        (9, 14, (169, 79, 59)),
        (12, 1, (189, 67, 60)),
        (12, 13, (188, 64, 58)),
        (11, 1, (193, 67, 60)),
    ],
)
def test_wide_primaries_are_converted_to_bt709(tmp_path, primaries, transfer, stored_color):
    path = write_solid_color_video(tmp_path / "wide.mp4", stored_color, primaries, transfer)
    assert sample_frames(path, 1).images[0, 20, 20].tolist() == pytest.approx((204, 51, 51), abs=3)
    assert sample_unconverted_image(path)[20, 20].tolist() == pytest.approx(stored_color, abs=2)
    gray_path = write_solid_color_video(tmp_path / "gray.mp4", (90, 90, 90), primaries, transfer)
    assert sample_frames(gray_path, 1).images[0, 20, 20].tolist() == pytest.approx((90, 90, 90), abs=1)


@pytest.mark.parametrize(("primaries", "transfer"), [(1, 1), (2, 2), (5, 6), (6, 6), (9, 16), (9, 18)])
def test_other_primaries_and_hdr_are_not_converted(tmp_path, primaries, transfer):
    path = write_solid_color_video(tmp_path / "video.mp4", (169, 79, 59), primaries, transfer)
    assert read_playback(str(path)).primaries is None
    assert np.array_equal(sample_frames(path, 1).images[0], sample_unconverted_image(path))
