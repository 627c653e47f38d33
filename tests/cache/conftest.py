import pytest

from cache import RecordStore
from tests.support.records import BACKEND_NAMES


@pytest.fixture(params=BACKEND_NAMES)
def store(request, tmp_path):
    """An empty store for each backend."""
    store = RecordStore(tmp_path / "cache", request.param)
    store.write_marker()
    return store
