"""Plug-ins that are loaded by import path."""

import importlib
import sys

import pytest
import torch

from vigat import VigatError, plugins
from vigat.method.policy import select_frames_with_plugin
from vigat.settings import PluginSettings


def test_plugin_policy_extends_previous_selection():
    plugins.allow_imports(["torch:sub"])
    policy = PluginSettings(name="torch:sub", code=plugins.compute_source_digest("torch:sub"))
    wids = torch.tensor([[3.0, 1, 2, 0]])
    assert select_frames_with_plugin(policy, torch.zeros(1, 4), wids, 3, torch.tensor([[1]])).tolist() == [[1, 3, 2]]


def test_source_edited_after_import_is_rejected_until_reload(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source_path = tmp_path / "edited.py"
    source_path.write_text("def get_score(): return 1")
    import_path = "edited:get_score"
    plugins.allow_imports([import_path])
    old_digest = plugins.compute_source_digest(import_path)
    source_path.write_text("def get_score(): return 200")
    with pytest.raises(VigatError, match="edited after it was imported"):
        plugins.compute_source_digest(import_path)

    importlib.reload(sys.modules["edited"])
    new_digest = plugins.compute_source_digest(import_path)
    assert new_digest != old_digest
    assert plugins.load_plugin(import_path, new_digest)() == 200
