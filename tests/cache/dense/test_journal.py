"""The rollback journal of an HDF5 export."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache.dense.journal import JournaledFile, locate_journal

OPERATIONS = st.tuples(st.sampled_from(["write", "truncate", "commit"]), st.integers(0, 30), st.binary(max_size=12))


@pytest.mark.slow
@given(operations=st.lists(OPERATIONS, max_size=8), torn_entry=st.binary(max_size=15))
def test_reopening_restores_last_commit(operations, torn_entry, tmp_path_factory):
    path = tmp_path_factory.mktemp("journal") / "file"
    committed_content = b"original content"
    path.write_bytes(committed_content)
    with JournaledFile(path) as file:
        for operation, byte_offset, content in operations:
            if operation == "write":
                file.seek(byte_offset)
                file.write(content)
            elif operation == "truncate":
                file.truncate(byte_offset)
            else:
                file.commit()
                committed_content = path.read_bytes()
    with locate_journal(path).open("ab") as journal:
        journal.write(torn_entry)
    JournaledFile(path).close()
    assert path.read_bytes() == committed_content


def test_journal_of_deleted_file_is_ignored(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"original content")
    JournaledFile(path).close()
    path.unlink()
    JournaledFile(path).close()
    assert path.read_bytes() == b""


def test_failed_write_is_raised_by_commit_and_rolled_back(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"original content")
    with JournaledFile(path) as file:
        journal_content = locate_journal(path).read_bytes()
        file.write(b"appended")
        locate_journal(path).unlink()
        locate_journal(path).mkdir()
        file.seek(0)
        file.write(b"modified")
        with pytest.raises(IsADirectoryError):
            file.commit()
    locate_journal(path).rmdir()
    locate_journal(path).write_bytes(journal_content)
    JournaledFile(path).close()
    assert path.read_bytes() == b"original content"
