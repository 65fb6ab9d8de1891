"""The inputs and the features that `interfaces.py` times.

A feature has one function for each interface that supports it. Each takes that interface's handle (a
collection, a command runner or an `ApiClient`) and the `Inputs`.
"""

import asyncio
import inspect
import secrets
from collections.abc import Callable, Coroutine, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import workload
from harness import ApiClient
from PIL import Image

import topclass
from topclass.describe import describe_files, find_images
from topclass.evaluation import evaluate
from topclass.index import destroy_index
from topclass.learning import LEARNERS, negatives_wanted

BATCH_SIZE = 10_000
LABELS_PER_CLASS = 20
MODEL_NAME = "registered"

type Collection = topclass.Index | BlockingClient
type CommandRunner = Callable[..., None]


class BlockingClient:
    """Gives the Kafka client the blocking interface of an index. The caller runs `loop` in a thread."""

    loop = asyncio.new_event_loop()

    def __init__(self, client: Any) -> None:
        self._client = client

    @classmethod
    def run_coroutine[T](cls, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` on `loop`, and return its result."""
        return asyncio.run_coroutine_threadsafe(coroutine, cls.loop).result()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        async def call_method(*arguments: Any, **options: Any) -> Any:
            result = getattr(self._client, name)(*arguments, **options)
            return [page async for page in result] if inspect.isasyncgen(result) else await result

        return lambda *arguments, **options: self.run_coroutine(call_method(*arguments, **options))


class Inputs:
    """`row_count` rows, a model and images, both in memory and as files in `directory`."""

    def __init__(self, data: workload.Dataset, row_count: int, directory: Path, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.directory = directory
        self.labels = data.base_labels[:row_count]
        self.vectors = data.base[:row_count]
        self.ids = [
            f"/crawl/{row % 97}/{tag:x}/IMG_{row}.jpg" for row, tag in enumerate(self._draw_integers(2**32))
        ]
        columns = {
            "site": [f"site-{number}" for number in self._draw_integers(10)],
            "year": [2000 + number for number in self._draw_integers(25)],
            "caption": [f"picture {row} of kind {label}" for row, label in enumerate(self.labels.tolist())],
        }
        self.attributes = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        self.model = workload.train_cases(data, 1, seed)[0].model
        self.sorted_scores = np.sort(workload.scan_scores(self.model, self.vectors))
        self.cursor = (float(self.sorted_scores[-100]), "~")

        (directory / "images").mkdir(parents=True)
        self.model.save(directory / "model.json")
        vector_column = pa.FixedSizeListArray.from_arrays(self.vectors.ravel(), self.vectors.shape[1])
        table = pa.table({"id": self.ids, "vector": vector_column, **columns})
        pq.write_table(table, directory / "all.parquet")
        pq.write_table(table[:1], directory / "one.parquet")
        for number in range(max(LABELS_PER_CLASS, row_count // 1000)):
            noise = Image.fromarray(self.rng.integers(0, 256, (30, 40, 3), np.uint8))
            noise.resize((1024, 768), Image.Resampling.BICUBIC).save(directory / "images" / f"{number}.jpg")
        self.images = list(find_images(directory / "images"))

    def _draw_integers(self, upper_bound: int) -> list[int]:
        return self.rng.integers(upper_bound, size=len(self.vectors)).tolist()

    def sample_ids(self, count: int) -> list[str]:
        """Return `count` distinct random ids."""
        return [self.ids[row] for row in self.rng.choice(len(self.ids), count, replace=False)]

    def sample_labels(self) -> dict[str, list[str]]:
        """Return positives and negatives for a random class. Each call differs, to miss the model cache."""
        is_positive = self.labels == self.rng.choice(self.labels[self.labels >= 0])
        return {
            name: [self.ids[row] for row in self.rng.permutation(np.flatnonzero(mask))[:LABELS_PER_CLASS]]
            for name, mask in {"positives": is_positive, "negatives": ~is_positive}.items()
        }

    def iter_batches(self, row_count: int | None = None) -> Iterator[topclass.Rows]:
        """Yield the first `row_count` rows (all by default) in batches."""
        row_count = row_count or len(self.ids)
        for start in range(0, row_count, BATCH_SIZE):
            batch = slice(start, min(start + BATCH_SIZE, row_count))
            yield topclass.Rows(self.ids[batch], self.vectors[batch], self.attributes[batch])

    def generate_path(self) -> Path:
        """Return an unused path in `directory`."""
        return self.directory / secrets.token_hex(8)


@dataclass
class Feature:
    """One row of the table. `python` serves both the library and the Kafka client."""

    name: str
    python: Callable[[Collection, Inputs], object] | None = None
    command: Callable[[CommandRunner, Inputs], object] | None = None
    http: Callable[[ApiClient, Inputs], object] | None = None
    is_repeatable: bool = True
    is_prerequisite: bool = False  # later features need its effect, so it runs even if not selected


def _wait_until_indexed(collection: Collection) -> None:
    if isinstance(collection, BlockingClient):
        collection.settle()


def _add_batches(collection: Collection, batches: Iterable[topclass.Rows]) -> None:
    for rows in batches:
        collection.add(rows.ids, rows.vectors, rows.attributes)
    _wait_until_indexed(collection)


def _define_add(name: str, *, single_row: bool) -> Feature:
    row_count = 1 if single_row else None

    def add_over_http(client: ApiClient, inputs: Inputs) -> None:
        for batch in inputs.iter_batches(row_count):
            values = zip(batch.ids, batch.vectors.tolist(), batch.attributes, strict=True)
            rows = [
                {"id": id_, "vector": vector, "attributes": attributes} for id_, vector, attributes in values
            ]
            client.send_json("rows", rows=rows)

    return Feature(
        name,
        python=lambda collection, inputs: _add_batches(collection, inputs.iter_batches(row_count)),
        command=lambda run, _: run("add", "one.parquet" if single_row else "all.parquet"),
        http=add_over_http,
        is_repeatable=single_row,
        is_prerequisite=not single_row,
    )


def _define_search(name: str, *flags: str, by_name: bool = False, **options: Any) -> Feature:
    """Define a search. `flags` are formatted with the inputs, and callable `options` are called with them."""

    def resolve_options(inputs: Inputs) -> dict[str, Any]:
        return {key: value(inputs) if callable(value) else value for key, value in options.items()}

    return Feature(
        name,
        python=lambda collection, inputs: collection.top_k(
            MODEL_NAME if by_name else inputs.model, **resolve_options(inputs)
        ),
        command=lambda run, inputs: run(
            "top", MODEL_NAME if by_name else "model.json", *(flag.format(inputs=inputs) for flag in flags)
        ),
        http=lambda client, inputs: client.send_json(
            "top", model=MODEL_NAME if by_name else inputs.model.to_json(), **resolve_options(inputs)
        ),
    )


def _define_training(name: str, learner: str, *, then_search: bool) -> Feature:
    def train_in_python(collection: Collection, inputs: Inputs) -> None:
        positives, negatives = inputs.sample_labels().values()
        sampled = collection.sample(negatives_wanted(LABELS_PER_CLASS)).vectors
        model = topclass.train(
            collection.get(positives), collection.get(negatives), sampled=sampled, learner=learner
        )
        if then_search:
            collection.top_k(model, exclude=positives + negatives, include=True)

    def train_by_command(run: CommandRunner, inputs: Inputs) -> None:
        positives, negatives = inputs.sample_labels().values()
        examples = ["--positive", *positives, "--negative", *negatives]
        run("train --from", *examples, "--learner", learner, "-o", "new.json")
        if then_search:
            run("top", "new.json", "--include-all", *(f"--exclude={id_}" for id_ in positives + negatives))

    def train_over_http(client: ApiClient, inputs: Inputs) -> None:
        labels = inputs.sample_labels() | {"learner": learner}
        if then_search:
            client.send_json("round", marks=labels, include=True)
        else:
            client.send_json("train", **labels)

    return Feature(name, python=train_in_python, command=train_by_command, http=train_over_http)


def _define_export(name: str, file_format: str, divisor: int = 10, strategy: str = "exact") -> Feature:
    """Define an export of one row in `divisor`."""

    def get_min_score(inputs: Inputs) -> float:
        return float(inputs.sorted_scores[-len(inputs.ids) // divisor])

    def export_in_python(collection: Collection, inputs: Inputs) -> None:
        list(collection.export(inputs.model, get_min_score(inputs), include=True, strategy=strategy))

    return Feature(
        name,
        python=export_in_python if file_format == "csv" else None,  # it has no format, so it is timed once
        command=lambda run, inputs: run(
            "export",
            MODEL_NAME,
            f"--min-score={get_min_score(inputs)}",
            f"--strategy={strategy}",
            "--include-all",
            "--format",
            file_format,
        ),
        http=lambda client, inputs: client.send_json(
            "export",
            model=MODEL_NAME,
            min_score=get_min_score(inputs),
            strategy=strategy,
            include=True,
            format=file_format,
        ),
    )


def _evaluate_search(collection: Collection, inputs: Inputs) -> None:
    approximate = collection.top_k(inputs.model)
    exact = collection.top_k(inputs.model, 10_000, strategy="exact")
    evaluate(approximate, exact, len(inputs.ids), [100])


def _delete_rows(collection: Collection, inputs: Inputs) -> None:
    collection.delete(inputs.sample_ids(10))
    _wait_until_indexed(collection)


def _iter_pages(collection: Collection) -> Iterator[topclass.Rows]:
    last_id = None
    while rows := collection.page(last_id, BATCH_SIZE):
        yield rows
        last_id = rows.ids[-1]


def _copy_collection(collection: Collection, inputs: Inputs) -> None:
    with topclass.open(inputs.generate_path()) as target:
        _add_batches(target, _iter_pages(collection))


def _drop_collection(collection: Collection, _: Inputs) -> None:
    if isinstance(collection, BlockingClient):
        collection.drop()
    else:
        collection.close()
        destroy_index(collection.path)


ROW_FEATURES = [
    _define_add("add all", single_row=False),
    Feature(
        "register",
        python=lambda collection, inputs: collection.register(MODEL_NAME, inputs.model),
        command=lambda run, _: run("register", MODEL_NAME, "model.json"),
        http=lambda client, inputs: client.send_request(
            "PUT", f"models/{MODEL_NAME}", (inputs.directory / "model.json").read_bytes()
        ),
        is_prerequisite=True,
    ),
    Feature(
        "status",
        python=lambda collection, _: collection.status(),
        command=lambda run, _: run("status"),
        http=lambda client, _: client.send_request("GET", "status"),
    ),
    Feature(
        "get 1,000",
        python=lambda collection, inputs: collection.get(inputs.sample_ids(1000)),
        http=lambda client, inputs: client.send_json("rows/find", ids=inputs.sample_ids(1000), vectors=True),
    ),
    Feature(
        "sample 1,000",
        python=lambda collection, _: collection.sample(1000),
        http=lambda client, _: client.send_json("sample", n=1000),
    ),
    _define_search("top 100, guided"),
    _define_search("top 100, by name", by_name=True),
    _define_search("top 100, neighbours", "--strategy=neighbours", strategy="neighbours"),
    _define_search("top 100, exact", "--strategy=exact", strategy="exact"),
    _define_search(
        "top 100, filtered",
        "--where=site=site-3",
        "--where=year>=2010",
        where={"site": "site-3", "year": {"gte": 2010}},
    ),
    _define_search("top 100, uncertain", "--order=uncertain", order="uncertain"),
    _define_search(
        "top 100, second page", "--after", "{inputs.cursor[0]}", "~", after=lambda inputs: inputs.cursor
    ),
    Feature(
        "top 100 of 32 models, batched",
        python=lambda collection, inputs: collection.search_batch([inputs.model] * 32),
    ),
    Feature(
        "nearest 10",
        python=lambda collection, inputs: collection.nearest(inputs.vectors[7]),
        command=lambda run, inputs: run("nearest", inputs.ids[7]),
        http=lambda client, inputs: client.send_json("nearest", vector=inputs.vectors[7].tolist()),
    ),
    *(_define_training(f"train, {learner}", learner, then_search=False) for learner in LEARNERS),
    _define_training("feedback round", "svm", then_search=True),
    _define_export("export a tenth", "csv"),
    _define_export("export a tenth, JSON Lines", "jsonl"),
    _define_export("export 0.5%, guided", "csv", 200, "guided"),
    Feature(
        "evaluate",
        python=_evaluate_search,
        command=lambda run, _: run("evaluate", MODEL_NAME, "--strategy=guided", "-k", 100),
    ),
    _define_add("replace one", single_row=True),
    Feature(
        "delete 10",
        python=_delete_rows,
        command=lambda run, inputs: run("delete", *inputs.sample_ids(10)),
        http=lambda client, inputs: client.send_json("rows/delete", ids=inputs.sample_ids(10)),
    ),
    Feature(
        "backup",
        python=lambda collection, inputs: collection.backup(inputs.generate_path()),
        command=lambda run, inputs: run("backup", inputs.generate_path()),
    ),
    Feature(
        "copy to a directory",
        python=_copy_collection,
        command=lambda run, inputs: run("copy", inputs.generate_path()),
    ),
    Feature(
        "drop", python=_drop_collection, command=lambda run, _: run("drop", "--yes"), is_repeatable=False
    ),
]
IMAGE_FEATURES = [
    Feature(
        "add images",
        python=lambda collection, inputs: _add_batches(
            collection, (rows for rows, _ in describe_files(inputs.images, "colour-gabor"))
        ),
        command=lambda run, _: run("add", "images"),
        http=lambda client, inputs: [
            client.send_request("POST", "images", path.read_bytes()) for path in inputs.images
        ],
        is_repeatable=False,
        is_prerequisite=True,
    ),
    Feature("add images, unchanged", command=lambda run, _: run("add", "images", "--sync")),
    Feature(
        "contact sheet of 20 images",
        command=lambda run, inputs: run("nearest", inputs.images[0], "-k", 20, "--sheet", "sheet.png"),
    ),
]
