"""Reading a video's records as arrays."""

from types import SimpleNamespace

import numpy as np

from cache import Record
from pipeline.datasets import Video
from pipeline.experiment.cached_streams import StreamReader


def test_boxes_of_letterboxed_video_are_in_frame_coordinates_where_no_frame_was_sampled(monkeypatch):
    records = {
        "frames": Record([0], {"times": np.zeros(1), "areas": np.array([[0, 0.25, 1, 0.75]])}, {}),
        "mover_motion": Record([0, 1], {"times": np.arange(2.0), "boxes": np.array([[0, 0, 0.5, 1]] * 2)}, {}),
    }
    reader = StreamReader(SimpleNamespace(dataset=SimpleNamespace(is_untrimmed=False)))
    monkeypatch.setattr(reader, "_read_records", lambda parts: records)
    streams = reader.read_streams(Video("clip", None, "train", (), "clip"), None)
    assert streams["mover_motion"]["boxes"].tolist() == [[0, 0.25, 0.5, 0.75]] * 2
