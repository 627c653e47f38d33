"""A fixed-length descriptor of a burst's motion field. It has no learned parameters, and encodes no appearance.

Every component except the two headings is averaged with that of the horizontally flipped field, so that a few videos
train both orientations. A flip only permutes directions and coordinates, so little is computed twice.

In shapes, G is `GRID_SIZE`. The 32 channels are 8 direction bins for each of four vector fields: the velocity, the
gradients of its x and y components, and the acceleration. A point's mass is its weight as a moving point.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vigat.encoders.flow import AFFINE_BASIS, GRID_SIZE, MotionField, estimate_motion

ANGLES = np.arange(8) * np.pi / 4
DIRECTIONS = np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1).astype(np.float32)  # 8×2
# The permutations of the direction bins that negate a vector's x or y component.
NEGATE_X = (4 - np.arange(8)) % 8
NEGATE_Y = -np.arange(8) % 8
VELOCITY_INDEX = 0  # among the four fields
ACCELERATION_INDEX = 3
FLIPPED_CHANNELS = np.concatenate([NEGATE_X, 8 + NEGATE_Y, 16 + NEGATE_X, 24 + NEGATE_X])
# The bin centres of the soft histograms, as log2 of the value.
SPEED_BINS = np.arange(-2, 4, dtype=np.float32)
MASS_BINS = np.arange(-9, 1, 1.5, dtype=np.float32)
SPREAD_BINS = np.arange(-5, -1, 0.7, dtype=np.float32)
NOISE_SPEED = 0.1  # a point at or below this speed has no mass
CELL_SIZE = 4  # in grid points. A patch is 4×4 cells, in four quadrants of 2×2. Its stride is one cell
# quadrants×G: averages each quadrant along one axis.
QUADRANT_POOLING = sliding_window_view(np.eye(GRID_SIZE, dtype=np.float32), 2 * CELL_SIZE, 0)[::CELL_SIZE].mean(-1)
PROJECTION_WIDTH = 512
DESCRIPTOR_WIDTH = 1181
GRID_COORDINATES = AFFINE_BASIS[0, :, 1]  # along either axis, from -0.5 to 0.5


def _flatten_and_normalize(values: np.ndarray) -> np.ndarray:
    vector = values.ravel()
    return vector / (np.sqrt(vector @ vector) + 1e-6)


def _bin_directions(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the …×8×N soft assignment of …×2×N `vectors` to the nearest directions, and their …×N magnitudes."""
    magnitudes = np.sqrt(np.square(vectors).sum(-2))
    # The weight is linear in the cosine: about 1 at a bin's centre, and 0 from 45° away.
    direction_weights = DIRECTIONS @ (vectors / (0.3 * (magnitudes[..., None, :] + 1e-6)))
    direction_weights -= 0.7071 / 0.3
    return np.maximum(direction_weights, 0, out=direction_weights), magnitudes


def _bin_log_values(values: np.ndarray, bin_centres: np.ndarray) -> np.ndarray:
    """Return the bins×N soft assignment of N `values` to the two nearest log2 `bin_centres`.

    A value above the last centre falls in the last bin. One far below the first falls in none.
    """
    log_values = np.log2(values + 1e-6).clip(max=bin_centres[-1])
    return np.maximum(1 - np.abs(log_values - bin_centres[:, None]) / (bin_centres[1] - bin_centres[0]), 0)


