"""Resolution of listed names to files."""

import pytest

from tests.support.datasets import (
    load_dataset,
    write_files,
)
from vigat.errors import VigatError


@pytest.mark.parametrize("prefix", ["C:\\Users\\me\\Clips\\", "\\\\nas\\share\\", "/no/such/directory/"])
def test_foreign_paths_resolve_under_root(tmp_path, prefix):
    root = write_files(tmp_path / "videos", "Run/1.mp4", "sit/1.mp4", "loose.mp4")
    rows = [f"{prefix}run\\1.MP4,x", f"{prefix}sit\\1.mp4,y", f"{prefix}gone\\1.mp4,z"]
    write_files(tmp_path, labels_csv="\n".join(["path,label", *rows]))
    paths_by_label = {video.labels[0]: video.path for video in load_dataset(tmp_path / "labels.csv", root).videos}
    assert paths_by_label == {"x": str(root / "Run/1.mp4"), "y": str(root / "sit/1.mp4"), "z": None}
    write_files(tmp_path, labels_csv=f"path,label\n{prefix}day1\\loose.mp4,x\n{prefix}day2\\loose.mp4,y")
    with pytest.raises(VigatError, match=r"could both be loose\.mp4"):
        load_dataset(tmp_path / "labels.csv", root)
