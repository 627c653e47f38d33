import pytest

from vigat.training.head_inputs import choose_head_width


@pytest.mark.parametrize(
    ("video_count", "feature_width", "expected"),
    [(150, 512, 128), (2000, 512, 256), (8000, 512, None), (150, 128, None), (2000, 200, None)],
)
def test_head_is_narrow_only_for_few_videos_and_wide_features(video_count, feature_width, expected):
    assert choose_head_width(video_count, feature_width) == expected
