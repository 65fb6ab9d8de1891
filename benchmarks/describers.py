"""Measures the default describer on labelled photos, laid out as PHOTOS/CLASS/NAME.jpg.

    python benchmarks/describers.py PHOTOS INDEX quality latency
    uv run --group reference python benchmarks/describers.py PHOTOS INDEX speed

The photos are added to the index directory INDEX, which later runs reuse.

quality: Mean average precision over the whole collection, from each class name and from each photo.
latency: A text query to a warm `topclass serve`, beside the text encoder alone.
speed: Images a second, decoding included, beside the same model in transformers at float32.
"""

import argparse
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from harness import TOPCLASS, run_server, time_call

import topclass
from topclass import limits
from topclass.describe import describe_files, find_images, get_describer, open_image, siglip
from topclass.describe.threads import get_core_count

SPEED_IMAGE_COUNT = 32
SPEED_ROUND_COUNT = 3
TORCH_BATCH_SIZE = 16


def get_class_name(path: str | Path) -> str:
    """Return the class of a photo, which is the name of its directory."""
    return Path(path).parent.name


def compute_average_precision(ranked_ids: Sequence[str], class_name: str) -> float:
    """Return the average precision of a ranking of all photos."""
    ranks = 1 + np.flatnonzero([get_class_name(id_) == class_name for id_ in ranked_ids])
    return float(np.mean(np.arange(1, len(ranks) + 1) / ranks))


def measure_quality(paths: list[Path], index_path: Path) -> None:
    """Print the mean average precision from text and from one photo, which is left out of its ranking."""
    with topclass.open(index_path, read_only=True) as index:
        rows = index.page(n=limits.MAX_K)
        from_text = [
            compute_average_precision(index.search_text(name, len(rows)).ids, name)
            for name in sorted(set(map(get_class_name, paths)))
        ]
        from_photo = [
            compute_average_precision(
                index.nearest(vector, len(rows), exclude=[id_]).ids, get_class_name(id_)
            )
            for id_, vector in zip(rows.ids, rows.vectors, strict=True)
        ]
    print(f"Mean average precision from {len(from_text)} class names: {np.mean(from_text):.3f}")
    print(f"Mean average precision from {len(from_photo):,} single photos: {np.mean(from_photo):.3f}")


def measure_latency(paths: list[Path], index_path: Path) -> None:
    """Print the median times of the text encoder and of `POST /api/text`, over the class names."""
    names = sorted(set(map(get_class_name, paths)))
    with run_server(index_path) as client:
        # The calls are interleaved, so that drift in the machine's speed affects both equally.
        timings_ms = [
            (
                time_call(get_describer().encode_text, text)[1],
                time_call(client.send_json, "text", text=text, k=100)[1],
            )
            for text in ["warm-up"] * 10 + names
        ]
    encoder_ms, query_ms = np.median(timings_ms[-len(names) :], axis=0)
    print(f"Text encoder: {encoder_ms:.1f} ms; query: {query_ms:.1f} ms; ratio {query_ms / encoder_ms:.2f}")


def measure_speed(paths: list[Path], _index_path: Path) -> None:
    """Print the median rates of topclass and of transformers, over interleaved rounds on all cores."""
    import torch
    from transformers import SiglipImageProcessorPil, SiglipVisionModel

    torch.set_num_threads(get_core_count())
    model = SiglipVisionModel.from_pretrained(siglip.REPOSITORY, revision=siglip.REVISION)
    processor = SiglipImageProcessorPil.from_pretrained(siglip.REPOSITORY, revision=siglip.REVISION)

    def describe_with_torch(sample: list[Path]) -> None:
        for start in range(0, len(sample), TORCH_BATCH_SIZE):
            images = [open_image(path) for path in sample[start : start + TORCH_BATCH_SIZE]]
            with torch.inference_mode():
                model(processor(images, return_tensors="pt").pixel_values)

    def describe_with_topclass(sample: list[Path]) -> None:
        list(describe_files(sample))

    sample = paths[:: max(1, len(paths) // SPEED_IMAGE_COUNT)][:SPEED_IMAGE_COUNT]
    functions = (describe_with_topclass, describe_with_torch)
    for function in functions:
        function(sample[:2])
    timings_ms = [
        [time_call(function, sample)[1] for function in functions] for _ in range(SPEED_ROUND_COUNT)
    ]
    topclass_rate, torch_rate = 1000 * len(sample) / np.median(timings_ms, axis=0)
    print(
        f"Images a second on {get_core_count()} cores: topclass {topclass_rate:.2f}; "
        f"transformers {torch_rate:.2f}; ratio {topclass_rate / torch_rate:.2f}"
    )


MEASUREMENTS = {"quality": measure_quality, "latency": measure_latency, "speed": measure_speed}


def main() -> None:
    """Parse the command line, index the photos if a measurement needs them, and print the results."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("index", type=Path)
    parser.add_argument("measurements", nargs="+", choices=MEASUREMENTS)
    arguments = parser.parse_args()
    if arguments.measurements != ["speed"]:
        subprocess.run([*TOPCLASS, "add", arguments.index, arguments.photos], check=True)
    paths = list(find_images(arguments.photos))
    for name in arguments.measurements:
        MEASUREMENTS[name](paths, arguments.index)


if __name__ == "__main__":
    main()
