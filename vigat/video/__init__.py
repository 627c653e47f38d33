"""Decoding frames from video files and directories of images. PyAV is imported only where a file is decoded."""

from vigat.video.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from vigat.video.pool import DecoderPool
from vigat.video.requests import Frames
from vigat.video.sampling import measure_duration, sample_frames
from vigat.video.timeline import Clip

__all__ = ["IMAGE_SUFFIXES", "VIDEO_SUFFIXES", "Clip", "DecoderPool", "Frames", "measure_duration", "sample_frames"]
