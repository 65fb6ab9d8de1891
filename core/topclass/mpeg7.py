"""Combines CoPhIR's five MPEG-7 descriptors into one distance.

A row is ScalableColor (64 values), ColorStructure (64), ColorLayout (6 Y, 3 Cb, 3 Cr), EdgeHistogram
(80 codes) and HomogeneousTexture (mean, deviation, 30 energies, 30 energy deviations). Only the edge
codes need decoding: every other value enters its distance linearly, so a feature weight suffices.

The constants are those of the MPEG-7 reference software (ISO/IEC 15938), as MESSIF uses them for CoPhIR.
"""

from functools import reduce
from typing import Any

import numpy as np

from topclass.data.validation import validate_number
from topclass.errors import InputError

WIDTH = 282
DECODED_WIDTH = 352
_EDGES = slice(140, 220)

# The fraction of a block for each 3-bit code. Rows: vertical, horizontal, 45, 135 degrees, non-directional.
_EDGE_LEVELS = np.array(
    [
        [0.010867, 0.057915, 0.099526, 0.144849, 0.195573, 0.260504, 0.358031, 0.530128],
        [0.012266, 0.069934, 0.125879, 0.182307, 0.243396, 0.314563, 0.411728, 0.564319],
        [0.004193, 0.025852, 0.046860, 0.068519, 0.093286, 0.123490, 0.161505, 0.228960],
        [0.004174, 0.025924, 0.046232, 0.067163, 0.089655, 0.115391, 0.151904, 0.217745],
        [0.006778, 0.051667, 0.108650, 0.166257, 0.224226, 0.285691, 0.356375, 0.450972],
    ]
)
# Groups of the 4 x 4 blocks: four columns, four rows, four quadrants and the centre.
_BLOCK_GROUPS = np.array(
    [[column + 4 * step for step in range(4)] for column in range(4)]
    + [[4 * row + step for step in range(4)] for row in range(4)]
    + [[corner + step for step in (0, 1, 4, 5)] for corner in (0, 2, 8, 10, 5)]
)
_LAYOUT_WEIGHTS = {128: (3, 3, 3, 1, 1, 1), 134: (2, 2, 2), 137: (4, 2, 2)}

# For each of five scales and six directions, energies and then their deviations: the values that
# the codes 0 and 255 stand for, and the mean by which they are divided.
_TEXTURE_LOW = [
    [6.549734, 8.886816, 8.885367, 6.155831, 8.810013, 8.888925],
    [6.999376, 7.859269, 7.592031, 6.754764, 7.807377, 7.635503],
    [8.299334, 8.067422, 7.955684, 7.939576, 8.518458, 8.672599],
    [9.933642, 9.732479, 9.725933, 9.802238, 10.076958, 10.428015],
    [11.704927, 11.690975, 11.896972, 11.996963, 11.977944, 11.944282],
    [9.052970, 11.754891, 11.781252, 8.649997, 11.674788, 11.738701],
    [9.275178, 10.386329, 10.066189, 8.914539, 10.292868, 10.152977],
    [10.368594, 10.196313, 10.211122, 10.112823, 10.648101, 10.801070],
    [11.737487, 11.560674, 11.551509, 11.608201, 11.897524, 12.246614],
    [13.303207, 13.314553, 13.450340, 13.605001, 13.547492, 13.435994],
]
_TEXTURE_HIGH = [
    [18.392888, 18.014313, 18.002143, 18.083845, 18.046575, 17.962099],
    [19.368960, 18.628248, 18.682786, 19.785603, 18.714615, 18.879544],
    [20.816939, 19.093605, 20.837982, 20.488190, 20.763511, 19.262577],
    [22.298871, 20.316787, 20.659550, 21.463502, 20.159304, 20.280403],
    [21.516125, 19.954733, 20.381041, 22.129800, 20.184864, 19.999331],
    [21.099482, 20.749788, 20.786944, 20.847705, 20.772294, 20.747129],
    [22.658359, 21.334119, 21.283285, 22.621111, 21.773690, 21.702166],
    [24.317046, 21.618960, 24.396872, 23.797967, 24.329333, 21.688523],
    [25.638742, 24.102725, 22.687910, 25.216958, 22.334769, 22.234942],
    [24.692990, 22.978804, 23.891302, 25.244315, 24.281915, 22.699811],
]
_TEXTURE_MEAN = [
    [13.948462, 15.067986, 15.077915, 13.865536, 15.031283, 15.145633],
    [15.557970, 15.172251, 15.357618, 15.166167, 15.414601, 15.414378],
    [17.212408, 16.173027, 16.742651, 16.913837, 16.911480, 16.582123],
    [17.911104, 16.761711, 17.065447, 17.867548, 17.250889, 17.050728],
    [17.942741, 16.891190, 17.101770, 18.032434, 17.295305, 17.202160],
    [16.544933, 17.845844, 17.849176, 16.484509, 17.803377, 17.928810],
    [18.054886, 17.617800, 17.862095, 17.627794, 17.935352, 17.887453],
    [19.771456, 18.512341, 19.240444, 19.410559, 19.373478, 18.962496],
    [20.192045, 18.763544, 19.202494, 20.098207, 19.399082, 19.032280],
    [19.857040, 18.514065, 18.831860, 19.984838, 18.971045, 18.863575],
]
_TEXTURE_SCALE_WEIGHTS = [0.42, 1, 1, 0.08, 1, 0.32, 1, 1, 1, 1]


