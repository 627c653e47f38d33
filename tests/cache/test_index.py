"""Consistency of the index with the records on disk."""

from cache import CacheIndex
from cache.index import INDEX_FILE_NAME
from tests.support.records import KEY, NAMESPACE, get_record_path, make_record


def test_position_masks_track_added_and_deleted_records(store):
    store.add_record(NAMESPACE, KEY, make_record([0, 3]))
    index = CacheIndex(store)
    assert index.get_position_masks(NAMESPACE) == {KEY: 0b1001}
    merged_record = store.add_record(NAMESPACE, KEY, make_record([1]))
    index.put_cached_positions({(NAMESPACE, KEY): merged_record.positions})
    assert index.get_position_masks(NAMESPACE) == {KEY: 0b1011}
    get_record_path(store).unlink()
    assert CacheIndex(store).get_position_masks(NAMESPACE) == {}


def test_deleted_index_is_rebuilt_from_records(store):
    store.add_record(NAMESPACE, KEY, make_record([0, 3]))
    CacheIndex(store).get_position_masks(NAMESPACE)
    index_path = store.root / INDEX_FILE_NAME
    index_path.unlink()
    assert CacheIndex(store, writable=False).get_position_masks(NAMESPACE) == {KEY: 0b1001}
    assert not index_path.exists()
    assert CacheIndex(store).get_position_masks(NAMESPACE) == {KEY: 0b1001}
