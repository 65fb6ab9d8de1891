import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import topclass
from topclass import InputError, LimitError, NotFoundError, describe, train
from topclass.evaluation import evaluate
from topclass.learning import LEARNERS, TunedSVC, negatives_wanted

DIGITS, LABELS = load_digits(return_X_y=True)
THREES = DIGITS[LABELS == 3]
OTHERS = DIGITS[LABELS != 3]


def compute_precision(model, vectors, relevant, k=100):
    return relevant[np.argsort(-model.decision_function(vectors))[:k]].mean()


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with topclass.open(tmp_path_factory.mktemp("digits")) as index:
        index.add(range(len(DIGITS)), DIGITS)
        yield index


@pytest.mark.parametrize("learner", [None, *LEARNERS])
@pytest.mark.parametrize(("count", "min_precision"), [(1, 0.8), (2, 0.9), (10, 0.98)])
def test_train_ranks_class_from_few_positives_and_contaminated_sample(index, learner, count, min_precision):
    model = train(np.flatnonzero(LABELS == 3)[:count], index=index, learner=learner)
    assert compute_precision(model, DIGITS, LABELS == 3) >= min_precision
    assert (model.decision_function(THREES[:count]) > 0).all()
    assert (model.decision_function(OTHERS) > 0).mean() < 0.05


def test_sampled_rows_generalise_better_than_negatives_for_clustered_positives(index):
    precisions = []
    sample = index.sample(300, seed=0)
    for start in range(10, 30):
        labelled_indices = np.array(index.nearest(DIGITS[start], 40).ids, int)
        is_member = LABELS[start] == LABELS
        positives = DIGITS[labelled_indices[is_member[labelled_indices]]]
        negatives = DIGITS[labelled_indices[~is_member[labelled_indices]]]
        unlabelled = sample.vectors[~np.isin(np.array(sample.ids, int), labelled_indices)]
        models = (
            train(positives, negatives, sampled=sample.vectors),
            train(positives, np.r_[negatives, unlabelled]),
        )
        precisions.append(
            [
                compute_precision(
                    model, np.delete(DIGITS, labelled_indices, 0), np.delete(is_member, labelled_indices)
                )
                for model in models
            ]
        )
        assert (models[0].decision_function(DIGITS) > 0).mean() < 0.2
    as_sampled, as_negatives = np.mean(precisions, axis=0)
    assert as_sampled > max(0.8, as_negatives + 0.05)


@pytest.mark.parametrize("learner", [None, "svm"])
def test_zero_from_ten_positives_accepts_about_as_many_rows_as_a_rare_class_has(learner):
    vectors = np.random.default_rng(0).normal(size=(20_000, 64))
    vectors[:200, 0] += 5
    model = train(vectors[:10], sampled=vectors[::20][1:], row_count=len(vectors), learner=learner)
    assert 50 < np.sum(model.decision_function(vectors) > 0) < 400


def test_train_refuses_mapping_of_examples(index):
    with pytest.raises(InputError, match="positives are a mapping"):
        train({3: True, 5: False}, index=index)


def test_train_gives_same_model_for_ids_and_vectors_with_same_seed(index):
    by_vector = train(DIGITS[[3, 13]], DIGITS[5], index=index)
    assert train([3, "13"], 5, index=index).digest == by_vector.digest
    assert train(index.find([3, 13]), [DIGITS[5].tolist()], index=index).digest == by_vector.digest
    assert train([3, 13], 5, index=index, seed=1).digest != by_vector.digest
    assert train([3, 13], 5, index=index, seed=None).digest != by_vector.digest


def test_train_treats_single_integer_vector_as_vector_not_ids(index):
    assert train(DIGITS[3].astype(int), index=index).digest == train([3], index=index).digest
    assert train(range(64), index=index).digest == train(DIGITS[:64], index=index).digest


