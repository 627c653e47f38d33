import pytest
import torch


@pytest.fixture(autouse=True)
def single_thread():
    """Limit torch to one thread. On tensors this small, synchronisation costs more than the computation."""
    original_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(original_count)
