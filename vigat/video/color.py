"""Conversion of HDR and wide-gamut frames to SDR BT.709. Without it, such frames have low contrast and saturation."""

from functools import cache

import numpy as np

# ITU-T H.273 codes of transfer characteristics.
SRGB = 13
PQ = 16
HLG = 18
# ITU-T H.273 codes of colour primaries.
BT2020 = 9
DCI_P3 = 11
DISPLAY_P3 = 12

WHITE_NITS = 203  # HDR reference white, from ITU-R BT.2408
KNEE = 0.75  # as a fraction of reference white. Tone mapping is linear below it, and compresses the range above it
TO_BT709 = {  # matrices for linear RGB. DCI-P3's includes the Bradford adaptation of its white point
    BT2020: np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32),
    DCI_P3: np.array([[1.1575, -0.1550, -0.0025], [-0.0415, 1.0456, -0.0041], [-0.0180, -0.0786, 1.0966]], np.float32),
    DISPLAY_P3: np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]], np.float32),
}
GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}  # by transfer characteristic
BT1886_GAMMA = 2.4  # the display gamma of all other SDR transfer characteristics
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)


def _convert_to_nits(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Apply the ITU-R BT.2100 EOTF of `transfer` to (..., 3) `signal` in [0, 1]. HLG assumes a 1,000-nit display."""
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        return 10_000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return 1000 * scene * (scene @ BT2020_LUMINANCE)[..., None] ** 0.2


def apply_tone_mapping(image: np.ndarray, transfer: int, primaries: int = BT2020) -> np.ndarray:
    """Convert an (H, W, 3) 16-bit HDR RGB `image` to 8-bit BT.709. `transfer` is PQ or HLG."""
    nits = _convert_to_nits(image / np.float32(65535), transfer)
    linear_rgb = (nits @ TO_BT709[primaries].T / WHITE_NITS).clip(0)
    peak = linear_rgb.max(-1, keepdims=True).clip(KNEE)  # scaling all channels by one factor preserves the hue
    compressed_peak = KNEE + (1 - KNEE) * np.tanh((peak - KNEE) / (1 - KNEE))
    return np.round(255 * (linear_rgb * compressed_peak / peak) ** (1 / BT1886_GAMMA)).astype(np.uint8)


@cache
def _make_transfer_tables(transfer: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two lookup tables of 65,536 entries: signal to linear light, and its square root to 8-bit signal."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == SRGB:
        linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    else:
        linear = signal ** GAMMAS.get(transfer, BT1886_GAMMA)
    return linear.astype(np.float32), np.round(255 * np.interp(signal**2, linear, signal)).astype(np.uint8)


def convert_primaries(image: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """Convert an (H, W, 3) 16-bit SDR RGB `image` with `primaries` to 8-bit BT.709, clipping out-of-gamut colours."""
    linear_table, signal_table = _make_transfer_tables(transfer)
    linear_rgb = linear_table.take(image.reshape(-1, 3)) @ TO_BT709[primaries].T
    table_indices = (np.sqrt(linear_rgb.clip(0, 1)) * 65535).astype(np.uint16)
    return signal_table.take(table_indices).reshape(image.shape)
