"""The ranking key of the compiled search. `Query.compute_rank_scores` is its NumPy equivalent."""

from typing import Any

from topclass.jit.compiler import jit_inline


@jit_inline
def compute_rank_score(score: Any, is_uncertain: bool) -> Any:
    """Return what the order maximizes: f, or -|f| for uncertain order. `score` is a float or SIMD lanes."""
    return -abs(score) if is_uncertain else score
