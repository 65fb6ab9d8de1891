"""Generate the fault benchmark's operations, and check every answer against plain dictionaries."""

import asyncio
import json
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

import topclass
from topclass_streams import BrokerError, UnavailableError
from topclass_streams.kafka.partition_reader import PartitionReader

WIDTH = 16
# Each standing query scores one component. Only a row that is written for it matches the temporary one.
PERMANENT_QUERY = "permanent"
PERMANENT_MIN_SCORE = 2.0
TEMPORARY_QUERY = "temporary"
TEMPORARY_MIN_SCORE = 50.0
_CALL_TIMEOUT_S = 180
_TOP_K = 50


def make_component_model(component):
    return topclass.Model(topclass.Kernel("linear"), np.eye(WIDTH)[[component]], [1.0])


@dataclass
class Results:
    counts: Counter = field(default_factory=Counter)
    expected_matches: set = field(default_factory=set)  # Each is a model's name, an id and a write's number.
    longest_stall_s: float = 0.0

    @property
    def operation_count(self):
        return sum(self.counts[name] for name in ("adds", "replaces", "deletes", "checks"))


class User:
    """Writes its own ids, model and concept, one call at a time, so its dictionaries are the exact truth."""

    def __init__(self, number, client, results, arguments):
        self.number = number
        self.name = f"user-{number}"
        self.client = client
        self.expected_rows = {}
        self.expected_labels = {}
        self.last_answered_at = 0.0
        self._results = results
        self._rng = np.random.default_rng([arguments.seed, number])
        self._id_count = max(100, arguments.operations // 20)
        self._batch_size = max(10, arguments.operations // (arguments.faults * 15))
        self._write_count = 0
        self._last_ids = []

    async def _call_until_success(self, method, *arguments, **options):
        """Repeat a call until it succeeds, since a failed write may or may not have happened."""
        started_at = time.monotonic()
        async with asyncio.timeout(_CALL_TIMEOUT_S):
            while True:
                try:
                    result = await method(*arguments, **options)
                    break
                except BrokerError, UnavailableError:
                    self._results.counts["calls repeated"] += 1
        self.last_answered_at = time.monotonic()
        stall_s = self.last_answered_at - started_at
        self._results.longest_stall_s = max(self._results.longest_stall_s, stall_s)
        return result

    async def write_rows(self):
        self._last_ids = self._draw_ids(self._rng.integers(1, 2 * self._batch_size))
        if self._rng.random() >= 0.3:
            vectors = self._rng.standard_normal((len(self._last_ids), WIDTH), np.float32)
            return await self._add_rows(self._last_ids, vectors)
        await self._call_until_success(self.client.delete, self._last_ids)
        self._results.counts["deletes"] += len(self._last_ids)
        for id_ in self._last_ids:
            self.expected_rows.pop(id_, None)

    async def run_check(self, index):
        checks = [self.check_rows, self.check_ranking, self.check_model, self.check_rows, self.check_labels]
        check = self.check_new_watch if self.number == 0 and index % 20 == 2 else checks[index % len(checks)]
        await check()
        self._results.counts.update(["checks", check.__name__.removeprefix("check_") + " checks"])

    async def check_rows(self):
        ids = self._last_ids[:300] + self._draw_ids(300)
        rows = await self._call_until_success(self.client.find, ids)
        expected_ids = [id_ for id_ in ids if id_ in self.expected_rows]
        assert rows.ids == expected_ids, "a row was lost, or a deleted one returned"
        assert_same_vectors(rows, self.expected_rows)

    async def check_ranking(self):
        model = self._draw_model()
        await self._check_top_k(model, model, ["exact", "guided"][self._rng.integers(2)])

    async def check_model(self):
        model = self._draw_model()
        await self._call_until_success(self.client.register, self.name, model)
        assert (await self._call_until_success(self.client.model, self.name)).digest == model.digest, (
            "an old model returned"
        )
        await self._check_top_k(self.name, model, "exact")

    async def check_labels(self):
        concept = await self._call_until_success(self.client.open_concept, self.name)
        positives, negatives, removed = (ids.tolist() for ids in np.array_split(self._draw_ids(9, 100), 3))
        await self._call_until_success(
            concept.add_labels, positives=positives, negatives=negatives, allow_missing=True
        )
        await self._call_until_success(concept.remove_labels, removed)
        self.expected_labels |= dict.fromkeys(positives, True) | dict.fromkeys(negatives, False)
        for id_ in removed:
            self.expected_labels.pop(id_, None)
        await self.verify_labels(self.client)

    async def verify_labels(self, client):
        labels = await self._call_until_success(
            (await self._call_until_success(client.open_concept, self.name)).get_labels
        )
        actual = dict.fromkeys(labels.positives, True) | dict.fromkeys(labels.negatives, False)
        assert actual == self.expected_labels, "a label was lost, or an old one returned"

    async def check_new_watch(self):
        """Write a row immediately after a standing query starts. `check_matches` looks for its match."""
        id_ = f"{self.name}/watched"
        await self._call_until_success(self.client.watch, TEMPORARY_QUERY, TEMPORARY_MIN_SCORE)
        await self._add_rows([id_], 2 * TEMPORARY_MIN_SCORE * np.eye(WIDTH, dtype=np.float32)[[1]])
        self._results.expected_matches.add((TEMPORARY_QUERY, id_, self._write_count))
        await self._call_until_success(self.client.settle)
        await self._call_until_success(self.client.unwatch, TEMPORARY_QUERY)

    async def _add_rows(self, ids, vectors):
        self._write_count += 1
        attributes = [{"user": self.number, "write": self._write_count}] * len(ids)
        await self._call_until_success(self.client.add, ids, vectors, attributes)
        for id_, vector in zip(ids, vectors, strict=True):
            self._results.counts["replaces" if id_ in self.expected_rows else "adds"] += 1
            self.expected_rows[id_] = vector
            if vector[0] >= PERMANENT_MIN_SCORE:
                self._results.expected_matches.add((PERMANENT_QUERY, id_, self._write_count))

    async def _check_top_k(self, model_or_name, model, strategy):
        where = {"user": self.number}
        best = await self._call_until_success(
            self.client.top_k, model_or_name, _TOP_K, strategy=strategy, where=where
        )
        assert len(set(best.ids)) == len(best) == min(_TOP_K, len(self.expected_rows)), (
            "an id is missing or doubled"
        )
        assert set(best.ids) <= self.expected_rows.keys(), "a deleted row returned"
        if best:
            scores = model.decision_function([self.expected_rows[id_] for id_ in best.ids])
            assert np.allclose(best.scores, scores, atol=1e-4), "an old vector or model was used"
        if best and strategy == "exact":
            scores = np.sort(model.decision_function(np.array(list(self.expected_rows.values()))))[::-1]
            assert np.allclose(best.scores, scores[:_TOP_K], atol=1e-4), "a row was lost"

    def _draw_ids(self, count, id_count=None):
        id_count = id_count or self._id_count
        return [f"{self.name}/{n}" for n in self._rng.choice(id_count, min(count, id_count), replace=False)]

    def _draw_model(self):
        support_vectors = self._rng.standard_normal((4, WIDTH))
        return topclass.Model(topclass.Kernel("rbf", gamma=0.05), support_vectors, [1, 1, 1, -1])


def assert_same_vectors(rows, expected_rows):
    expected_vectors = map(expected_rows.get, rows.ids)
    assert all(map(np.array_equal, rows.vectors, expected_vectors, strict=True)), "an old vector returned"


async def check_contents(client, users):
    """Compare every row and label, through a client that wrote none of them. Return the row count."""
    expected_rows = {id_: vector for user in users for id_, vector in user.expected_rows.items()}
    await client.delete(["none"])  # The reads then wait for every earlier write.
    ids = []
    while rows := await client.page(ids[-1] if ids else None, 10_000):
        assert set(rows.ids) <= expected_rows.keys(), "a deleted row returned"
        assert_same_vectors(rows, expected_rows)
        ids += rows.ids
    assert sorted(ids) == sorted(expected_rows), "a row was lost, or appears twice"
    for user in users:
        await user.verify_labels(client)
    async with asyncio.timeout(_CALL_TIMEOUT_S):  # A status counts only what each shard holds at that moment.
        while (status := await client.status())["missing_shards"]:
            await asyncio.sleep(0.2)
    assert status["count"] == len(expected_rows), f"expected {len(expected_rows)} rows, but got {status}"
    return len(expected_rows)


async def check_matches(address, results):
    """Compare the matches topic. A write that a client had to repeat matches again, at another offset."""
    async with PartitionReader(address, "matches") as reader:
        matches = [json.loads(record.value) async for record in reader.read_to_end()]
    actual = {(match["model"], match["id"], match["attributes"]["write"]) for match in matches}
    assert not results.expected_matches - actual, f"matches were lost: {results.expected_matches - actual}"
    assert not actual - results.expected_matches, f"matches are wrong: {actual - results.expected_matches}"
    offsets = {(match["model"], match["offset"]["0"]) for match in matches}
    assert len(offsets) == len(matches), "a match was published twice"
    results.counts["matches"] = len(actual)
    results.counts["matches of repeated writes"] = len(matches) - len(actual)
