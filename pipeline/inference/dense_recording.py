"""A whole recording's features and class probabilities at every point of its grid, for `Study`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.datasets import Video
from pipeline.experiment.dense_features import select_dense_features
from pipeline.experiment.session import Experiment
from vigat.errors import VideoError
from vigat.imported import unqualify_stream_name
from vigat.inference.options import InferenceOptions
from vigat.inference.recording_rows import build_recording_row
from vigat.streams.stream import concatenate_arrays
from vigat.temporal.events import Event


@dataclass(frozen=True)
class DenseRecording:
    """A recording at the T points of its grid. Row i of every array belongs to `times[i]`."""

    id: str
    times: np.ndarray  # T: the centre of each point, in seconds
    features: dict[str, np.ndarray]  # T×D, by stream
    classes: list[str]  # G
    probabilities: np.ndarray  # T×G; NaN at unknown footage
    events: list[Event]


def compute_dense_recording(experiment: Experiment, video: Video, model_path: Path) -> DenseRecording:
    """Extract the missing features of `video`, and run the segment detector at `model_path` on them, with no gate."""
    import torch

    from vigat.inference.recording import scan_interval
    from vigat.models.model import Model
    from vigat.temporal.detector import SegmentDetector
    from vigat.temporal.projection import ProjectedRows

    dense_features = select_dense_features(experiment, (), None, None)
    dense_video = dense_features.extract_videos([video]).get(video.id)
    if not (dense_video and dense_video.grid_video):
        raise VideoError(experiment.stats.failed[video.id])
    arrays = {
        stream: concatenate_arrays(list(dense_features.read_chunks(dense_video, stream)))
        for stream in dense_features.streams
    }

    model = Model.load(model_path).prepare_for_inference(torch.device("cpu"))
    detector = model.temporal_detector
    assert isinstance(detector, SegmentDetector)
    grid_video = dense_video.grid_video

    def read_rows(points_by_stream: Mapping[str, np.ndarray]) -> dict[str, ProjectedRows]:
        return {
            stream: detector.projections[stream](
                {name: array[points - grid_video.points.start] for name, array in arrays[stream].items()}
            )
            for stream, points in points_by_stream.items()
        }

    options = InferenceOptions(gated=False, operating_point=experiment.options.operating_point)
    _, scan, detections = scan_interval(model, grid_video.grid, grid_video.interval, read_rows, options)
    with torch.inference_mode():
        probabilities = detector.compute_point_log_probabilities(scan.evidence).exp().numpy()
    return DenseRecording(
        video.id,
        grid_video.grid.get_center_times(np.array(grid_video.points)),
        {unqualify_stream_name(stream): stream_arrays["features"] for stream, stream_arrays in arrays.items()},
        list(model.info.classes),
        np.where(scan.is_unknown[:, None], np.nan, probabilities[:, detector.layout.class_columns]),
        [Event(**event) for event in build_recording_row(detections, model.info)["events"]],
    )
