"""Detection of constant black borders (letterboxing and pillarboxing) around the content of a video."""

import numpy as np

type Area = tuple[float, float, float, float]  # left, top, right, bottom, as fractions of the frame

FULL_FRAME: Area = (0.0, 0.0, 1.0, 1.0)
MAX_BLACK_LEVEL = 12  # out of 255. Compression noise raises black up to this value
MIN_LIT_LEVEL = 24  # a pixel above this value is content
RINGING_LINE_COUNT = 3  # border lines into which compression and scaling can smear the content
MIN_BORDER_FRACTION = 0.02  # of the frame's side. A thinner border does not affect the features
MIN_CONTENT_FRACTION = 0.2  # of the frame's side, that must remain between the borders


def _measure_border(lines: np.ndarray) -> float:
    """Return the fraction of `lines` that is border at each end, or 0 if there is no border.

    `lines` is (line_count, line_length): each pixel's maximum over frames and channels.
    """
    line_count = len(lines)
    is_black = lines.max(1) <= MAX_BLACK_LEVEL
    # Padding is symmetric. Using the thinner end avoids cropping a dark part of the scene.
    border_width = min(int(is_black.argmin()), int(is_black[::-1].argmin()))
    content_width = line_count - 2 * border_width
    if border_width < MIN_BORDER_FRACTION * line_count or content_width < MIN_CONTENT_FRACTION * line_count:
        return 0.0
    # Padded content starts at nearly its full extent, whereas a lit object on a black background tapers.
    is_lit = lines > MIN_LIT_LEVEL
    edge_lines = slice(border_width, border_width + RINGING_LINE_COUNT + 1)
    edge_lit_fraction = max(edge.mean(1).max() for edge in (is_lit[edge_lines], is_lit[::-1][edge_lines]))
    has_sharp_edge = edge_lit_fraction > is_lit.any(0).mean() / 2
    return (border_width + 1) / line_count if has_sharp_edge else 0.0


def may_have_borders(image: np.ndarray) -> bool:
    """Return whether both outer rows or both outer columns of the (H, W, 3) `image` are black."""
    return bool(min(image[[0, -1]].max(), image[:, [0, -1]].max()) <= MAX_BLACK_LEVEL)


def detect_content_area(images: np.ndarray) -> Area:
    """Return the area inside the borders, given (n, H, W, 3) `images` sampled across the whole video."""
    max_brightness = images.max((0, 3))
    top = _measure_border(max_brightness)
    left = _measure_border(max_brightness.T)
    return left, top, 1 - left, 1 - top


def crop_to_area(images: np.ndarray, area: Area) -> np.ndarray:
    """Return a view of (..., H, W, 3) `images` cropped to `area`, at least one pixel in each dimension."""
    height, width = images.shape[-3:-1]
    left, top, right, bottom = np.round(np.array([width, height, width, height]) * area).astype(int)
    return images[..., top : max(bottom, top + 1), left : max(right, left + 1), :]


def to_frame_coordinates(boxes: np.ndarray, area: Area) -> np.ndarray:
    """Convert (..., 4) `boxes` from fractions of `area` to fractions of the full frame."""
    top_left, bottom_right = np.reshape(area, (2, 2))
    return np.tile(top_left, 2) * (1 - boxes) + np.tile(bottom_right, 2) * boxes