def _compute_histogram_features(
    direction_weights: np.ndarray, magnitudes: np.ndarray, mass: np.ndarray, camera: np.ndarray
) -> np.ndarray:
    """Return direction×speed histograms of velocity, acceleration and camera pan, with the zoom and the mean mass.

    `direction_weights` is 4×8×G², `magnitudes` is 4×G², `mass` is G×G, and `camera` is 3×2.
    """
    histograms = [
        np.sqrt(direction_weights[field] @ _bin_log_values(magnitudes[field], SPEED_BINS).T)
        for field in (VELOCITY_INDEX, ACCELERATION_INDEX)
    ]
    pan_direction, pan_speed = _bin_directions(camera[0][:, None])
    pan_histogram = 0.3 * pan_direction * _bin_log_values(pan_speed, SPEED_BINS[::2]).T
    zoom = camera[1, 0] + camera[2, 1]
    zoom_features = 0.3 * np.tanh([zoom, -zoom]).clip(0)
    mass_features = 0.4 * _bin_log_values(mass.mean(), MASS_BINS).ravel()

    def concatenate_features(direction_order: slice | np.ndarray) -> np.ndarray:
        field_features = (_flatten_and_normalize(histogram[direction_order]) for histogram in histograms)
        features = [*field_features, pan_histogram[direction_order].ravel(), zoom_features, mass_features]
        return _flatten_and_normalize(np.concatenate(features))

    return concatenate_features(slice(None)) + concatenate_features(NEGATE_X)


