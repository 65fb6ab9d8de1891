"""Measures relevance feedback through the HTTP API of a real `topclass serve`.

python benchmarks/feedback.py user eth80.tar.gz        precision over five rounds of labelling
python benchmarks/feedback.py speed regions-1m-96.npz  the latency of a round, against a full scan
"""

import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec
import numpy as np
import workload
from harness import TOPCLASS, ApiClient, run_server, time_call
from threadpoolctl import threadpool_limits

import topclass
from topclass.describe import DESCRIBERS
from topclass.learning import LEARNERS

ROUND_COUNT = 5
LABELS_PER_ROUND = 20
K = 100
PAGE_SIZE = 60
BATCH_SIZE = 10_000
SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # as for the full scan
WORKLOAD_SCAN = "Full scan, a model of the workload"

type Labels = dict[str, list[str]]
type Ranker = Callable[[Labels], list[str]]


@dataclass
class RoundMeasurements:
    """For each round: its latency, the time of a full scan with its model, and its recall."""

    round_ms: list[float] = field(default_factory=list)
    scan_ms: list[float] = field(default_factory=list)
    recalls: list[float] = field(default_factory=list)


def get_result_ids(payload: dict[str, Any]) -> list[str]:
    """Return the ids in the search response `payload`."""
    return [result["id"] for result in payload["results"]]


def simulate_user(rank: Ranker, initial_id: str, is_positive: Callable[[str], bool]) -> list[int]:
    """Start from one positive, and label the top of each ranking.

    Args:
        rank: Returns the ranked ids for the labels so far.
        initial_id: The first positive.
        is_positive: Returns the ground truth for an id.

    Returns:
        The number of positives in the initial ranking, and in the ranking after each round.
    """
    labels: Labels = {"positives": [initial_id], "negatives": []}
    positive_counts = []
    for _ in range(ROUND_COUNT + 1):
        ranked_ids = rank(labels)
        positive_counts.append(sum(map(is_positive, ranked_ids)))
        for id_ in ranked_ids[:LABELS_PER_ROUND]:
            labels["positives" if is_positive(id_) else "negatives"].append(id_)
    return positive_counts


@click.group(help=__doc__.splitlines()[0])
def main() -> None:
    """Dispatch to a subcommand."""


@main.command("user")
@click.argument("images", type=click.Path(exists=True, path_type=Path))
@click.option("--starts", "start_count", default=20, show_default=True, help="Initial images per class.")
@click.option("--learner", type=click.Choice(LEARNERS), help="The default is the learner of concepts.")
@click.option("--describer", type=click.Choice(DESCRIBERS), default="colour-gabor", show_default=True)
@click.option("--seed", default=0, show_default=True)
def report_precision(images: Path, start_count: int, learner: str | None, describer: str, seed: int) -> None:
    """Print precision@100 on unlabelled images. IMAGES is a directory or archive of class directories."""
    with tempfile.TemporaryDirectory() as directory:
        if images.is_file():
            shutil.unpack_archive(images, Path(directory, "images"))
            images = Path(directory, "images")
        index_path = Path(directory, "index")
        for arguments in (["create", index_path, "--describer", describer], ["add", index_path, images]):
            subprocess.run([*TOPCLASS, *arguments], check=True, stdout=sys.stderr)
        ids_by_class = defaultdict(list)
        with topclass.open(index_path, read_only=True) as index:
            for id_ in sorted(index.sample(min(len(index), 10_000), seed).ids):
                ids_by_class[Path(id_).parent.name].append(id_)
        with run_server(index_path, SINGLE_THREAD_ENVIRONMENT) as client:
            rng = np.random.default_rng(seed)
            precisions = _measure_precisions(client, ids_by_class, start_count, learner, rng)

    round_headers = " | ".join(f"Round {number}" for number in range(1, ROUND_COUNT + 1))
    print(f"| Class | One image | {round_headers} | Nearest neighbours: one image | Round {ROUND_COUNT} |")
    print("|---" * (ROUND_COUNT + 4) + "|")
    all_runs = np.concatenate(list(precisions.values()))
    for name, runs in (*precisions.items(), ("**Mean**", all_runs)):
        feedback, nearest = runs.mean(axis=0)
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in (*feedback, nearest[0], nearest[-1]))} |")
    final = all_runs[:, 0, -1]
    standard_error = final.std() / len(final) ** 0.5
    print(f"\n{len(final)} runs; standard error {standard_error:.3f}; worst {final.min():.2f}")


