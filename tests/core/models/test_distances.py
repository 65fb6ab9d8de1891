"""Tests distance parsing and edge cases."""

import numpy as np
import pytest
from support.samples import make_clusters

from topclass import Distance, InputError

LEFT = make_clusters(37, 13).astype(float)


def test_cosine_distance_from_zero_vector_is_one():
    rows = np.vstack([LEFT, np.zeros(13)])
    np.testing.assert_allclose(Distance.parse("cosine")(rows, rows)[-1, :-1], 1)


@pytest.mark.parametrize(
    ("specification", "message"),
    [
        ("manhattan", "not a distance"),
        ({"parts": [{"kind": "\ud800"}]}, "not a distance"),
        ({"parts": []}, "no parts"),
        ({"parts": [{"kind": "l1", "stop": 5}, {"kind": "l2", "start": 4}]}, "overlap"),
        ({"parts": [{"kind": "l1", "weight": -1}]}, "negative"),
    ],
)
def test_invalid_distance_is_rejected(specification, message):
    with pytest.raises(InputError, match=message):
        Distance.parse(specification)
