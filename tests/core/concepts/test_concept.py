"""Tests `Concept` on an embedded index. The contract with Kafka is in tests/app/collection."""

from types import SimpleNamespace

import numpy as np
import pytest

import topclass
from topclass import AuditRequiredError, InputError, LimitError, NotFoundError, StoreError, limits
from topclass.concepts.concept import Labels
from topclass.describe import describers
from topclass.index import destroy_index

MATCH_COUNT = 300


def is_match(id_):
    return int(id_) % 10 == 0


def label_ids(concept, ids):
    concept.add_labels(filter(is_match, ids), [id_ for id_ in ids if not is_match(id_)])


def export_ids(concept, *arguments, **options):
    return [id_ for page in concept.export_matches(*arguments, **options) for id_ in page.ids]


def compute_f1(ids):
    return 2 * sum(map(is_match, ids)) / (len(ids) + MATCH_COUNT)


@pytest.fixture
def trained_concept(concept):
    concept.add_labels([0])
    for _ in range(4):
        label_ids(concept, concept.suggest_ids())
    return concept


def test_default_export_is_near_the_best_threshold(trained_concept):
    positives = trained_concept.get_labels().positives
    ranked_ids = trained_concept.rank_rows(600).ids
    best_f1 = max(compute_f1(positives + ranked_ids[:count]) for count in range(600))
    assert best_f1 > 0.9
    assert compute_f1(export_ids(trained_concept)) > best_f1 - 0.03


def test_export_follows_labels_that_contradict_the_model(trained_concept):
    best_id = trained_concept.rank_rows(1).ids[0]
    trained_concept.add_labels(positives=[2_001], negatives=[best_id])
    labelled, unlabelled = trained_concept.export_matches(include="third")
    assert sorted(labelled.ids) == sorted(trained_concept.get_labels().positives)
    assert labelled.attributes[labelled.ids.index("2001")] == {"third": 2}
    assert all(labelled.labelled)
    assert not any(unlabelled.labelled)
    assert best_id not in unlabelled.ids
    assert (
        trained_concept.estimate_matches().threshold <= unlabelled.scores.min() < unlabelled.scores.max() <= 1
    )


def test_model_accepts_the_unlabelled_rows_of_the_export(index, trained_concept):
    labels = trained_concept.get_labels()
    (page,) = index.export(trained_concept.train_model(), exclude=labels.positives + labels.negatives)
    assert page.ids == export_ids(trained_concept)[len(labels.positives) :]