def _measure_precisions(
    client: ApiClient,
    ids_by_class: dict[str, list[str]],
    start_count: int,
    learner: str | None,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Return each class's precisions, with axes (initial image, feedback or nearest neighbours, round)."""

    def rank_by_feedback(labels: Labels) -> list[str]:
        return get_result_ids(client.send_json("round", marks=labels | {"learner": learner}, k=K))

    def rank_by_distance(labels: Labels) -> list[str]:
        (row,) = client.send_json("rows/find", ids=labels["positives"][:1], vectors=True)["rows"]
        labelled_ids = labels["positives"] + labels["negatives"]
        return get_result_ids(client.send_json("nearest", vector=row["vector"], k=K, exclude=labelled_ids))

    def count_positives(initial_id: str) -> list[list[int]]:
        class_name = Path(initial_id).parent.name
        return [
            simulate_user(rank, initial_id, lambda id_: Path(id_).parent.name == class_name)
            for rank in (rank_by_feedback, rank_by_distance)
        ]

    return {
        name: np.array([count_positives(id_) for id_ in rng.choice(ids, start_count, False).tolist()]) / K
        for name, ids in ids_by_class.items()
    }


@main.command("speed")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--rows", "row_count", type=int, help="Use only the first rows.")
@click.option("--index", "index_path", type=click.Path(path_type=Path), help="Keep or reuse the index here.")
@click.option("--users", "user_count", default=8, show_default=True, help="Users, each with six rankings.")
@click.option("--models", "model_count", default=12, show_default=True, help="Models for plain queries.")
@click.option("--seed", default=0, show_default=True)
def report_latency(
    file: Path, row_count: int | None, index_path: Path | None, user_count: int, model_count: int, seed: int
) -> None:
    """Print single-thread latencies. FILE is an .npz as benchmarks/workload.py describes."""
    data = workload.load_data(file, row_count)
    cases = workload.train_cases(data, model_count, seed)
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        index_path = index_path or Path(directory, "index")
        _populate_index(index_path, data.base, cases)
        with (
            run_server(index_path, SINGLE_THREAD_ENVIRONMENT) as client,
            topclass.open(index_path, read_only=True) as index,
        ):
            rounds = _time_rounds(client, data, user_count, np.random.default_rng(seed))
            query_ms = _time_queries(client, index, data, cases)

    print(f"{len(data.base):,} rows of width {data.base.shape[1]}\n")
    print("| Work | Mean ms | Median ms | Worst ms |\n|---|---|---|---|")
    table = {"A round over HTTP": rounds.round_ms, "Full scan, the round's model": rounds.scan_ms} | query_ms
    for name, times_ms in table.items():
        print(f"| {name} | {np.mean(times_ms):.1f} | {np.median(times_ms):.1f} | {np.max(times_ms):.1f} |")
    round_ms = np.mean(rounds.round_ms)
    print(f"\nA round takes {round_ms / np.mean(rounds.scan_ms):.3f} of a scan with its own model,", end=" ")
    print(f"and {round_ms / np.mean(query_ms[WORKLOAD_SCAN]):.3f} of a scan with a model of the workload.")
    recalls = rounds.recalls
    print(f"Recall@{PAGE_SIZE} of the rounds: mean {np.mean(recalls):.3f}, worst {np.min(recalls):.3f}.")


def _populate_index(path: Path, base: np.ndarray, cases: list[workload.Case]) -> None:
    with topclass.open(path) as index:
        if len(index) not in (0, len(base)):
            raise click.ClickException(
                f"{path} has {len(index):,} rows, not {len(base):,}; choose another --index"
            )
        for start in range(len(index), len(base), BATCH_SIZE):
            batch = base[start : start + BATCH_SIZE]
            index.add(range(start, start + len(batch)), batch)
        for case_index, case in enumerate(cases):
            index.register(f"feedback-{case_index}", case.model)
        index.settle()


def _time_rounds(
    client: ApiClient, data: workload.Dataset, user_count: int, rng: np.random.Generator
) -> RoundMeasurements:
    measurements = RoundMeasurements()

    def measure_round(labels: Labels) -> list[str]:
        # This is the page's request. The labels are new, so the server cannot use its model cache.
        payload, round_ms = time_call(client.send_json, "round", marks=labels, k=PAGE_SIZE, include=True)
        model = topclass.Model.from_json(client.send_json("train", **labels))
        true_scores, scan_ms = time_call(workload.scan_scores, model, data.base)
        true_scores[list(map(int, labels["positives"] + labels["negatives"]))] = -np.inf
        ranked_ids = get_result_ids(payload)
        measurements.round_ms.append(round_ms)
        measurements.scan_ms.append(scan_ms)
        measurements.recalls.append(workload.compute_recall(ranked_ids, true_scores, PAGE_SIZE))
        return ranked_ids

    def has_label(label: int, id_: str) -> bool:
        return bool(data.base_labels[int(id_)] == label)

    labelled_rows = np.flatnonzero(data.base_labels >= 0)
    warm_up_row, *initial_rows = rng.choice(labelled_rows, user_count + 1, replace=False)
    client.send_json("round", marks={"positives": [str(warm_up_row)]})
    for row in initial_rows:
        simulate_user(measure_round, str(row), partial(has_label, data.base_labels[row]))
    return measurements


def _time_queries(
    client: ApiClient, index: topclass.Index, data: workload.Dataset, cases: list[workload.Case]
) -> dict[str, list[float]]:
    index.top_k(cases[0].model, K)
    times_ms = defaultdict(list)
    search_over_http = partial(client.send_json, "top", k=K)
    for case_index, case in enumerate(cases):
        encoded_model = msgspec.Raw(msgspec.json.encode(case.model.to_json()))
        for name, query in {
            WORKLOAD_SCAN: partial(workload.scan_scores, case.model, data.base),
            "top_k in the library": partial(index.top_k, case.model, K),
            "top_k over HTTP, by name": partial(search_over_http, model=f"feedback-{case_index}"),
            "top_k over HTTP, model in the body": partial(search_over_http, model=encoded_model),
        }.items():
            _, elapsed_ms = time_call(query)
            times_ms[name].append(elapsed_ms)
    return times_ms


if __name__ == "__main__":
    main()
