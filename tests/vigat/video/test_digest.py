"""The hash of a video's encoded frames."""

import pytest

from tests.support.video_files import (
    remux_video,
    write_video,
)
from vigat.video.digest import compute_stream_digest


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg4", "mpeg2video"])
def test_digest_depends_on_frames_but_not_container(tmp_path, codec):
    path = write_video(tmp_path / "clip.mp4", 30, codec)
    digest = compute_stream_digest(str(path))
    for suffix in (".mkv", ".ts", ".mov"):
        assert compute_stream_digest(str(remux_video(path, path.with_suffix(suffix)))) == digest, suffix
    assert compute_stream_digest(str(write_video(tmp_path / "longer.mp4", 31, codec))) != digest
