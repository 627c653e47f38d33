"""Tracking of boxes from one frame of a video to another by optical flow, at about 3% of the cost of detection."""

import numpy as np

FLOW_SIDE = 160  # frames are resized to this square, and all pixel counts refer to it
MIN_BOX_SIDE = 8  # pixels: the size of the patches that the flow matches
# A pixel is matched if the backward flow returns it to its origin, and if it keeps its colour.
MAX_ROUND_TRIP_ERROR = 2.0  # pixels
MAX_COLOUR_ERROR = 20  # of 255, in each channel
MIN_MATCHED_FRAME_FRACTION = 0.5
MIN_MATCHED_BOX_FRACTION = 0.4


def track_boxes(reference: np.ndarray, image: np.ndarray, boxes: np.ndarray) -> np.ndarray | None:
    """Return where the n×4 `boxes` of the H×W×3 `reference` lie in `image`. Coordinates are fractions of a frame.

    The result is None unless enough pixels are matched, in the whole frame and in every box.
    """
    pixel_boxes = (boxes.clip(0, 1) * FLOW_SIDE).round().astype(int)
    if (pixel_boxes[:, 2:] - pixel_boxes[:, :2] < MIN_BOX_SIDE).any():
        return None
    flow, is_matched = _match_pixels(reference, image)
    if is_matched.mean() < MIN_MATCHED_FRAME_FRACTION:
        return None
    shifts = np.zeros((len(boxes), 2))
    for index, (left, top, right, bottom) in enumerate(pixel_boxes):
        if is_matched[top:bottom, left:right].mean() < MIN_MATCHED_BOX_FRACTION:
            return None
        # The outer quarters of a box are mostly background.
        margin_x = (right - left) // 4
        margin_y = (bottom - top) // 4
        shifts[index] = np.median(flow[top + margin_y : bottom - margin_y, left + margin_x : right - margin_x], (0, 1))
    return (boxes + np.tile(shifts / FLOW_SIDE, 2)).clip(0, 1)


def _match_pixels(reference: np.ndarray, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the S×S×2 flow from `reference` to `image`, and whether each of its S×S pixels is matched."""
    import cv2  # `predict` does not need it

    reference, image = (
        cv2.resize(pixels, (FLOW_SIDE, FLOW_SIDE), interpolation=cv2.INTER_AREA) for pixels in (reference, image)
    )
    grey_reference, grey_image = (cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) for pixels in (reference, image))
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow = estimator.calc(grey_reference, grey_image, None)  # type: ignore[call-overload]
    backward_flow = estimator.calc(grey_image, grey_reference, None)  # type: ignore[call-overload]
    destinations = flow + np.moveaxis(np.indices((FLOW_SIDE, FLOW_SIDE), np.float32)[::-1], 0, -1)
    return_flow, colours = (
        cv2.remap(values, *cv2.split(destinations), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        for values in (backward_flow, image)
    )
    is_consistent = np.linalg.norm(flow + return_flow, axis=-1) < MAX_ROUND_TRIP_ERROR
    is_inside = ((destinations > -1) & (destinations < FLOW_SIDE)).all(-1)
    return flow, is_consistent & is_inside & (cv2.absdiff(reference, colours).max(-1) < MAX_COLOUR_ERROR)
