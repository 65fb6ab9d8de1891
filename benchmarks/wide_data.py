"""Writes a data file of a million wide synthetic rows, derived from a smaller file of real descriptors.

    python benchmarks/wide_data.py DATA.npz OUTPUT.npz [--width 768]

Each row is a real row mixed with another of its class, plus noise, at unit length. For a larger width, the
real rows are first rotated into that many dimensions.
"""

import argparse

import numpy as np
import workload

NOISE_DEVIATION = 0.01


def mix_rows(rows: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each of `rows` mixed with a random row of the same label, plus noise, at unit length."""
    partners = np.empty(len(rows), int)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        partners[members] = rng.permutation(members)
    weights = rng.uniform(0.5, 0.8, (len(rows), 1)).astype(np.float32)
    noise = NOISE_DEVIATION * rng.standard_normal(rows.shape, np.float32)
    return workload.normalize_rows(weights * rows + (1 - weights) * rows[partners] + noise)


def main() -> None:
    """Write the data file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="an .npz of base, base_labels, train and train_labels")
    parser.add_argument("output")
    parser.add_argument("--width", type=int, help="at least that of the data, which is the default")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    data = workload.load_data(arguments.data)
    rng = np.random.default_rng(0)
    if arguments.width and arguments.width != data.base.shape[1]:
        basis = np.linalg.qr(rng.standard_normal((arguments.width, data.base.shape[1]), np.float32)).Q.T
        data.base = data.base @ basis
        data.train = data.train @ basis
    copy_count = -(-arguments.rows // len(data.base))
    base = np.concatenate([mix_rows(data.base, data.base_labels, rng) for _ in range(copy_count)])
    np.savez(
        arguments.output,
        base=base[: arguments.rows],
        base_labels=np.tile(data.base_labels, copy_count)[: arguments.rows],
        train=data.train,
        train_labels=data.train_labels,
    )


if __name__ == "__main__":
    main()