def _standardize_coordinates(marginal_mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one axis's G coordinates in standard deviations from the centre of mass, and that deviation, binned."""
    weights = (marginal_mass + 1e-4) / (marginal_mass + 1e-4).sum()
    offsets = GRID_COORDINATES - weights @ GRID_COORDINATES
    spread = np.sqrt(weights @ offsets**2) + 0.02
    return offsets / spread, 0.5 * _bin_log_values(spread, SPREAD_BINS).ravel()


def _compute_grid_features(
    channels: np.ndarray, y_coordinates: np.ndarray, x_coordinates: np.ndarray, spread_features: np.ndarray
) -> np.ndarray:
    """Return 32×G×G `channels` pooled bilinearly on a 4×4 grid in standardised coordinates, with `spread_features`."""
    cell_centres = np.arange(-1.5, 2, dtype=np.float32)[:, None]
    row_weights = (1 - np.abs(y_coordinates - cell_centres)).clip(0)
    column_weights = (1 - np.abs(x_coordinates - cell_centres)).clip(0)
    pooled_columns = (channels.reshape(-1, GRID_SIZE) @ column_weights.T).reshape(-1, GRID_SIZE, 4)
    pooled = np.sqrt(row_weights @ pooled_columns)  # 32×4×4

    def concatenate_features(cells: np.ndarray) -> np.ndarray:
        field_features = (_flatten_and_normalize(field.T) for field in cells.reshape(4, 8, 16))
        return _flatten_and_normalize(np.concatenate([*field_features, spread_features]))

    return concatenate_features(pooled) + concatenate_features(pooled[FLIPPED_CHANNELS, :, ::-1])


@cache
def _get_random_projection() -> tuple[np.ndarray, np.ndarray]:
    """Return 134×(2·PROJECTION_WIDTH) weights and their bias. The second half projects the flipped patch.

    The 134 inputs are 4 quadrants × 32 channels, the patch's x and y, and the log magnitudes of the 4 fields.
    """
    generator = np.random.RandomState(0)  # NumPy guarantees that the legacy generator's output never changes
    weights = generator.randn(4 * 32 + 6, PROJECTION_WIDTH)
    bias = 0.3 * generator.randn(PROJECTION_WIDTH) - 1
    flipped_channel_weights = weights[:128].reshape(4, 32, -1)[[1, 0, 3, 2]][:, FLIPPED_CHANNELS].reshape(128, -1)
    flipped_weights = np.vstack([flipped_channel_weights, -weights[128:129], weights[129:]])
    return np.hstack([weights, flipped_weights]).astype(np.float32), np.tile(bias, 2).astype(np.float32)


def _pool_quadrants(values: np.ndarray) -> np.ndarray:
    """Return patches×4×C: the mean of C×G×G `values` over each quadrant of each overlapping patch."""
    channel_count = len(values)
    pooled_columns = (values.reshape(-1, GRID_SIZE) @ QUADRANT_POOLING.T).reshape(channel_count, GRID_SIZE, -1)
    means = (QUADRANT_POOLING @ pooled_columns).transpose(1, 2, 0)
    quadrants = [means[:-2, :-2], means[:-2, 2:], means[2:, :-2], means[2:, 2:]]
    return np.stack(quadrants, 2).reshape(-1, 4, channel_count)


def _compute_patch_features(
    channels: np.ndarray, mass: np.ndarray, y_coordinates: np.ndarray, x_coordinates: np.ndarray
) -> np.ndarray:
    """Return a mass-weighted mean of random features of each patch's motion pattern, location and magnitude."""
    patches = _pool_quadrants(channels).reshape(-1, 4, 4, 8)  # patches×quadrants×fields×directions
    patch_count = len(patches)
    magnitudes = patches.sum(1).sum(-1)
    patterns = np.sqrt(patches / (magnitudes[:, None, :, None] + 1e-3)).reshape(patch_count, -1)
    axis_centres = (
        (QUADRANT_POOLING[:-2] + QUADRANT_POOLING[2:]) @ coordinates / 2
        for coordinates in (x_coordinates, y_coordinates)
    )
    centres = np.stack(np.meshgrid(*axis_centres), -1).reshape(-1, 2).clip(-2, 2)
    field_offsets = np.array([0, 0.3, 0.3, 0], np.float32)  # the two gradient fields have smaller magnitudes
    log_magnitudes = 0.15 * np.log2(magnitudes / 4 + 0.02) + field_offsets

    weights, bias = _get_random_projection()
    activations = np.hstack([patterns - patterns.mean(1, keepdims=True), 0.5 * centres, log_magnitudes]) @ weights
    activations += bias
    np.maximum(activations, 0, out=activations)
    np.square(activations, out=activations)
    activations = activations.reshape(patch_count, 2, -1).swapaxes(0, 1)  # 2×patches×PROJECTION_WIDTH
    patch_weights = _pool_quadrants(mass[None]).sum((1, 2)) / (np.sqrt(np.vecdot(activations, activations)) + 1e-6)
    original, flipped = np.sqrt(patch_weights[:, None] @ activations)
    return _flatten_and_normalize(original) + _flatten_and_normalize(flipped)


def compute_motion_descriptor(motion: MotionField) -> np.ndarray:
    """Return one float16 vector: histogram, grid and patch features, and the headings of the scene and the camera."""
    velocity = np.moveaxis(motion.velocity, -1, 0)
    acceleration = np.moveaxis(motion.acceleration, -1, 0)
    gradients = np.stack(np.gradient(velocity, axis=(2, 1)), 1)
    direction_weights, magnitudes = _bin_directions(np.stack([velocity, *gradients, acceleration]).reshape(4, 2, -1))
    channels = (direction_weights * magnitudes[:, None]).reshape(32, GRID_SIZE, GRID_SIZE)
    speed = np.maximum(magnitudes[VELOCITY_INDEX] - NOISE_SPEED, 0).reshape(GRID_SIZE, GRID_SIZE)
    mass = np.sqrt(speed) * np.minimum(speed, 1)
    y_coordinates, y_spread = _standardize_coordinates(mass.sum(1))
    x_coordinates, x_spread = _standardize_coordinates(mass.sum(0))
    flip_sums = [  # each is the sum of a unit vector for the field and one for the flipped field
        _compute_histogram_features(direction_weights, magnitudes, mass, motion.camera),
        _compute_grid_features(channels, y_coordinates, x_coordinates, np.concatenate([y_spread, x_spread])),
        _compute_patch_features(channels, mass, y_coordinates, x_coordinates),
    ]
    pan_direction, pan_speed = _bin_directions(motion.camera[0][:, None])
    headings = [
        _flatten_and_normalize(direction_weights[VELOCITY_INDEX] @ mass.ravel()),
        pan_direction.ravel() * np.tanh(pan_speed),
    ]
    components = [flip_sum / 2 for flip_sum in flip_sums] + [0.3 * heading for heading in headings]
    return np.concatenate(components).astype(np.float16)


def describe_burst(images: np.ndarray, times: np.ndarray, refine: bool = False) -> np.ndarray:
    """Return the motion descriptor of 3×H×W×3 RGB `images` at `times`, in seconds."""
    return compute_motion_descriptor(estimate_motion(images, times, refine))
