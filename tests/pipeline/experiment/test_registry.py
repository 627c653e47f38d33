"""The stored format of a cache's registry entries."""

import json

from pipeline.experiment.registry import RegistryEntry


def test_entry_stores_namespaces_under_spaces_key(tmp_path):
    path = tmp_path / "entry.json"
    entry = RegistryEntry(workdir="work", namespaces=["global/abc"])
    entry.write(path)
    assert json.loads(path.read_text()) == {"workdir": "work", "workdir_id": None, "spaces": ["global/abc"]}
    assert RegistryEntry.read(path) == entry