def test_train_ranks_positives_first_when_sample_is_entire_collection():
    is_member = np.arange(15) < 9
    vectors = np.random.default_rng(0).normal(size=(15, 200)) + 0.8 * is_member[:, None]
    scores = train(vectors[:3], sampled=vectors[3:]).decision_function(vectors)
    assert scores[is_member].min() > scores[~is_member].max()


def test_large_training_set_is_tuned_on_subsample_and_fitted_in_full():
    vectors = np.random.default_rng(0).normal(size=(2500, 8))
    vectors[:3] += 4
    fitted = TunedSVC().fit(vectors, np.arange(2500) < 3)
    assert fitted.cv_scores_
    assert np.flatnonzero(fitted.predict(vectors)).tolist() == [0, 1, 2]


def test_train_ignores_sampled_duplicates_of_examples():
    expected = train(THREES[:3], sampled=OTHERS[:50])
    assert train(THREES[:3], sampled=np.r_[THREES[:3], OTHERS[:50]]).digest == expected.digest


def test_train_skips_sampling_with_enough_negatives(index):
    negatives = OTHERS[: negatives_wanted(5)]
    assert train(THREES[:5], negatives, index=index).digest == train(THREES[:5], negatives).digest


@pytest.mark.parametrize(("metric", "name"), [("l2", "rbf"), ("l1", "laplacian"), ("cosine", "exponential")])
def test_default_kernel_uses_index_metric_and_supports_neighbours_strategy(tmp_path, metric, name):
    with topclass.open(tmp_path, metric=metric) as index:
        index.add(range(len(DIGITS)), DIGITS)
        model = train(THREES[:10], index=index)
        assert (model.kernel.name, model.kernel.distance, model.scale) == (name, index.metric, None)
        assert {LABELS[int(id_)] for id_ in index.top_k(model, 20, strategy="neighbours").ids} == {3}


@pytest.mark.parametrize("count", [1, 10])
@pytest.mark.parametrize("scaled_count", [1, 32, 60])
def test_train_standardises_features_with_very_different_scales(count, scaled_count):
    is_member = np.arange(1000) < 150
    vectors = np.random.default_rng(0).normal(size=(1000, 64))
    vectors[is_member, scaled_count:] += 9 / np.sqrt(64 - scaled_count)
    vectors[:, :scaled_count] *= 1e4
    assert compute_precision(train(vectors[:count], vectors[-70:]), vectors, is_member) > 0.9


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_train_is_invariant_to_scale_and_translation(factor, offset):
    expected = train(THREES[:10], OTHERS[:70]).decision_function(DIGITS[:50])
    model = train(THREES[:10] * factor + offset, OTHERS[:70] * factor + offset)
    assert model.decision_function(DIGITS[:50] * factor + offset) == pytest.approx(expected, abs=0.01)


def test_cross_validation_raises_gamma_for_checkerboard():
    points = np.random.default_rng(0).uniform(0, 5, (1500, 2))
    labels = points.astype(int).sum(axis=1) % 2
    fitted = TunedSVC().fit(points[:500], labels[:500])
    assert fitted.score(points[500:], labels[500:]) > 0.8


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("kernel", [None, "linear", "power", "polynomial", "sigmoid"])
def test_train_returns_model_for_contradictory_examples(learner, kernel):
    options = {"hyperplanes": 2} if learner == "multi-hyperplane" else {}
    for vectors in (np.ones((3, 2)), np.zeros((1, 2))):
        model = train(vectors, vectors, learner=learner, kernel=kernel, **options)
        assert abs(model.decision_function(vectors[0])[0]) <= 1.001


def test_multi_hyperplane_trains_on_degenerate_one_dimensional_data():
    model = train([[0.0]], [[1.0], [1.0]], learner="multi-hyperplane", hyperplanes=9, kernel="power", C=1e-3)
    assert np.diff(model.decision_function([[1.0], [0.0]])) > 0