def test_filter_restricts_suggestions_estimate_and_export(trained_concept):
    where = {"third": 1}
    exported = export_ids(trained_concept, where=where)
    assert {int(id_) // 1_000 for id_ in exported + trained_concept.suggest_ids(where=where)} == {1}
    assert trained_concept.estimate_matches(where=where).export_count == len(exported)


def test_model_does_not_depend_on_label_order(index, concept):
    concept.add_labels([0, 10, 20], [1, 2])
    other = index.open_concept("reordered")
    other.add_labels([20, 1], [2, 3])
    other.add_labels([10, 0], [1])
    other.remove_labels([3])
    assert other.train_model().digest == concept.train_model().digest


@pytest.mark.parametrize(
    ("positive_count", "negative_count", "min_f1"), [(10, 0, 0.6), (74, 0, 0.85), (74, 100, 0.85)]
)
def test_labels_collected_beforehand_give_a_calibrated_export(
    concept, positive_count, negative_count, min_f1
):
    concept.add_labels(
        range(0, 10 * positive_count, 10), [row for row in range(2_000, 3_000) if row % 10][:negative_count]
    )
    assert compute_f1(export_ids(concept)) > min_f1


def test_concept_without_positives_suggests_rows_but_exports_nothing(concept):
    first_ids = concept.suggest_ids(5, where={"third": 2})
    concept.add_labels(negatives=first_ids)
    assert {int(id_) // 1_000 for id_ in first_ids} == {2}
    assert len(set(concept.suggest_ids(5)) - set(first_ids)) == 5
    with pytest.raises(InputError, match="no positive"):
        concept.estimate_matches()


def test_one_outside_example_exports_similar_rows(concept, vectors):
    key = concept.add_example(vectors[::10].mean(axis=0))
    exported = export_ids(concept)
    assert len(exported) > 20
    assert np.mean(list(map(is_match, exported))) > 0.8
    concept.remove_example(key)
    assert concept.get_examples() == {}


def test_text_ranks_rows_and_combines_with_labels(concept, monkeypatch):
    text_vector = np.array([6, 4] + [0] * 22, np.float32)
    encoder = SimpleNamespace(encode_text=lambda _: text_vector)
    monkeypatch.setattr(describers, "require_text_encoder", lambda _: encoder)
    concept.set_text("class zero")
    top_ids = concept.rank_rows(MATCH_COUNT).ids
    label_ids(concept, top_ids[::10])
    positives = concept.get_labels().positives
    assert (
        compute_f1(positives + concept.rank_rows(MATCH_COUNT - len(positives)).ids)
        > compute_f1(top_ids)
        > 0.4
    )
    assert concept.get_summary().text == "class zero"
    concept.set_text(None)
    assert concept.get_summary().text is None


def test_unfinished_audit_is_resumed_and_gives_no_guarantee(trained_concept):
    audit_ids = trained_concept.sample_audit_ids(60)
    label_ids(trained_concept, audit_ids[:50])
    assert trained_concept.sample_audit_ids(60) == audit_ids[50:]
    estimate = trained_concept.estimate_matches()
    assert (estimate.is_audited, estimate.audit_size, estimate.audit_pending_count) == (False, 60, 10)
    with pytest.raises(AuditRequiredError, match="10 unlabelled rows"):
        trained_concept.estimate_matches(0.9)


def test_audit_applies_to_its_filter_until_labels_change(trained_concept):
    label_ids(trained_concept, trained_concept.sample_audit_ids(60, where={"third": 1}))
    assert trained_concept.estimate_matches(where={"third": {"in": [1]}}).is_audited
    assert not trained_concept.estimate_matches().is_audited
    label_ids(trained_concept, trained_concept.suggest_ids(5))
    assert trained_concept.estimate_matches(where={"third": 1}).is_audited
    label_ids(trained_concept, trained_concept.suggest_ids(40))
    assert not trained_concept.estimate_matches(where={"third": 1}).is_audited


def test_audit_expires_when_the_collection_grows(tmp_path, vectors):
    with topclass.open(tmp_path) as index:
        index.add(range(500), vectors[:500])
        concept = index.open_concept("zero")
        concept.add_labels([0, 10, 20])
        label_ids(concept, concept.sample_audit_ids(30))
        assert concept.estimate_matches().is_audited
        index.add(range(500, 600), vectors[500:600])
        assert not concept.estimate_matches().is_audited


def test_near_duplicates_are_skipped_in_suggestions_and_collapsed_on_request(tmp_path, vectors):
    copies = np.repeat(vectors[:400], 5, axis=0) + np.random.default_rng(0).normal(0, 0.02, (2_000, 24))
    with topclass.open(tmp_path) as index:
        index.add(range(2_000), copies)
        concept = index.open_concept("zero")
        concept.add_labels([0, 1, 50, 100, 150, 200])
        originals = [int(id_) // 5 for id_ in concept.suggest_ids(60)]
        assert len(set(originals) - {0, 10, 20, 30, 40}) == 60
        all_originals = {int(id_) // 5 for id_ in export_ids(concept)}
        collapsed = export_ids(concept, collapse_duplicates=True)
        assert sorted(int(id_) // 5 for id_ in collapsed) == sorted([0, *all_originals])


@pytest.mark.parametrize("metric", ["l2", "l1", "cosine"])
@pytest.mark.parametrize("row_count", [1, 2, 5])
def test_tiny_collection_can_be_labelled_to_the_end(tmp_path, metric, row_count):
    with topclass.open(tmp_path, metric) as index:
        concept = index.open_concept("zero")
        assert concept.suggest_ids() == []
        index.add(range(row_count), np.ones((row_count, 3)))
        concept.add_labels([0])
        assert len(concept.suggest_ids()) == row_count - 1
        label_ids(concept, concept.sample_audit_ids())
        assert concept.estimate_matches(0.99).count_interval == (1, 1)
        assert export_ids(concept, 0.99) == ["0"]


def test_labels_round_trip_through_csv(index, concept):
    concept.add_labels([0, "=sum(1)", 'a,"b"'], [7], allow_missing=True)
    copy = index.open_concept("imported")
    copy.import_labels(concept.export_labels())
    assert copy.get_labels() == Labels(["0", "=sum(1)", 'a,"b"'], ["7"], ["=sum(1)", 'a,"b"'])


@pytest.mark.parametrize(
    "contents",
    [
        "ID;Label\n10;Yes\n\n11;NO\n12;\n",
        b"\xef\xbb\xbfMy labels\r\nlabel,id\r\n1,10\r\n0,11\r\n",
        "10\ttrue\n11\tfalse",
    ],
)
def test_import_labels_reads_spreadsheet_variants(concept, contents):
    concept.import_labels(contents)
    assert concept.get_labels() == Labels(["10"], ["11"], [])


@pytest.mark.parametrize(
    ("contents", "error", "message"),
    [
        ("id,label\n1,yes\n2,maybe\n", InputError, "line 3"),
        ("id,label\n1,yes\n1,no\n", InputError, "contradicts"),
        ("id,score\n1,0.5\n", InputError, "no labels"),
        ("id,label\nelsewhere,yes\n", NotFoundError, "elsewhere"),
    ],
)
def test_import_labels_refuses_an_invalid_file_whole(concept, contents, error, message):
    with pytest.raises(error, match=message):
        concept.import_labels(contents)
    assert concept.get_labels() == Labels([], [], [])


@pytest.mark.parametrize("name", ["", " a", ".", "..", "a/b", "a\\b", "a\nb", "x" * 201, "\ud800", 7])
def test_invalid_name_is_refused(index, name):
    with pytest.raises(InputError, match="concept name"):
        index.open_concept(name)


def test_invalid_arguments_are_refused(concept, monkeypatch):
    with pytest.raises(InputError, match="both"):
        concept.add_labels([1], [1])
    with pytest.raises(InputError, match="mapping"):
        concept.add_labels({1: True, 2: False})
    with pytest.raises(InputError, match="min_precision"):
        concept.estimate_matches(90)
    monkeypatch.setattr(limits, "MAX_LABELS", 2)
    with pytest.raises(LimitError):
        concept.add_labels([1, 2, 3])


def test_read_only_index_reads_labels_but_stores_none(index, concept):
    concept.add_labels([0])
    with topclass.open(index.path, read_only=True) as reader:
        assert reader.open_concept(concept.name).get_labels().positives == ["0"]
        with pytest.raises(StoreError, match="read"):
            reader.open_concept(concept.name).add_labels([10])


def test_destroy_index_removes_concepts(tmp_path):
    with topclass.open(tmp_path / "index") as index:
        index.open_concept("cat")
    destroy_index(tmp_path / "index")
    assert not (tmp_path / "index").exists()


def test_export_is_not_empty_when_the_only_example_is_unlike_every_row(concept, index):
    concept.add_example(np.full(index.width, 3.0))
    assert 0 < len(export_ids(concept)) == concept.estimate_matches().export_count
