"""Identification of files by their content hash."""

import os

import pytest

from cache import CacheIndex, RecordStore
from cache.hashing import get_last_known_digest, hash_files


@pytest.fixture
def index(tmp_path):
    return CacheIndex(RecordStore(tmp_path, "zarr"))


@pytest.fixture
def file_path(tmp_path):
    path = tmp_path / "original"
    path.write_text("one")
    return path


def hash_file(index, path):
    return hash_files(index, [str(path)])[str(path)].digest


def test_renamed_file_keeps_its_digest(index, file_path):
    original_digest = hash_file(index, file_path)
    assert hash_file(index, file_path.rename(file_path.with_name("renamed"))) == original_digest


def test_replacement_with_same_size_and_mtime_changes_digest(index, file_path):
    original_digest = hash_file(index, file_path)
    original_stat = file_path.stat()
    while file_path.stat().st_ctime_ns == original_stat.st_ctime_ns:  # file timestamps have a coarse resolution
        file_path.write_text("two")
    os.utime(file_path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    new_digest = get_last_known_digest(index, str(file_path))
    assert new_digest != original_digest
    assert new_digest == hash_file(index, file_path)


def test_deleted_file_keeps_last_known_digest(index, file_path):
    digest = hash_file(index, file_path)
    file_path.unlink()
    assert get_last_known_digest(index, str(file_path)) == digest
