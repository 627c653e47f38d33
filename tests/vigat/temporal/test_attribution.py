"""The attributions of a detected event, by stream, grid point and cell."""

import numpy as np
import pytest

from tests.support.synthetic_recordings import (
    CLASS_FEATURES,
    make_random_detector,
    make_recording,
    project_rows,
    train_sparse_model,
)
from vigat.inference.options import InferenceOptions
from vigat.inference.recording import attribute_events, scan_interval
from vigat.settings import Step
from vigat.streams import STREAMS
from vigat.temporal.attribution import attribute_event
from vigat.temporal.events import Event
from vigat.temporal.grid import Grid
from vigat.temporal.scan import Scanner, make_memory_reader


@pytest.mark.parametrize("point_weight", [0, 0.5, 1])
def test_cells_add_up_to_their_point(point_weight):
    cell_grid = STREAMS["layout_motion"].cell_grid
    info, detector = make_random_detector({"layout_motion": cell_grid.size})
    projection = detector.projections["layout_motion"]
    projection.text_vectors.zero_()  # the class names' evidence has no cells
    grid = Grid(100, 0.5)
    rows = projection({"features": np.random.default_rng(0).normal(size=(grid.point_count, cell_grid.size))})
    scanner = Scanner(detector, info, [Step.from_counts({"layout_motion": 64})])
    scan = scanner.scan_points(grid, range(30, 200), make_memory_reader({"layout_motion": rows}))
    attribution = attribute_event(detector, scan, Event("b", 80.2, 83), 1, grid, point_weight)
    by_cell = attribution.by_cell["layout_motion"]
    assert attribution.points.tolist() == list(range(160, 166))
    assert by_cell.shape == (6, cell_grid.rows, cell_grid.columns)
    assert by_cell.any()
    np.testing.assert_allclose(by_cell.sum((1, 2)), attribution.by_point["layout_motion"], atol=1e-5)


@pytest.mark.slow
def test_evidence_comes_from_stream_that_shows_event():
    model = train_sparse_model()
    recording = make_recording([Event("a", 100, 108), Event("c", 102, 110), Event("b", 142, 150)], 150, 9)
    read_rows = make_memory_reader(project_rows(model, recording))
    attributions = attribute_events(
        model, scan_interval(model, recording.grid, (0, 150), read_rows, InferenceOptions())
    )
    assert [attribution.event.label for attribution in attributions] == ["a", "c", "b"]
    for attribution in attributions:
        totals = {stream: values.sum() for stream, values in attribution.by_point.items()}
        expected_stream, _ = CLASS_FEATURES[attribution.event.label]
        assert totals.pop(expected_stream) > 2 * max(0, *totals.values())
