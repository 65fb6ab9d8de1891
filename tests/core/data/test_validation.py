"""Tests that `Index.add` rejects invalid rows."""

import numpy as np
import pytest
from support.samples import read_all_rows

from topclass import InputError, LimitError


@pytest.mark.parametrize(
    ("ids", "vectors", "attributes", "message"),
    [
        (["a", "b"], [[1, 2], [1, 2, 3]], None, "row 1 has 3 values"),
        (["a"], [[1, 2, 3]], None, "row 0 has 3 values"),
        (["a", "b"], [[1, 2], [1, np.nan]], None, "row 1 holds nan"),
        (["a", "b"], [[1, 2], [-np.inf, 1]], None, "row 1 holds -inf"),
        (["a", "b"], [[1, 2], [1e300, 1]], None, "row 1 holds 1e"),
        (["a", "b"], [[1, 2], [1, "2"]], None, "row 1 holds something"),
        (["a", ""], [[1, 2], [1, 2]], None, "row 1 is empty"),
        (["a", 1.5], [[1, 2], [1, 2]], None, "row 1 is a float"),
        (["a", "\ud800"], [[1, 2], [1, 2]], None, "row 1.*Unicode"),
        (["a", "é" * 1025], [[1, 2], [1, 2]], None, "row 1 is 2,050"),
        (["a", "b"], [[1, 2]], None, "2 ids but 1 vectors, so row 1"),
        (["a", "b"], [[1, 2], [1, 2]], [{}, {"x": object()}], "row 1 hold a object"),
        (["a", "b"], [[1, 2], [1, 2]], [{}, {"x": 2**70}], "row 1 cannot be stored"),
        (["a", "b"], [[1, 2], [1, 2]], [{}, {"x": "y" * 70_000}], "row 1 is 70"),
    ],
)
def test_invalid_row_is_named_and_nothing_is_written(index, ids, vectors, attributes, message):
    index.add(["a"], [[5, 6]])
    with pytest.raises(InputError, match=message):
        index.add(ids, vectors, attributes)
    index.add(["c"], [[7, 8]])
    assert read_all_rows(index) == {"a": ([5, 6], {}), "c": ([7, 8], {})}


def test_cyclic_attributes_are_rejected(index):
    cyclic = {}
    cyclic["next"] = cyclic
    with pytest.raises(LimitError, match="nesting"):
        index.add(["a"], [[1]], [cyclic])