def validate_edge_codes(rows: np.ndarray) -> None:
    """Raise `InputError` unless every edge code is an integer from 0 to 7, which detects misordered
    columns.
    """
    codes = rows[:, _EDGES]
    if (is_invalid := codes != np.clip(np.rint(codes), 0, 7)).any():
        row, column = np.argwhere(is_invalid)[0]
        raise InputError(
            f"row {row} holds {codes[row, column]:g} in column {_EDGES.start + column}, where an edge code "
            "from 0 to 7 belongs; order the MPEG-7 values as ScalableColor, ColorStructure, ColorLayout, "
            "EdgeHistogram, HomogeneousTexture"
        )


def decode_rows(rows: np.ndarray) -> np.ndarray:
    """Expand the 80 edge codes of each row into 150 bins: 80 local, 65 semi-global and 5 global.

    The shape changes from (n, 282) to (n, 352). An invalid code is treated as the nearest valid one.
    """
    row_count = len(rows)
    dtype = np.float32 if rows.dtype == np.float32 else np.float64
    # The row axis is last, so each sum is contiguous and has the same order for any batch size.
    codes = np.clip(np.rint(rows[:, _EDGES].T), 0, 7).astype(np.uint8, order="C").reshape(16, 5, row_count)
    local_bins = _EDGE_LEVELS.astype(dtype).take(codes + np.arange(0, 40, 8, dtype=np.uint8)[:, None])
    group_bins: np.ndarray = reduce(np.add, (local_bins[blocks] for blocks in _BLOCK_GROUPS.T))
    global_bins = reduce(np.add, group_bins[:4]) * (5 / 16)  # the standard weighs the global bins five times
    edge_bins = np.concatenate([local_bins, group_bins / 4, global_bins[None]]).reshape(150, row_count)
    decoded = np.empty((row_count, DECODED_WIDTH), dtype)
    return np.concatenate([rows[:, : _EDGES.start], edge_bins.T, rows[:, _EDGES.stop :]], axis=1, out=decoded)


def cophir(
    scalable_color: float = 2.0,
    color_structure: float = 3.0,
    color_layout: float = 2.0,
    edge_histogram: float = 4.0,
    homogeneous_texture: float = 0.5,
) -> dict[str, Any]:
    """Build the CoPhIR distance. Each argument is the weight of one normalised descriptor distance.

    Returns:
        The JSON form of the distance, for use as a `metric` or a kernel's `distance`.

    Raises:
        InputError: A weight is not a finite number.
    """

    def create_part(
        kind: str, start: int, stop: int, weight: float, divisor: int, feature_weights: Any = None
    ) -> dict[str, Any]:
        weight = validate_number("a descriptor's weight", weight) / divisor
        return {
            "kind": kind,
            "start": start,
            "stop": stop,
            "weight": weight,
            "feature_weights": feature_weights,
        }

    energy_weights = np.subtract(_TEXTURE_HIGH, _TEXTURE_LOW) / _TEXTURE_MEAN * np.c_[_TEXTURE_SCALE_WEIGHTS]
    brightness_weights = [0.28 * 255 / 122.331353, 0.22 * (109.476530 - 1.309462) / 51.314701]
    texture_weights = (np.append(brightness_weights, energy_weights) / 255).tolist()
    parts = [
        create_part("l1", 0, 64, scalable_color, 3000),
        create_part("l1", 64, 128, color_structure, 10200),
        *(
            create_part("l2", start, start + len(weights), color_layout, 300, weights)
            for start, weights in _LAYOUT_WEIGHTS.items()
        ),
        create_part("l1", 140, 290, edge_histogram, 68),
        create_part("l1", 290, 352, homogeneous_texture, 25, texture_weights),
    ]
    return {"parts": parts, "decoder": "mpeg7"}
