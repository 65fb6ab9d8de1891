"""Computes the descriptor of Kosinov et al.: a 166-bin HSV histogram and 120 Gabor values.

The paper specifies only the two sizes. Each part is scaled to unit length, so both have equal weight under
L2, and no constant is fitted to data. The descriptor is invariant to horizontal mirroring.
"""

import numpy as np
from PIL import Image
from scipy import fft

SIDE_PX = 64
MARGIN_PX = 8  # reflected padding, which avoids the FFT's wrap-around edge
WAVELENGTHS_PX = (4, 8, 16)
ORIENTATION_COUNT = 6
GRID_SIZE = 6
HUE_BINS = 18
LEVEL_BINS = 3
GREY_BINS = 4
COLOUR_BINS = HUE_BINS * LEVEL_BINS * LEVEL_BINS
GREY_THRESHOLD = 26  # of 255; below this saturation or value, hue is noise

_MIRRORED_ORIENTATIONS = -np.arange(ORIENTATION_COUNT) % ORIENTATION_COUNT


def _build_filters() -> np.ndarray:
    """Return the frequency responses. Adjacent scales and orientations cross at half maximum."""
    frequencies = fft.fftfreq(SIDE_PX + 2 * MARGIN_PX)
    frequency_y = frequencies[:, None]
    frequency_x = frequencies[None, :]
    centre = 1 / np.array(WAVELENGTHS_PX)[:, None, None, None]
    angle = np.pi / ORIENTATION_COUNT * np.arange(ORIENTATION_COUNT)[:, None, None]
    radial_offset = (frequency_x * np.cos(angle) + frequency_y * np.sin(angle) - centre) / (centre / 3)
    tangential_offset = (frequency_y * np.cos(angle) - frequency_x * np.sin(angle)) / (
        centre * np.tan(np.pi / 2 / ORIENTATION_COUNT)
    )
    responses = 0.5 ** (radial_offset**2 + tangential_offset**2)
    responses[..., 0, 0] = 0  # no response to mean brightness
    return responses.astype(np.float32)


def _build_pooling_weights() -> np.ndarray:
    """Return each grid cell's weights along one axis. Cells overlap, for tolerance to small shifts."""
    offsets = (np.arange(SIDE_PX) + 0.5) * GRID_SIZE / SIDE_PX - (np.arange(GRID_SIZE)[:, None] + 0.5)
    weights = 0.5 ** ((2 * offsets) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


_FILTERS = _build_filters()
_POOLING_WEIGHTS = _build_pooling_weights()


def describe_image(image: Image.Image) -> np.ndarray:
    """Return the vector of an RGB image."""
    thumbnail = image.resize((SIDE_PX, SIDE_PX), Image.Resampling.BILINEAR)
    return np.concatenate(
        [compute_colour_histogram(thumbnail), compute_gabor_values(thumbnail)], dtype=np.float32
    )


def compute_colour_histogram(thumbnail: Image.Image) -> np.ndarray:
    """Return the bins of 18 hues x 3 saturations x 3 values, followed by 4 greys."""
    hue, saturation, value = np.asarray(thumbnail.convert("HSV")).reshape(-1, 3).T.astype(np.int32)
    hue = (hue * HUE_BINS + 128) // 255 % HUE_BINS  # bins are centred on the primaries, so red is not split
    colour = (hue * LEVEL_BINS + saturation * LEVEL_BINS // 256) * LEVEL_BINS + value * LEVEL_BINS // 256
    bins = np.where(
        np.minimum(saturation, value) < GREY_THRESHOLD, COLOUR_BINS + value * GREY_BINS // 256, colour
    )
    counts = np.bincount(bins, minlength=COLOUR_BINS + GREY_BINS)
    # The logarithm keeps a large uniform background from dominating the histogram.
    levels = np.log1p(counts / counts.mean())
    return levels / np.linalg.norm(levels)


def compute_gabor_values(thumbnail: Image.Image) -> np.ndarray:
    """Return 108 local amplitudes (6 orientations x 6 rows x 3 columns), followed by 12 global ones."""
    channels = np.asarray(thumbnail).transpose(2, 0, 1).astype(np.float32)
    padded = np.pad(channels, ((0, 0), (MARGIN_PX, MARGIN_PX), (MARGIN_PX, MARGIN_PX)), mode="symmetric")
    spectra = fft.fft2(padded)
    crop = slice(MARGIN_PX, -MARGIN_PX)
    # Energy is summed over R, G and B, so that an edge between equally bright colours counts.
    energy = np.zeros((len(WAVELENGTHS_PX), ORIENTATION_COUNT, SIDE_PX, SIDE_PX), np.float32)
    for spectrum in spectra:
        rows = fft.ifft(_FILTERS * spectrum, axis=-2, overwrite_x=True)[..., crop, :]
        energy += np.abs(fft.ifft(rows, axis=-1, overwrite_x=True)[..., crop]) ** 2
    cells = _POOLING_WEIGHTS @ np.sqrt(energy) @ _POOLING_WEIGHTS.T
    cells = (cells + cells[:, _MIRRORED_ORIENTATIONS, :, ::-1]) / 2
    # After mirror averaging, the right half and two of the global orientations are redundant.
    layout = cells[:2, :, :, : GRID_SIZE // 2].mean(axis=0)
    global_means = cells[:, : ORIENTATION_COUNT // 2 + 1].mean(axis=(2, 3))
    values = np.sqrt(np.concatenate([layout.ravel(), global_means.ravel()]))
    values -= values.mean()
    # The floor keeps the rounding noise of a blank image from being scaled up into texture.
    return values / max(float(np.linalg.norm(values)), 1.0)
