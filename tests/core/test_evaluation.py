import numpy as np
import pytest
from PIL import Image

from topclass import InputError, Result
from topclass.evaluation import evaluate
from topclass.plots import plot_evaluation


def make_ranking(**scores):
    return Result(list(scores), np.array(list(scores.values()), float))


EXACT = make_ranking(a=9, b=8, c=7, d=6, e=5, f=4)


def test_evaluate_computes_recall_position_error_and_precision():
    rows = evaluate(make_ranking(a=9, c=7, e=5), EXACT, 100, [1, 3], relevant={"a", "b", "e"})
    assert rows == [
        {"k": 1, "recall": 1, "position_error": 0, "beyond": 0, "precision": 1},
        {"k": 3, "recall": 2 / 3, "position_error": (0 + 1 + 2) / (3 * 100), "beyond": 0, "precision": 2 / 3},
    ]


def test_evaluate_treats_tied_rows_as_interchangeable_beyond_exact_prefix():
    (row,) = evaluate(make_ranking(a=9, y=8, z=8), make_ranking(a=9, b=8, c=8), 100, [3])
    assert (row["recall"], row["position_error"], row["beyond"]) == (1, 0, 0)


def test_evaluate_does_not_count_tie_for_missing_higher_row():
    (row,) = evaluate(make_ranking(b=8, c=8, d=8), make_ranking(a=9, b=8, c=8, d=8), 100, [3])
    assert (row["recall"], row["position_error"]) == (2 / 3, 1 / 300)


def test_evaluate_counts_rows_beyond_exact_and_underestimates_position_error():
    result = make_ranking(a=9, y=2, z=1)
    (row,) = evaluate(result, EXACT, 100, [3])
    (deep_row,) = evaluate(result, make_ranking(**dict(EXACT), g=3, y=2, z=1), 100, [3])
    assert (row["beyond"], row["position_error"]) == (2, (5 + 5) / 300)
    assert (deep_row["beyond"], deep_row["position_error"]) == (0, (6 + 6) / 300)


def test_evaluate_handles_short_and_empty_results():
    assert evaluate(make_ranking(a=9), EXACT, 6, [10])[0]["recall"] == 1 / 6
    assert evaluate(EXACT, EXACT, 6, [10])[0]["recall"] == 1
    assert evaluate(make_ranking(), EXACT, 6, [2], set()) == [
        {"k": 2, "recall": 0, "position_error": None, "beyond": 0, "precision": None}
    ]
    assert evaluate(make_ranking(), make_ranking(), 0, [2])[0]["recall"] is None


def test_evaluate_rejects_exact_ranking_shorter_than_k():
    with pytest.raises(InputError, match="fetch at least"):
        evaluate(EXACT, EXACT, 100, [10])


def test_plot_evaluation_draws_one_panel_per_measure_and_rejects_unknown_suffix(tmp_path):
    result = make_ranking(a=9, y=2, z=1)
    for name, relevant in (("two.png", None), ("three.png", {"a"})):
        plot_evaluation({r"$\odd$": evaluate(result, EXACT, 100, [1, 3], relevant)}, tmp_path / name)
    with Image.open(tmp_path / "two.png") as two_panels, Image.open(tmp_path / "three.png") as three_panels:
        assert two_panels.width * 3 == three_panels.width * 2
    with pytest.raises(InputError, match=r"\.png"):
        plot_evaluation({"guided": evaluate(result, EXACT, 100, [1])}, tmp_path / "plot.txt")
