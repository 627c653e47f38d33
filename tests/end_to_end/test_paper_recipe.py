"""The `paper` recipe on a multi-label dataset in ActivityNet's layout."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from tests.support.commands import has_warning, run_command
from tests.support.tiny import CLASS_COLOURS, read_predictions, write_clip

TRAIN_COUNT = 12
VAL_COUNT = 8


def write_activitynet_dataset(root):
    """Write videos of one or two classes and their split lists, and return each video's class indices by id."""
    rng = np.random.default_rng(0)
    colours = list(CLASS_COLOURS)
    labels = {}
    lines = []
    for index in range(TRAIN_COUNT + VAL_COUNT):
        video_id = f"id{index:02}"
        class_indices = sorted(rng.choice(3, 1 + index % 2, replace=False).tolist())
        labels[video_id] = class_indices
        write_clip(root / f"videos/v_{video_id}.mp4", [colours[class_index] for class_index in class_indices], index)
        listed_indices = class_indices + class_indices[:1]  # a list may repeat a label
        lines.append(f"{video_id},40,{','.join(map(str, listed_indices))}\n")
    (root / "actnet_train_split.txt").write_text("".join(lines[:TRAIN_COUNT]))
    (root / "actnet_val_split.txt").write_text("".join(lines[TRAIN_COUNT:]))
    return labels


def test_paper_recipe_trains_infers_and_compares(tiny_config, tmp_path):
    root = tmp_path / "activitynet"
    labels = write_activitynet_dataset(root)
    workdir_options = "--workdir", tmp_path / "work"
    settings = "--config", tiny_config, "--set", "frames.count=6", "--set", "schedule=[[6,1],[6,2],[6,4]]"
    dataset_options = "--dataset", "activitynet", "--root", root
    result = run_command("run", *dataset_options, "--recipe", "paper", *settings, *workdir_options)

    rows = read_predictions(result)
    scores = [[row["scores"][str(class_index)] for class_index in range(3)] for row in rows]
    targets = [[class_index in labels[row["id"]] for class_index in range(3)] for row in rows]
    assert result["map"] == pytest.approx(100 * average_precision_score(targets, scores))
    assert result["evaluated"] == VAL_COUNT
    assert all(row["labels"] and len(row["seen"]) == 6 for row in rows)
    assert result["computed"]["objects"] == TRAIN_COUNT * 6 + sum(len(row["frames"]) for row in rows)
    assert "DETR" in result["detector"]
    assert has_warning(result, "can never open")

    retrained = run_command("train-gates", "--max-drop", 100, *workdir_options)
    assert retrained["gates"]["share_leaving"][0] == 1
    assert not has_warning(retrained, "never open")

    comparison = run_command("compare", "--frames", "2,3", *workdir_options)
    policies = {row["method"]: row for row in comparison["tables"]["policies"]}
    assert len(policies) == 2 * 7
    assert comparison["metric"] == "mAP"
    frame_counts = {name: (row["mean_global_frames"], row["mean_object_frames"]) for name, row in policies.items()}
    assert (frame_counts["wid @ 2"], frame_counts["diverse @ 3"]) == ((2, 2), (6, 3))
    gates = {row["method"]: row for row in comparison["tables"]["gates"]}
    assert gates["ungated"]["mean_object_frames"] == 6
    assert policies["diverse @ 2"]["accuracy"] == pytest.approx(gates["always step 1"]["accuracy"])
    assert [row["method"] for row in comparison["tables"]["branches"]] == ["both", "global only", "objects only"]
    assert len(comparison["figures"]) == 4
    assert all(Path(figure).read_bytes().startswith(b"\x89PNG") for figure in comparison["figures"])
