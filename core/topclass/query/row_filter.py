"""Applies a `where` filter to rows that are in memory."""

from typing import Any

import numpy as np

from topclass.data.rows import Rows
from topclass.query.attribute_column import match_attributes
from topclass.query.filters import parse_where


def filter_rows(rows: Rows, where: Any) -> Rows:
    """Return the `rows` that a search with the filter `where` would consider."""
    if not rows or not (conditions := parse_where(where)):
        return rows
    return rows.select_rows(np.flatnonzero(match_attributes(rows.attributes, conditions)).tolist())
