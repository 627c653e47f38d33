"""Directories of clips for timing: many copies of a few, or the same ones in another format."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import av

ENCODER_OPTIONS = {  # with a camera's keyframe interval
    "libx264": {"preset": "superfast", "g": "60"},
    "libx265": {"preset": "ultrafast", "g": "60", "x265-params": "log-level=none"},
}
LENGTH_COUNT = 16  # of the copies of one clip
LENGTH_STEP = 0.02  # as a fraction of the clip


def copy_clips(clips: Sequence[Path], count: int, directory: Path) -> None:
    """Write `count` copies of `clips`, without encoding them again.

    Each has its own title, and so its own cache key. Consecutive copies of a clip differ in length, so that other
    frames are sampled: identical frames in a batch would share a forward pass.
    """
    directory.mkdir(parents=True)
    for index in range(count):
        copy_index, clip_index = divmod(index, len(clips))
        with av.open(str(clips[clip_index])) as source, av.open(str(directory / f"{index}.mp4"), "w") as container:
            container.metadata["title"] = f"{directory}{index}"
            source_stream = source.streams.video[0]
            stream = container.add_stream_from_template(source_stream)
            packet_count = round(source_stream.frames * (1 - LENGTH_STEP * (copy_index % LENGTH_COUNT)))
            for packet in islice(source.demux(source_stream), packet_count):
                packet.stream = stream
                container.mux(packet)


def transcode_clips(clips: Sequence[Path], directory: Path, encoder: str, height: int, seconds: float) -> Path:
    """Write the first `seconds` of each clip at 16:9 into `directory`, unless that exists, and return it."""
    if directory.exists():
        return directory
    directory.mkdir(parents=True)
    for clip in clips:
        with av.open(str(clip)) as source, av.open(str(directory / clip.name), "w") as container:
            frame_rate = source.streams.video[0].average_rate
            size = {"width": height * 16 // 9, "height": height}
            stream = container.add_stream(encoder, frame_rate, ENCODER_OPTIONS[encoder], **size)
            for frame in source.decode(video=0):
                if frame.time < seconds:
                    frame.pict_type = av.video.frame.PictureType.NONE  # otherwise the source's frame types are copied
                    container.mux(stream.encode(frame))
            container.mux(stream.encode())
    return directory
