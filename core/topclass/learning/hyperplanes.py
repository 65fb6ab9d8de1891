"""Multiple hyperplanes, after Kosinov, Titov and Marchand-Maillet (2005): f is their minimum.

    minimise    |w|^2 / 2 + sum of cost * slack
    subject to  sign * min_j (w_j . x + b_j) >= 1 - slack                     (2)
                every |w_j| equal                                             (3)
                sum of sign * min_j (...) <= sum of sign * mean_j (...)       (4)

The paper has neither the biases nor the slack. The problem is not convex, and the SVM is one of its
feasible points. The optimiser starts near the SVM, and its result replaces the SVM only if it
meets (3) and (4) exactly, unsmoothed, and neither margin is smaller.
"""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from topclass.learning.annealing import anneal_hyperplanes
from topclass.learning.margins import compute_hard_margin, compute_soft_margin
from topclass.learning.problem import Problem, Solution
from topclass.learning.svm import solve_svm

_BASIS_SIZE = 200  # above this many examples, only those nearest the SVM's boundary span the normals
_MIN_PERTURBATION = 0.3
_UNCONSTRAINED_STARTS = 3  # without (4) a gain nearly always exists, so no gain suggests a poor start
_MIN_MARGIN_GAIN = 1e-3  # relative; exceeds what the SVM solver's tolerance could explain


def solve_hyperplanes(problem: Problem, count: int, flat: bool = True, seed: int = 0) -> Solution:
    """Return `count` hyperplanes, or the SVM's solution if they do not widen the margin.

    `flat` enables constraint (4), and `seed` fixes the initial normals.
    """
    svm_solution = solve_svm(problem)
    if count == 1:
        return svm_solution
    points, to_coefficients = _compute_coordinates(problem, svm_solution)
    svm_normal = svm_solution.coefficients[0] @ points
    radius = np.sqrt(np.sum(points**2) / len(points))
    if radius == 0:
        return svm_solution
    # In units of the SVM's norm, one schedule of penalties suits every kernel and scale. That norm is
    # near zero if negatives surround the positives; then the margin is capped at the data's radius.
    norm = max(np.linalg.norm(svm_normal), 1 / radius)
    points = points * norm
    svm_normal = svm_normal / norm
    multipliers = np.abs(svm_solution.coefficients[0]) / norm**2
    bias = np.full(count, svm_solution.compute_scores(problem.gram).mean())
    costs = problem.costs / norm**2
    best = svm_solution
    best_margin = compute_soft_margin(problem, svm_solution) * (1 + _MIN_MARGIN_GAIN)
    min_hard_margin = compute_hard_margin(problem, svm_solution)
    for attempt in range(1 if flat else _UNCONSTRAINED_STARTS):
        initial_normals = _initialize_normals(
            points, svm_normal, multipliers * (problem.signs < 0), count, seed + attempt
        )
        for normals, biases in anneal_hyperplanes(
            points, problem.signs, costs, multipliers, initial_normals, bias, flat
        ):
            coefficients = normals * norm @ to_coefficients
            candidate = Solution(coefficients, biases - coefficients @ problem.gram.mean(axis=1))
            candidate = _rescale_solution(problem, candidate)
            if (margin := compute_soft_margin(problem, candidate)) > best_margin and _is_feasible(
                problem, candidate, flat, min_hard_margin
            ):
                best = candidate
                best_margin = margin
        if best is not svm_solution:
            break
    return best


def _compute_coordinates(problem: Problem, svm_solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """Express the centred examples in an orthonormal basis of feature space.

    The basis consists of differences of examples, so coefficients sum to zero, as a conditionally positive
    definite kernel requires.

    Returns:
        The (examples, rank) coordinates, and the (rank, examples) matrix that maps a normal to
            coefficients.
    """
    is_support = svm_solution.coefficients[0] != 0
    order = np.lexsort(
        (problem.signs * svm_solution.compute_scores(problem.gram), problem.signs < 0, ~is_support)
    )
    origin = order[0]
    basis_indices = order[1 : max(_BASIS_SIZE, is_support.sum())]
    products = problem.centred_gram[basis_indices] - problem.centred_gram[origin]
    basis_gram = products[:, basis_indices] - products[:, [origin]]
    factor, pivots, rank, _ = lapack.dpstrf(
        basis_gram, lower=True, tol=1e-9 * max(basis_gram.diagonal().max(), 1e-300)
    )
    pivot_indices = pivots[:rank] - 1
    inverse = solve_triangular(factor[:rank, :rank], np.eye(rank), lower=True, check_finite=False)
    to_coefficients = np.zeros((rank, len(order)))
    to_coefficients[:, basis_indices[pivot_indices]] = inverse
    to_coefficients[:, origin] = -inverse.sum(axis=1)
    return np.ascontiguousarray((inverse @ products[pivot_indices]).T), to_coefficients


def _initialize_normals(
    points: np.ndarray, svm_normal: np.ndarray, negative_multipliers: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Return `count` copies of the SVM's normal, each perturbed for one cluster of negative support
    vectors.
    """
    rng = np.random.default_rng(seed)
    negative_support = points[negative_multipliers > 0] - np.average(
        points, axis=0, weights=negative_multipliers + 1e-300
    )
    directions = rng.standard_normal((count, len(negative_support))) @ negative_support
    for _ in range(5):  # spherical k-means
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        cluster_masks = (directions @ negative_support.T).argmax(axis=0) == np.arange(count)[:, None]
        directions = (
            cluster_masks * negative_multipliers[negative_multipliers > 0] @ negative_support
            + 1e-6 * directions
        )
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
    normals = svm_normal - np.sqrt(max(_MIN_PERTURBATION**2, 1 - svm_normal @ svm_normal)) * directions
    # If the directions vanish, a normal can be zero; replace it with a unit vector.
    return np.where(
        np.linalg.norm(normals, axis=1, keepdims=True) > 1e-6, normals, np.eye(1, len(svm_normal))
    )


def _rescale_solution(problem: Problem, solution: Solution) -> Solution:
    """Return the nearby multiple of f with the lowest objective.

    Scaling compensates for the smoothing error, and preserves constraints (3) and (4).
    """
    margins = problem.signs * solution.compute_scores(problem.gram)
    factors = np.append(1 / margins[np.abs(margins - 1) < 0.3][:, None], 1.0) * (1 + 1e-12)
    first_coefficients = solution.coefficients[0]
    losses = np.maximum(0, 1 - factors[:, None] * margins) @ problem.costs
    factor = factors[
        np.argmin(factors**2 * (first_coefficients @ problem.gram @ first_coefficients) / 2 + losses)
    ]
    return Solution(solution.coefficients * factor, solution.bias * factor)


def _is_feasible(problem: Problem, solution: Solution, flat: bool, min_hard_margin: float) -> bool:
    """Return whether `solution` meets (3), (4) if `flat`, and `min_hard_margin`."""
    values = solution.evaluate_hyperplanes(problem.gram)
    squared_norms = ((values - solution.bias[:, None]) * solution.coefficients).sum(axis=1)
    return bool(
        np.ptp(squared_norms) <= 1e-6 * squared_norms.max()
        and (not flat or problem.signs @ (values.min(axis=0) - values.mean(axis=0)) <= 0)
        and compute_hard_margin(problem, solution) >= min_hard_margin
    )
