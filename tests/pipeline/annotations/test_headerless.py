"""Lists without a header."""

import pytest

from tests.support.datasets import (
    load_dataset,
    write_files,
)
from vigat.errors import VigatError


@pytest.mark.parametrize("row", ["a.mp4,run,0,12.5", "a.mp4 run 0 12", "a.mp4 300 5", "a.mp4,run,train"])
def test_cells_that_may_not_be_labels_are_error(tmp_path, row):
    write_files(tmp_path, "a.mp4", list_txt=row)
    with pytest.raises(VigatError, match="add a header"):
        load_dataset(tmp_path, None, tmp_path / "list.txt")
