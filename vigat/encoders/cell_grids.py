"""The fixed grids of the features that keep a frame's spatial layout. This module imports neither torch nor OpenCV."""

from typing import NamedTuple


class CellGrid(NamedTuple):
    """The shape of features that are flattened by row, then by column, then by channel. It covers the whole frame."""

    rows: int
    columns: int
    channels: int

    @property
    def size(self) -> int:
        return self.rows * self.columns * self.channels


LAYOUT_GRID = CellGrid(3, 4, 256)
# The channels are the flow rightwards, downwards, leftwards and upwards, and the change in brightness.
LAYOUT_MOTION_GRID = CellGrid(9, 12, 5)
