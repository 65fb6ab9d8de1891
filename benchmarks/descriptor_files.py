"""Times `read_rows` on random vectors in each file format, each in a separate process.

python benchmarks/descriptor_files.py [--rows 1000000] [--width 96] [--formats npy csv]
"""

import argparse
import json
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import run_in_subprocess

from topclass.files import read_rows

DISTINCT_ROW_COUNT = 10_000  # text files repeat these rows, because formatting is slower than parsing
FORMATS = ("npy", "npz", "fvecs", "parquet", "csv", "german.csv", "quoted.csv", "jsonl", "libsvm")
LINE_FORMATTERS: dict[str, Callable[[int, list[str]], str]] = {
    "csv": lambda id_, cells: ",".join([str(id_), *cells]),
    "german.csv": lambda id_, cells: ";".join([str(id_), *cells]).replace(".", ","),
    "quoted.csv": lambda id_, cells: ",".join([f'"{id_}"', *cells]),
    "jsonl": lambda id_, cells: json.dumps({"id": id_, "vector": list(map(float, cells))}),
    "libsvm": lambda _, cells: " ".join(["1", *(f"{index}:{cell}" for index, cell in enumerate(cells, 1))]),
}


def write_file(path: Path, row_count: int, width: int) -> None:
    """Write `row_count` random vectors of `width` values to `path`, in the format that its suffixes name."""
    vectors = np.random.default_rng(0).standard_normal((row_count, width), np.float32)
    file_format = path.name.partition(".")[2]
    if file_format in ("npy", "npz"):
        (np.save if file_format == "npy" else np.savez)(path, vectors)
    elif file_format == "fvecs":
        np.hstack([np.full((row_count, 1), width, "<i4"), vectors.view("<i4")]).tofile(path)
    elif file_format == "parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        vector_column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)
        pq.write_table(pa.table({"id": np.arange(row_count), "vector": vector_column}), path)
    else:
        lines = [
            LINE_FORMATTERS[file_format](id_, [f"{value:.6f}" for value in row]) + "\n"
            for id_, row in enumerate(vectors[:DISTINCT_ROW_COUNT].tolist())
        ]
        with path.open("w") as file:
            if file_format.endswith("csv"):
                separator = ";" if file_format == "german.csv" else ","
                file.write(separator.join(["id", *(f"f{index}" for index in range(width))]) + "\n")
            file.writelines(lines[index % len(lines)] for index in range(row_count))


def measure_reading(path: Path) -> None:
    """Read `path`, and print the throughput, the CPU time and this process's peak memory."""
    start_s = time.perf_counter()
    start_cpu_s = time.process_time()
    row_count = sum(map(len, read_rows(path)))
    elapsed_s = time.perf_counter() - start_s
    cpu_s = time.process_time() - start_cpu_s
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{path.name:16} {path.stat().st_size / 2**20:6.0f} MB  {row_count / elapsed_s:10,.0f} rows/s  "
        f"{cpu_s:5.1f} CPU s  peak {peak_mb:4.0f} MB",
        flush=True,
    )


def main() -> None:
    """Parse the command line, and measure each format."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=96)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    for file_format in arguments.formats:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"rows.{file_format}")
            run_in_subprocess(write_file, path, arguments.rows, arguments.width)
            run_in_subprocess(measure_reading, path)


if __name__ == "__main__":
    main()
