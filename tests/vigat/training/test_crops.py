"""Crops of the training recordings: their events, targets and supervision must agree with their inputs."""

import numpy as np
import pytest
import torch

from tests.support.synthetic_recordings import make_recording
from vigat.settings import Step
from vigat.temporal.events import Event
from vigat.training import crops
from vigat.training.point_dataset import PointDataset

CROP_LENGTH = 64
SEEDS = range(3)


@pytest.fixture(scope="module")
def dataset():
    """Four recordings, of which the first is shorter than a crop, and the last is annotated from 20 s on."""
    recordings = [
        make_recording([Event("ab"[start % 2], start, start + 4) for start in range(1, end - 4, 7)], end, seed)
        for seed, end in enumerate([12, 50, 80, 61])
    ]
    recordings[-1] = recordings[-1]._replace(events=recordings[-1].events[3:], training_intervals=[(20, 61)])
    return PointDataset.build(recordings, "ab", fold_count=3, seed=0)


@pytest.fixture
def sample_batch(dataset, monkeypatch):
    """A function that returns a batch without noise, and the fractional index among all points of each input."""
    for name in ("POINT_NOISE_STD", "CROP_NOISE_STD", "COMPONENT_DROPOUT"):
        monkeypatch.setattr(crops, name, 0)

    def sample(seed):
        components = 1 + torch.arange(float(len(dataset.targets)))[:, None, None]  # so that padding has the index -1
        schedule = [Step.from_counts({"global": 64})]
        batch = crops.CropSampler(dataset, components, schedule, (40, CROP_LENGTH), seed).sample_batch()
        return batch, batch.components[..., 0, 0] - 1

    return sample


@pytest.mark.parametrize("seed", SEEDS)
def test_member_is_supervised_on_annotated_points_outside_its_fold(dataset, sample_batch, seed):
    batch, indices = sample_batch(seed)
    points = indices.round().long()
    members = torch.arange(dataset.fold_count)[:, None, None]
    expected = (points >= 0) & dataset.is_annotated[points] & (dataset.folds[points] != members)
    is_unambiguous = (indices.frac() - 0.5).abs() > 1e-3
    assert torch.equal(batch.is_supervised[is_unambiguous], expected[is_unambiguous])
    assert batch.is_supervised.any(2).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_event_bounds_and_targets_line_up_with_inputs(dataset, sample_batch, seed):
    batch, indices = sample_batch(seed)
    starts, ends = batch.event_bounds[:, :, None].unbind(4)
    times = torch.arange(CROP_LENGTH)[:, None] + 0.5
    columns = (((starts < times) & (times < ends)) * batch.event_columns[:, :, None]).sum(3)
    # A point that is interpolated across the edge of a crop's recording is outside every event.
    is_interior = (indices.diff(dim=2).abs() < 2)[..., 1:] & (indices.diff(dim=2).abs() < 2)[..., :-1]
    is_checked = batch.is_supervised & ((indices.frac() - 0.5).abs() > 1e-3)
    is_checked &= torch.nn.functional.pad(is_interior, (1, 1))
    expected = dataset.targets[indices.round().long(), 0][is_checked]
    assert set(expected.tolist()) == {0, 1, 2}
    assert torch.equal(batch.point_targets[..., 0][is_checked], expected)
    assert torch.equal(columns[is_checked], expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_crop_stays_within_one_recording(dataset, sample_batch, seed):
    _, indices = sample_batch(seed)
    first_points = [points.start for points in dataset.recording_slices]
    for crop_indices in indices.flatten(0, 1).numpy():
        assert len(set(np.searchsorted(first_points, crop_indices[crop_indices >= 0], "right"))) == 1
