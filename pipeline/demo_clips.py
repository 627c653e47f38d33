"""Generated clips for `demo`: pans and zooms over sample photographs that our dependencies ship."""

import io
from fractions import Fraction
from importlib.resources import files
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageEnhance

from cache import write_atomically

PHOTOGRAPHS = {
    "flower": ("sklearn", "datasets/images/flower.jpg"),
    "portrait": ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"),
    "temple": ("sklearn", "datasets/images/china.jpg"),
}
CLIPS_PER_CLASS = {"train": 8, "val": 4}
FRAME_SIZE = (320, 240)  # width and height
FRAME_COUNT = 30
FRAME_RATE = 10
NOTICE = (
    "These clips are generated: slow pans over three photographs from scikit-learn and Matplotlib. Training and "
    "validation clips show the same photographs, so the accuracy shows only that the pipeline works."
)


def open_photograph(name: str) -> Image.Image:
    package, resource_path = PHOTOGRAPHS[name]
    return Image.open(str(files(package) / resource_path))


def _render_clip(photograph: Image.Image, rng: np.random.Generator) -> bytes:
    """Return an MP4 file in which the view moves linearly between two random crops of `photograph`."""
    frame_width, frame_height = FRAME_SIZE
    photograph = ImageEnhance.Brightness(photograph).enhance(rng.uniform(0.7, 1.2))
    max_crop_width = min(photograph.width, photograph.height * frame_width / frame_height)
    first_view, last_view = rng.uniform([0.55, 0, 0], [1, 1, 1], (2, 3))  # each is (scale, x, y), as fractions
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream(
            "mpeg4", rate=Fraction(FRAME_RATE), width=frame_width, height=frame_height, bit_rate=600_000
        )
        for scale, x_fraction, y_fraction in np.linspace(first_view, last_view, FRAME_COUNT):
            crop_width = scale * max_crop_width
            crop_height = crop_width * frame_height / frame_width
            left = x_fraction * (photograph.width - crop_width)
            top = y_fraction * (photograph.height - crop_height)
            image = photograph.resize(FRAME_SIZE, box=(left, top, left + crop_width, top + crop_height))
            ImageDraw.Draw(image).text((4, frame_height - 14), "generated")
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    return buffer.getvalue()


def generate_clips(directory: Path) -> Path:
    """Write the clips that do not exist yet, as `directory`/<split>/<class>/<clip>, and return `directory`."""
    clip_splits = [split for split, count in CLIPS_PER_CLASS.items() for _ in range(count)]
    for class_index, name in enumerate(PHOTOGRAPHS):
        with open_photograph(name) as photograph:
            for clip_index, split in enumerate(clip_splits):
                path = directory / split / name / f"generated_{name}_{clip_index:02}.mp4"
                if not path.exists():
                    rng = np.random.default_rng([class_index, clip_index])
                    write_atomically(path, _render_clip(photograph.convert("RGB"), rng))
    write_atomically(directory / "README.txt", f"{NOTICE}\n".encode())
    return directory