def test_train_describes_images_with_default_describer_and_rejects_corrupt_file(tmp_path):
    for number, colour in enumerate(["red", "darkred", "tomato", "blue", "navy", "green"]):
        directory = tmp_path / ("reds" if number < 3 else "others")
        directory.mkdir(exist_ok=True)
        Image.new("RGB", (32, 32), colour).save(directory / f"{colour}.png")
    model = train(tmp_path / "reds", [str(tmp_path / "others/blue.png"), Image.new("RGB", (32, 32), "green")])
    ((rows, _),) = describe.describe_files([tmp_path / "reds/red.png", tmp_path / "others/green.png"])
    assert model.describer == describe.DEFAULT
    assert np.sign(model.decision_function(rows.vectors)).tolist() == [1, -1]

    (tmp_path / "reds/broken.png").write_text("no picture")
    with pytest.raises(InputError, match=r"broken\.png among the positives"):
        train(tmp_path / "reds", tmp_path / "others", describer="colour-gabor")


def test_guided_search_recalls_top_rows_of_multi_hyperplane_model(tmp_path):
    rng = np.random.default_rng(0)
    rows = DIGITS[rng.integers(len(DIGITS), size=40_000)] + rng.normal(size=(40_000, 64))
    recalls = []
    with topclass.open(tmp_path) as index:
        index.add(range(len(rows)), rows)
        index.settle()
        for digit in (1, 5, 8, 9):
            examples = DIGITS[digit == LABELS][:20], DIGITS[digit != LABELS][:140]
            model = train(*examples, learner="multi-hyperplane", hyperplanes=4)
            result = index.top_k(model)
            exact = index.top_k(model, strategy="exact")
            assert (len(model.bias), result.work.strategy) == (4, "guided")
            assert index.top_k(model, strategy="neighbours").scores[0] <= exact.scores[0]
            recalls.append(evaluate(result, exact, len(rows), [100])[0]["recall"])
    assert np.mean(recalls) >= 0.99


@pytest.mark.parametrize(
    ("arguments", "options", "error", "reason"),
    [
        (([], OTHERS), {}, InputError, "no positives"),
        ((THREES,), {}, InputError, "no negatives"),
        ((THREES, OTHERS[:, :9]), {}, InputError, "in the negatives, row 0 has 9 values"),
        (([[1, 2], [3, np.nan]], [[0, 0]]), {}, InputError, "in the positives, row 1"),
        ((["a.jpg"], OTHERS), {}, NotFoundError, "pass index="),
        ((np.zeros((10_001, 1)), [[1]]), {}, LimitError, "count of examples"),
        ((np.zeros((6_000, 1)), np.ones((6_000, 1))), {}, LimitError, "count of examples"),
        ((THREES, OTHERS), {"learner": "forest"}, InputError, "choose from svm"),
        ((THREES, OTHERS), {"kernel": "wavy"}, InputError, "no kernel"),
        ((THREES, OTHERS), {"C": 0}, InputError, "C is 0"),
        ((THREES, OTHERS), {"seed": True}, InputError, "seed"),
        ((THREES, OTHERS), {"hyperplanes": 2}, InputError, "has one hyperplane"),
        ((THREES, OTHERS), {"learner": "multi-hyperplane", "hyperplanes": 65}, LimitError, "hyperplanes"),
        (
            (THREES[:2], OTHERS[:2]),
            {"kernel": topclass.Kernel("polynomial", degree=32)},
            InputError,
            "overflow",
        ),
    ],
    ids=range(14),
)
def test_train_rejects_invalid_arguments_with_reason(arguments, options, error, reason):
    with pytest.raises(error, match=reason):
        train(*arguments, **options)


def test_train_rejects_unknown_id_and_wrong_width_for_index(index):
    with pytest.raises(NotFoundError, match="'nobody' among the positives"):
        train(["nobody"], index=index)
    with pytest.raises(InputError, match="width is 64"):
        train([[1.0, 2.0]], index=index)


def test_learning_package_imports_no_solver_library():
    code = "import sys, topclass.learning; print({'sklearn', 'numba', 'PIL', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
