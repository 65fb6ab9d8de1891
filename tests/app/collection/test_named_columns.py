"""Tests vector columns and converted estimators on embedded and Kafka collections alike."""

import asyncio

import numpy as np
import pandas
import pytest
import pytest_asyncio
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.svm import SVC

import topclass
from topclass import InputError, Model, ModelError
from topclass_app.collection.factory import open_collection
from topclass_app.reporting import Reporter
from topclass_app.services.collection_copy import copy_collection

pytestmark = pytest.mark.asyncio(loop_scope="module")

LABELS = np.arange(200) % 4
FRAME = pandas.DataFrame(
    np.float32(np.random.default_rng(0).normal(size=(200, 4)) + 2 * np.eye(4)[LABELS]).astype(float),
    columns=list("abcd"),
)
SHUFFLED = FRAME[list("cadb")]
MULTINOMIAL = LogisticRegression().fit(SHUFFLED, LABELS)


@pytest.fixture(scope="module")
def location(make_location):
    return make_location(shards=1)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def collection(location):
    async with open_collection(location, create=True) as collection:
        await collection.register("early", Model.from_sklearn(MULTINOMIAL, (3, ...)))
        await collection.add(range(100), FRAME[:100])
    async with open_collection(location, write=True) as collection:
        await collection.add(range(100, 200), SHUFFLED[100:])
        yield collection


def assert_top_rows(result, scores):
    rows = np.argsort(-scores)[: len(result)]
    assert result.ids == list(map(str, rows))
    assert result.scores == pytest.approx(scores[rows], abs=1e-6)


async def test_data_frames_are_aligned_to_first_columns(collection):
    assert np.array_equal(await collection.get(range(200)), FRAME)
    assert (await collection.nearest(SHUFFLED.iloc[7], 1)).ids == ["7"]
    with pytest.raises(InputError, match="missing: 'a'; unexpected: 'z'"):
        await collection.add(["x"], FRAME[:1].rename(columns={"a": "z"}))


async def test_pipeline_is_aligned_inline_and_when_registered(collection):
    pipeline = make_pipeline(Normalizer(), PCA(3), SVC()).fit(SHUFFLED, LABELS == 1)
    await collection.register("pipeline", pipeline)
    for model in (pipeline, "pipeline"):
        assert_top_rows(await collection.top_k(model, 5), pipeline.decision_function(SHUFFLED))


async def test_label_selects_class_of_estimator(collection):
    assert_top_rows(
        await collection.top_k(MULTINOMIAL, 5, label=3), MULTINOMIAL.decision_function(SHUFFLED)[:, 3]
    )
    svc = SVC().fit(FRAME, LABELS)
    assert set(svc.predict(FRAME.iloc[list(map(int, (await collection.top_k(svc, 5, label=3)).ids))])) == {3}
    with pytest.raises(ModelError, match="one class already"):
        await collection.top_k("early", label=3)


async def test_export_of_multinomial_class_is_its_predicted_rows(collection):
    expected = np.flatnonzero(MULTINOMIAL.predict(SHUFFLED) == 3).tolist()
    for pages in (collection.export(MULTINOMIAL, label=3), collection.export("early")):
        assert sorted([int(id_) async for page in pages for id_ in page.ids]) == expected
    with pytest.raises(ModelError, match="0 is not a boundary"):
        await anext(collection.export(Model.from_sklearn(MULTINOMIAL, 3)))


async def test_copy_and_backup_keep_vector_columns(collection, location, tmp_path):
    async with open_collection(str(tmp_path / "copy"), create=True) as target:
        await copy_collection(collection, target, tmp_path / "checkpoint", Reporter())
        assert (await target.status())["vector_columns"] == list("abcd")
    await collection.backup(tmp_path / "backup")
    backup_path = tmp_path / ("backup/shard-0" if location.startswith("kafka:") else "backup")
    with await asyncio.to_thread(topclass.open, backup_path, read_only=True) as index:
        assert index.vector_columns == tuple("abcd")
