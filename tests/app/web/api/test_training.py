"""Tests the round and train endpoints."""

import numpy as np
import pytest
from support.web_server import LABELS, get_result_ids

import topclass
from topclass.learning import LEARNERS


@pytest.mark.parametrize("learner", LEARNERS)
def test_round_ranks_positive_class_first_and_excludes_labelled_rows(point_server, learner):
    result_ids = get_result_ids(
        point_server.call_api("api/round", marks=LABELS | {"learner": learner}, k=600)
    )
    assert len(result_ids) == 595 and not set(result_ids) & {*LABELS["positives"], *LABELS["negatives"]}
    assert all(id_.startswith("a") for id_ in result_ids[:50])


def test_train_returns_model_of_previous_round_after_rows_are_added(point_server, points):
    top_result = point_server.call_api("api/round", marks=LABELS, k=1)["results"][0]
    point_server.call_api("api/rows", rows=[{"id": n, "vector": [n / 99] * 8} for n in range(400)])
    model = topclass.Model.from_json(point_server.call_api("api/train", **LABELS))
    vector = points.vectors[points.ids.index(top_result["id"])]
    assert model.decision_function(vector)[0] == pytest.approx(top_result["score"], abs=1e-6)


def test_round_retrains_after_labelled_row_is_replaced_and_reports_deleted_row(point_server, points):
    marks = {"positives": ["a0"], "negatives": ["c2"]}
    assert get_result_ids(point_server.call_api("api/round", marks=marks))[0].startswith("a")
    point_server.call_api("api/rows", rows=[{"id": "a0", "vector": points.vectors[1].tolist()}])
    assert point_server.call_api("api/rows/delete", ids=["c2"]) == {"count": 599}
    response = point_server.call_api("api/round", marks=marks)
    assert get_result_ids(response)[0].startswith("b") and response["missing"] == ["c2"]


def test_round_uses_initial_model_unchanged_without_labels_and_refines_it_with_labels(point_server, model):
    linear_model = topclass.Model(topclass.Kernel("linear"), np.eye(8)[:1], [1.0], -2.0)
    for initial_model in (model, linear_model):
        unrefined = point_server.call_api("api/round", marks={"model": initial_model.to_json()}, k=20)
        assert (
            unrefined["results"]
            == point_server.call_api("api/top", model=initial_model.to_json(), k=20)["results"]
        )
        refined = point_server.call_api(
            "api/round", marks={"model": initial_model.to_json(), "negatives": ["b1"]}, k=20
        )
        assert all(id_.startswith("a") for id_ in get_result_ids(refined))
        assert refined["results"] != unrefined["results"]


def test_train_prefers_new_label_to_support_vector_of_initial_model(point_server, points, model):
    weights = model.coefficients[0]
    vector = model.support_vectors[weights.argmax()].astype(np.float32)
    id_ = points.ids[int(np.flatnonzero((points.vectors == vector).all(axis=1))[0])]
    refined = topclass.Model.from_json(
        point_server.call_api("api/train", model=model.to_json(), negatives=[id_])
    )
    assert refined.decision_function(vector) < model.decision_function(vector) / 2


def test_one_more_positive_keeps_the_matches_of_initial_model(point_server, points):
    initial = point_server.call_api("api/train", **LABELS)
    refined = point_server.call_api("api/train", model=initial, positives=["a9"])
    before, after = (
        topclass.Model.from_json(item).decision_function(points.vectors) > 0 for item in (initial, refined)
    )
    assert after[::3].sum() >= before[::3].sum() > 100
    assert after.sum() <= 200
