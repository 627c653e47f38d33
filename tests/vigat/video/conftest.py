import numpy as np
import pytest

from pipeline.demo_clips import open_photograph


@pytest.fixture(scope="session")
def photo():
    """A photograph as a (180, 320, 3) uint8 RGB array."""
    return np.array(open_photograph("temple").convert("RGB").resize((320, 180)))
