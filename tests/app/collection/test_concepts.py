"""Tests the concepts of embedded and Kafka collections against one contract."""

import asyncio
from functools import partial
from uuid import uuid4

import numpy as np
import pytest
import pytest_asyncio

import topclass
from topclass import AuditRequiredError, ConflictError, InputError, NotFoundError
from topclass.concepts.concept import Labels
from topclass_app.collection.factory import open_collection

pytestmark = pytest.mark.asyncio(loop_scope="module")

ROW_COUNT = 1_500
CLASSES = np.arange(ROW_COUNT) % 10
# Wide enough that an audited model needs several Kafka messages.
VECTORS = (np.random.default_rng(0).normal(size=(ROW_COUNT, 600)) + 9 * np.eye(600)[CLASSES]).astype(
    np.float32
)
IDS = [f"ü/{row}" for row in range(ROW_COUNT)]
MATCHES = set(IDS[::10])


@pytest.fixture(scope="module")
def location(make_location):
    return make_location(shards=2)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def collection(location):
    async with open_collection(location, create=True) as collection:
        await collection.add(IDS, VECTORS, [{"half": row // 750} for row in range(ROW_COUNT)])
        await collection.settle()
        yield collection


@pytest_asyncio.fixture(loop_scope="module")
async def concept(collection):
    concept = await collection.open_concept(f"猫 {uuid4().hex}")
    await concept.add_labels(IDS[:1])
    return concept


async def label_ids(concept, ids):
    await concept.add_labels(
        [id_ for id_ in ids if id_ in MATCHES], [id_ for id_ in ids if id_ not in MATCHES]
    )


async def export_ids(concept, *arguments, **options):
    return [id_ async for page in concept.export_matches(*arguments, **options) for id_ in page.ids]


async def test_labelling_loop_ends_in_an_audited_export(concept):
    for _ in range(3):
        await label_ids(concept, await concept.suggest_ids(20))
    exported = await export_ids(concept)
    estimate = await concept.estimate_matches()
    assert (estimate.export_count, estimate.is_audited) == (len(exported), False)
    assert len(MATCHES ^ set(exported)) <= 15

    with pytest.raises(AuditRequiredError, match="sample_audit_ids"):
        await export_ids(concept, 0.95)
    await label_ids(concept, await concept.sample_audit_ids(100))
    estimate = await concept.estimate_matches(0.95)
    exported = await export_ids(concept, 0.95)
    assert (estimate.export_count, estimate.is_audited) == (len(exported), True)
    assert estimate.count_interval[0] <= len(MATCHES) <= estimate.count_interval[1]
    assert len(MATCHES.intersection(exported)) >= max(0.95 * len(exported), 130)


async def test_another_connection_has_the_same_labels_and_model(concept, location):
    await concept.add_labels(IDS[10:40:10], IDS[1:4])
    await concept.remove_labels([IDS[1], "unlabelled"])
    async with open_collection(location) as other:
        reopened = await other.open_concept(concept.name, create=False)
        assert await reopened.get_labels() == Labels(IDS[0:40:10], IDS[2:4], [])
        assert (await reopened.train_model()).digest == (await concept.train_model()).digest
        assert await reopened.suggest_ids() == await concept.suggest_ids()


async def test_concurrent_users_lose_no_labels(concept, location):
    async with open_collection(location) as other:
        handles = [concept, await other.open_concept(concept.name)]
        await asyncio.gather(*(handles[row % 2].add_labels(negatives=IDS[row]) for row in range(1, 21)))
    assert sorted((await concept.get_labels()).negatives) == sorted(IDS[1:21])


async def test_label_on_deleted_row_is_kept_and_reported(collection, concept):
    await collection.add(["temporary"], VECTORS[:1])
    await concept.add_labels("temporary")
    await collection.delete(["temporary"])
    await collection.settle()
    assert await concept.get_labels() == Labels([IDS[0], "temporary"], [], ["temporary"])
    assert "temporary" not in await export_ids(concept)


async def test_unknown_id_stores_no_label(concept):
    with pytest.raises(NotFoundError, match="typo"):
        await concept.add_labels([IDS[10], "typo"])
    assert (await concept.get_labels()).positives == IDS[:1]


async def test_rename_keeps_labels_and_delete_removes_them(collection, concept):
    taken = await collection.open_concept(uuid4().hex)
    with pytest.raises(ConflictError):
        await collection.rename_concept(concept.name, taken.name)
    await collection.delete_concept(taken.name)
    await collection.rename_concept(concept.name, taken.name)
    counts = {summary.name: summary.positive_count for summary in await collection.list_concepts()}
    assert counts[taken.name] == 1
    assert concept.name not in counts
    with pytest.raises(NotFoundError):
        await concept.add_labels(IDS[10])
    await collection.delete_concept(taken.name)
    assert await (await collection.open_concept(taken.name)).get_labels() == Labels([], [], [])


def run_before_next_call(monkeypatch, backend, method_name, action):
    method = getattr(backend, method_name)

    async def call_method(*arguments):
        monkeypatch.undo()
        await action()
        await method(*arguments)

    monkeypatch.setattr(backend, method_name, call_method)


async def test_rename_includes_labels_that_are_stored_during_it(collection, location, concept, monkeypatch):
    await concept.add_labels(IDS[1:3])

    async def change_labels():
        await concept.add_labels(positives=IDS[3], negatives=IDS[1])
        await concept.remove_labels(IDS[2])

    new_name = uuid4().hex
    last_step = "write_records" if location.startswith("kafka://") else "move_records"
    run_before_next_call(monkeypatch, collection.concepts.backend, last_step, change_labels)
    await collection.rename_concept(concept.name, new_name)
    renamed = await collection.open_concept(new_name, create=False)
    assert await renamed.get_labels() == Labels([IDS[0], IDS[3]], [IDS[1]], [])
    assert concept.name not in [summary.name for summary in await collection.list_concepts()]


async def test_label_that_a_rename_precedes_is_refused(collection, concept, monkeypatch):
    rename = partial(collection.rename_concept, concept.name, uuid4().hex)
    run_before_next_call(monkeypatch, collection.concepts.backend, "write_records", rename)
    with pytest.raises(NotFoundError, match="renamed or deleted"):
        await concept.add_labels(IDS[1])
    assert concept.name not in [summary.name for summary in await collection.list_concepts()]


async def test_move_labels_swaps_ids(collection):
    concept = await collection.open_concept(uuid4().hex)
    await concept.add_labels(["a", "c"], ["b"], allow_missing=True)
    await collection.concepts.move_labels({"a": "b", "b": "a", "c": "d"})
    labels = await concept.get_labels()
    assert (labels.positives, labels.negatives) == (["b", "d"], ["a"])


async def test_set_text_without_a_text_encoder_is_refused(concept):
    with pytest.raises(InputError, match="text"):
        await concept.set_text("a cat")


async def test_backup_includes_labels(collection, concept, location, tmp_path):
    await collection.backup(tmp_path / "backup")
    path = tmp_path / "backup" / ("shard-0" if location.startswith("kafka:") else "")
    with topclass.open(path, read_only=True) as index:
        assert index.open_concept(concept.name).get_labels().positives == IDS[:1]
