"""Read the frame times of a video, for annotations that count frames and for the formats that store durations."""

import os

import numpy as np

from pipeline.annotations.context import VideoInfo
from vigat.errors import VideoError
from vigat.video.formats import MAX_FRAMES


def read_video_info(path: str) -> VideoInfo | None:
    """Return the frame times of a video file or frame directory on a player's clock, or None if it is unreadable.

    The header is enough for a file with a constant frame rate. Any other file is indexed.
    """
    from vigat.video import frame_directory, index
    from vigat.video.container import open_video

    try:
        if os.path.isdir(path):
            timeline = frame_directory.read_timeline(path)
            return VideoInfo(np.append(timeline.times, timeline.duration))
        with open_video(path) as (container, stream):
            has_audio = bool(container.streams.audio)
            rate = stream.average_rate
            starts_at_zero = not (stream.start_time or container.start_time)
            if rate and rate == stream.base_rate and 0 < stream.frames <= MAX_FRAMES and starts_at_zero:
                # An edit list may hide some of the stored frames, which only the duration shows.
                seconds = (stream.duration or 0) * (stream.time_base or 0)
                if abs(seconds * rate - stream.frames) < 0.5:
                    return VideoInfo(np.arange(stream.frames + 1) / float(rate), has_audio)
        file_timeline = index.read_timeline(path)
        return VideoInfo(np.append(file_timeline.times, file_timeline.duration), has_audio)
    except VideoError, FileNotFoundError, PermissionError:
        return None
