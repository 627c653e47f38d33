"""Small images of a video's frames, for the report and for tracking."""

import io
from collections.abc import Sequence

from PIL import Image

from vigat.features.extractor import FeatureExtractor
from vigat.video.source import VideoSource

MAX_IMAGE_SIDE = 640  # of a frame that is decoded, where the cache has no preview


def load_frame_images(extractor: FeatureExtractor, source: VideoSource, positions: Sequence[int]) -> list[Image.Image]:
    """Return the cache's previews or, with no cache, decoded frames. The list is empty if they cannot be read."""
    if not extractor.extract({"frames": {source: positions}})["frames"]:
        return []
    if previews := extractor.store.read_previews(source, positions):
        return [Image.open(io.BytesIO(jpeg)) for jpeg in previews]
    images = [Image.fromarray(frame.images[0]) for frame in extractor.read_frames(source, positions)]
    for image in images:
        image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    return images
