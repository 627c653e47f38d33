import numpy as np
import pytest
import torch

from tests.support.synthetic_recordings import WIDTH, make_sparse_recording
from vigat.training.kernel import fit_kernel_classifiers
from vigat.training.point_dataset import PointDataset
from vigat.training.stream_pruning import select_streams


@pytest.mark.parametrize("seed", range(2))
def test_only_a_prunable_stream_of_noise_is_pruned(seed):
    torch.manual_seed(seed)
    recordings = [make_sparse_recording(index) for index in range(2)]
    dataset = PointDataset.build(recordings, list("abc"), 2, seed)
    rows = {}
    for stream in ("global", "motion"):
        features = np.concatenate([recording.read_rows(stream)["features"] for recording in recordings])
        rows[stream] = {"components": torch.from_numpy(features).float()}
    for stream in ("layout_motion", "mover_motion"):
        rows[stream] = {"components": torch.randn(len(dataset.folds), WIDTH)}
    kernels = fit_kernel_classifiers(dataset, [values["components"] for values in rows.values()], 64)
    assert select_streams(kernels, dataset, rows) == ["global", "motion", "layout_motion"]
