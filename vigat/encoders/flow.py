"""Optical flow within a burst (three frames about `BURST_GAP_SECONDS` apart), with the camera's motion removed.

Velocities are in pixels of a square frame of side `FLOW_SIDE` per `BURST_GAP_SECONDS`, whatever the video's resolution
and frame rate.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from vigat.encoders.burst import BURST_GAP_SECONDS, FLOW_SIDE
from vigat.errors import VigatError

MIN_OPENCV_VERSION = 5  # the flow of OpenCV 4 differs, and would be cached under the same fingerprint

if int(cv2.__version__.partition(".")[0]) < MIN_OPENCV_VERSION:
    raise VigatError(
        f"Motion features need OpenCV {MIN_OPENCV_VERSION} or later, but cv2 is {cv2.__version__}, at {cv2.__file__}. "
        "Uninstall every opencv-* package, then run: pip install --upgrade opencv-python-headless"
    )

GRID_SIZE = FLOW_SIDE // 2  # the side of the returned fields, G in shapes
COARSE_GRID_SIZE = 14  # the side of the field that explanations draw
MIN_CONTRAST = 4  # a standard deviation in grey levels. Amplifying a frame with less would show only noise
HALF_CONFIDENCE_GRADIENT = 2.0  # the image gradient at which the flow has a confidence of 0.5
CUT_THRESHOLD = 0.6  # a mean warping error above this fraction of the frame's standard deviation is a scene cut
DUPLICATE_THRESHOLD = 0.1  # a pair whose difference is below this fraction of the other pair's is a duplicated frame
UNREFINED_DESCENT_ITERATIONS = 6  # of each patch's search, where the preset has 16
CAMERA_RESIDUAL_SCALES = (1.0, 0.5, 0.25)  # in pixels, for each iteration of the robust fit

_y, _x = np.mgrid[:GRID_SIZE, :GRID_SIZE] / (GRID_SIZE - 1) - 0.5
AFFINE_BASIS = np.stack([np.ones_like(_x), _x, _y], -1).astype(np.float32)  # G×G×3: (1, x, y), from -0.5 to 0.5
# 3×N: the basis at every second row and column, to which the camera's motion is fitted.
SUBSAMPLED_BASIS = np.ascontiguousarray(AFFINE_BASIS[::2, ::2].reshape(-1, 3).T)
PIXEL_COORDINATES = np.stack(np.meshgrid(np.arange(FLOW_SIDE), np.arange(FLOW_SIDE)), -1).astype(np.float32)


class MotionField(NamedTuple):
    velocity: np.ndarray  # G×G×2: x (rightwards) and y (downwards), relative to the camera
    acceleration: np.ndarray  # G×G×2
    camera: np.ndarray  # 3×2 affine coefficients: the translation, and its derivatives along x and y


def convert_to_greyscale(images: np.ndarray) -> np.ndarray:
    """Return n×H×W×3 RGB `images` as float32 greyscale frames of side `FLOW_SIDE`."""
    full_size_frames = (cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY) for image in images)
    return np.stack(
        [cv2.resize(frame, (FLOW_SIDE, FLOW_SIDE), interpolation=cv2.INTER_AREA) for frame in full_size_frames]
    )


def normalize_contrast(frames: np.ndarray) -> np.ndarray:
    """Return a burst's greyscale `frames` in uint8 with fixed brightness and contrast, against darkness and flicker."""
    frames = frames - frames.mean((1, 2), keepdims=True)
    contrast = max(float(frames[1].std()), MIN_CONTRAST)
    return (128 + frames * 50 / contrast).clip(0, 255).round().astype(np.uint8)


@cache
def _get_flow_estimator(refine: bool) -> cv2.DISOpticalFlow:
    """Return the process's estimator, which reuses its buffers. A decoder process handles one burst at a time."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(0)
    if not refine:
        estimator.setVariationalRefinementIterations(0)
        estimator.setGradientDescentIterations(UNREFINED_DESCENT_ITERATIONS)
    return estimator


def _compute_flow(middle_frame: np.ndarray, other_frame: np.ndarray, refine: bool) -> np.ndarray | None:
    """Return the G×G×2 flow from `middle_frame` to `other_frame`, or None if a scene cut lies between them."""
    flow = _get_flow_estimator(refine).calc(middle_frame, other_frame, None)  # type: ignore[call-overload]
    warped = cv2.remap(other_frame, PIXEL_COORDINATES + flow, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    if cv2.absdiff(warped, middle_frame).mean() > CUT_THRESHOLD * middle_frame.std():
        return None
    return cv2.resize(flow, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA)


def _compute_flow_confidence(frame: np.ndarray) -> np.ndarray:
    """Return G×G weights from 0 to 1, which are low where `frame` has too little texture for reliable flow."""
    x_derivative, y_derivative = (cv2.Sobel(frame, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    # cv2.magnitude rounds differently depending on its buffers' alignment, so its output varies between calls.
    gradient = np.sqrt(np.square(x_derivative) + np.square(y_derivative))
    texture = cv2.resize(cv2.blur(gradient, (5, 5)), (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA)
    return texture**2 / (texture**2 + HALF_CONFIDENCE_GRADIENT**2)


def _fit_camera_motion(flow: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Return the 3×2 affine motion that fits most of `flow`, by iteratively reweighted least squares."""
    displacements = np.ascontiguousarray(flow[::2, ::2].reshape(-1, 2).T)
    sample_weight = confidence[::2, ::2].ravel() + 1e-3
    coefficients = np.zeros((3, 2), np.float32)
    coefficients[0] = np.median(displacements, 1)
    for scale in CAMERA_RESIDUAL_SCALES:
        squared_residuals = np.square(displacements - coefficients.T @ SUBSAMPLED_BASIS).sum(0)
        weighted_basis = SUBSAMPLED_BASIS * (sample_weight / np.square(1 + squared_residuals / scale**2))
        gram_matrix = weighted_basis @ SUBSAMPLED_BASIS.T + 1e-6 * np.eye(3)
        coefficients = np.linalg.solve(gram_matrix, weighted_basis @ displacements.T).astype(np.float32)
    return coefficients


def _compute_pair_flows(frames: np.ndarray, times: np.ndarray, refine: bool) -> list[np.ndarray]:
    """Return the G×G×2 velocity between the middle frame and each neighbour, in time order.

    A neighbour is omitted if it duplicates the middle frame, or lies across a scene cut.
    """
    differences = {index: cv2.absdiff(frames[index], frames[1]).mean() for index in (0, 2)}
    flows = {}
    for index, difference in differences.items():
        if difference and times[index] != times[1]:
            flow = _compute_flow(frames[1], frames[index], refine)
            if flow is not None:
                flows[index] = flow
    intervals = {index: times[index] - times[1] for index in flows}
    for index, opposite in ((0, 2), (2, 0)):
        if opposite in intervals and differences[index] < DUPLICATE_THRESHOLD * differences[opposite]:
            # Frame `index` is a duplicate, so the opposite pair holds the displacement of the whole burst.
            intervals.pop(index, None)
            intervals[opposite] = times[opposite] - times[index]
    return [flows[index] * np.float32(BURST_GAP_SECONDS / interval) for index, interval in intervals.items()]


def estimate_motion(images: np.ndarray, times: np.ndarray, refine: bool = False) -> MotionField:
    """Return the motion in 3×H×W×3 RGB `images` at `times`, in seconds. It is zero if neither pair is usable.

    `refine` is the setting `refine_flow`.
    """
    frames = normalize_contrast(convert_to_greyscale(images))
    flows = _compute_pair_flows(frames, times, refine)
    if not flows:
        zero_field = np.zeros((GRID_SIZE, GRID_SIZE, 2), np.float32)
        return MotionField(zero_field, zero_field, np.zeros((3, 2), np.float32))
    confidence = _compute_flow_confidence(frames[1])
    cameras = [_fit_camera_motion(flow, confidence) for flow in flows]
    velocities = []
    for flow, camera in zip(flows, cameras, strict=True):
        camera_flow = (AFFINE_BASIS.reshape(-1, 3) @ camera).reshape(flow.shape)
        velocities.append((flow - camera_flow) * confidence[..., None])
    return MotionField(np.mean(velocities, 0), velocities[-1] - velocities[0], np.mean(cameras, 0))


def compute_coarse_velocity(images: np.ndarray, times: np.ndarray, refine: bool = False) -> np.ndarray:
    """Return a burst's velocity as COARSE_GRID_SIZE×COARSE_GRID_SIZE×2, in frame widths and heights per second."""
    velocity = estimate_motion(images, times, refine).velocity
    coarse_velocity = cv2.resize(velocity, (COARSE_GRID_SIZE, COARSE_GRID_SIZE), interpolation=cv2.INTER_AREA)
    return (coarse_velocity / (FLOW_SIDE * BURST_GAP_SECONDS)).astype(np.float16)
