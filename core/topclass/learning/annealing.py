"""Minimises the smoothed multiple-hyperplane objective by an augmented Lagrangian method.

The minimum over hyperplanes becomes a soft minimum whose temperature falls at each stage. Constraints (2)
and (4) of `hyperplanes` become quadratic penalties, shifted by multipliers so that the penalty weights
stay bounded. Constraint (3) always holds: each normal is one shared norm times a unit direction.

The variables are one vector: the directions, row by row, then the biases, then the norm.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from topclass.jit.compiler import jit_entry

_TEMPERATURES = np.geomspace(0.1, 0.003, 10)
_PENALTIES = np.geomspace(2.0, 20.0, 10)
_FIRST_YIELDED_STAGE = 5
_MIN_STEPS_PER_STAGE = 30
_MAX_STEPS_PER_STAGE = 200
_MULTIPLICATION_BUDGET = 200_000  # per stage and hyperplane; small problems get more steps
_HISTORY_SIZE = 6
_FLATNESS_FACTOR = 0.98  # tightens (4), so that it holds although the optimiser stops early


class _Stage(NamedTuple):
    """The constants of one stage. `points` is (examples, rank), and 1-D arrays are (examples,) float64."""

    points: np.ndarray
    points_transposed: np.ndarray  # (rank, examples), contiguous
    signs: np.ndarray
    costs: np.ndarray
    multipliers: np.ndarray
    gap_weights: np.ndarray  # (4) is: gap_weights . (mean over planes - min over planes) <= 0
    flat_multiplier: float
    smoothing_error: np.ndarray  # the exact minimum minus the soft one, at the start of the stage
    temperature: float
    penalty: float
    flat_penalty: float


def anneal_hyperplanes(
    points: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    multipliers: np.ndarray,
    normals: np.ndarray,
    bias: np.ndarray,
    flat: bool,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the normals and the biases after each stage from `_FIRST_YIELDED_STAGE` on.

    Args:
        points: (examples, rank) coordinates in feature space.
        signs: (examples,) +1 or -1.
        costs: (examples,) penalties on slack.
        multipliers: (examples,) initial multipliers of constraint (2).
        normals: (hyperplanes, rank) initial normals.
        bias: (hyperplanes,) initial biases.
        flat: Whether to enforce constraint (4).
    """
    hyperplane_count = len(bias)
    mean_multiplier = multipliers[multipliers > 0].mean()
    gap_weights = np.where(signs > 0, -_FLATNESS_FACTOR, 1.0) * flat
    points_transposed = np.ascontiguousarray(points.T)
    variables = np.concatenate([normals.ravel(), bias, [1.0]])
    flat_multiplier = 0.0
    values = np.zeros((hyperplane_count, len(signs)))
    for stage_index, (temperature, penalty) in enumerate(
        zip(_TEMPERATURES, _PENALTIES * mean_multiplier, strict=True)
    ):
        smoothing_error = values.min(axis=0) - _compute_soft_minimum(values, temperature)[0]
        flat_penalty = penalty / np.sqrt(len(signs))
        stage = _Stage(
            points=points,
            points_transposed=points_transposed,
            signs=signs,
            costs=costs,
            multipliers=multipliers,
            gap_weights=gap_weights,
            flat_multiplier=flat_multiplier,
            smoothing_error=smoothing_error,
            temperature=temperature,
            penalty=penalty,
            flat_penalty=flat_penalty,
        )
        variables = _minimise_objective(variables, stage)
        directions = variables[: -hyperplane_count - 1].reshape(hyperplane_count, -1)
        bias = variables[-hyperplane_count - 1 : -1]
        normals = variables[-1] * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        values = normals @ points.T + bias[:, None]
        soft_minimum = _compute_soft_minimum(values, temperature)[0] + smoothing_error
        multipliers = np.clip(multipliers + penalty * (1 - signs * soft_minimum), 0, costs)
        flat_multiplier = max(
            0.0, flat_multiplier + flat_penalty * gap_weights @ (values.mean(axis=0) - soft_minimum)
        )
        if stage_index >= _FIRST_YIELDED_STAGE:
            yield normals, bias


@jit_entry
def _compute_soft_minimum(values: np.ndarray, temperature: float) -> tuple[np.ndarray, np.ndarray]:
    """Compute the soft minimum of each column of `values`, (hyperplanes, examples) float64.

    `values` and `temperature` are in units of f. Returns the (examples,) minima and their (hyperplanes,
    examples) derivatives with respect to `values`, both float64.
    """
    hyperplane_count, example_count = values.shape
    soft_minimum = np.empty(example_count)
    derivatives = np.empty((hyperplane_count, example_count))
    for i in range(example_count):
        minimum = values[0, i]
        total = 0.0
        for j in range(hyperplane_count):
            minimum = min(minimum, values[j, i])
        for j in range(hyperplane_count):
            derivatives[j, i] = np.exp(max((minimum - values[j, i]) / temperature, -40.0))
            total += derivatives[j, i]
        for j in range(hyperplane_count):
            derivatives[j, i] /= total
        soft_minimum[i] = minimum - temperature * np.log(total / hyperplane_count)
    return soft_minimum, derivatives


@jit_entry
def _multiply_transposed(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `left @ right.T` for float64 arrays of shapes (m, k) and (n, k), in 2 x 2 blocks.

    For so small an m, BLAS spends most of its time on packing the operands and waking its threads.
    """
    product = np.empty((len(left), len(right)))
    for i in range(0, len(right), 2):
        next_i = min(i + 1, len(right) - 1)
        for j in range(0, len(left), 2):
            next_j = min(j + 1, len(left) - 1)
            right_0 = right[i]
            right_1 = right[next_i]
            left_0 = left[j]
            left_1 = left[next_j]
            sum_00 = 0.0
            sum_01 = 0.0
            sum_10 = 0.0
            sum_11 = 0.0
            for k in range(len(right_0)):
                sum_00 += left_0[k] * right_0[k]
                sum_01 += left_0[k] * right_1[k]
                sum_10 += left_1[k] * right_0[k]
                sum_11 += left_1[k] * right_1[k]
            product[j, i] = sum_00
            product[j, next_i] = sum_01
            product[next_j, i] = sum_10
            product[next_j, next_i] = sum_11
    return product


@jit_entry
def _evaluate_objective(variables: np.ndarray, stage: _Stage) -> tuple[float, np.ndarray]:
    """Return the stage's objective and its gradient with respect to `variables`.

    `variables` and the gradient are (hyperplanes * (rank + 1) + 1,) float64.
    """
    example_count, rank = stage.points.shape
    hyperplane_count = (len(variables) - 1) // (rank + 1)
    norm = variables[-1]
    directions = variables[: hyperplane_count * rank].reshape(hyperplane_count, rank)
    direction_norms = np.empty(hyperplane_count)
    values = _multiply_transposed(directions, stage.points)
    for j in range(hyperplane_count):
        direction_norms[j] = np.sqrt(directions[j] @ directions[j])
        for i in range(example_count):
            values[j, i] = values[j, i] * (norm / direction_norms[j]) + variables[hyperplane_count * rank + j]
    soft_minimum, value_gradients = _compute_soft_minimum(values, stage.temperature)

    flatness_violation = 0.0
    for i in range(example_count):
        soft_minimum[i] += stage.smoothing_error[i]
        for j in range(hyperplane_count):
            flatness_violation += stage.gap_weights[i] * (values[j, i] - soft_minimum[i]) / hyperplane_count
    updated_flat_multiplier = max(0.0, stage.flat_multiplier + stage.flat_penalty * flatness_violation)
    objective = norm**2 / 2 + updated_flat_multiplier**2 / (2 * stage.flat_penalty)
    gradient = np.zeros(len(variables))
    for i in range(example_count):
        violation = 1 - stage.signs[i] * soft_minimum[i]
        updated_multiplier = min(max(stage.multipliers[i] + stage.penalty * violation, 0.0), stage.costs[i])
        objective += updated_multiplier * violation - (updated_multiplier - stage.multipliers[i]) ** 2 / (
            2 * stage.penalty
        )
        for j in range(hyperplane_count):
            derivative = value_gradients[j, i]
            value_gradients[j, i] = (
                updated_flat_multiplier * stage.gap_weights[i] * (1 / hyperplane_count - derivative)
                - updated_multiplier * stage.signs[i] * derivative
            )
            gradient[hyperplane_count * rank + j] += value_gradients[j, i]

    normal_gradients = _multiply_transposed(value_gradients, stage.points_transposed)
    gradient[-1] = norm
    for j in range(hyperplane_count):
        radial_gradient = normal_gradients[j] @ directions[j] / direction_norms[j]
        gradient[-1] += radial_gradient
        for k in range(rank):
            gradient[j * rank + k] = (
                (normal_gradients[j, k] - radial_gradient * directions[j, k] / direction_norms[j])
                * norm
                / direction_norms[j]
            )
    return objective, gradient


@jit_entry
def _add_scaled(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    """Add `factor * source` to `target` in place. Both are (n,) float64."""
    for k in range(len(target)):
        target[k] += factor * source[k]


@jit_entry
def _minimise_objective(variables: np.ndarray, stage: _Stage) -> np.ndarray:
    """Run L-BFGS with a backtracking line search from `variables`, and return the last iterate.

    Both are (hyperplanes * (rank + 1) + 1,) float64. The overhead of SciPy's L-BFGS per step is several
    times the cost of the objective.
    """
    variable_deltas = np.zeros((_HISTORY_SIZE, len(variables)))
    gradient_deltas = np.zeros((_HISTORY_SIZE, len(variables)))
    curvatures = np.ones(_HISTORY_SIZE)
    alphas = np.zeros(_HISTORY_SIZE)
    value, gradient = _evaluate_objective(variables, stage)
    update_count = 0
    inverse_hessian_scale = 0.02 / (np.sqrt(gradient @ gradient) + 1e-12)
    step_budget = _MULTIPLICATION_BUDGET // max(stage.points.size, 1)
    for _ in range(min(max(step_budget, _MIN_STEPS_PER_STAGE), _MAX_STEPS_PER_STAGE)):
        ascent_direction = gradient.copy()
        oldest = max(0, update_count - _HISTORY_SIZE)
        for update_index in range(update_count - 1, oldest - 1, -1):
            slot = update_index % _HISTORY_SIZE
            alphas[slot] = variable_deltas[slot] @ ascent_direction / curvatures[slot]
            _add_scaled(ascent_direction, -alphas[slot], gradient_deltas[slot])
        _add_scaled(ascent_direction, inverse_hessian_scale - 1, ascent_direction)
        for update_index in range(oldest, update_count):
            slot = update_index % _HISTORY_SIZE
            _add_scaled(
                ascent_direction,
                alphas[slot] - gradient_deltas[slot] @ ascent_direction / curvatures[slot],
                variable_deltas[slot],
            )
        step = 1.0
        slope = gradient @ ascent_direction
        while True:
            trial = variables.copy()
            _add_scaled(trial, -step, ascent_direction)
            trial_value, trial_gradient = _evaluate_objective(trial, stage)
            if trial_value <= value - 1e-4 * step * slope:
                break
            step *= 0.3
            if step < 1e-6:
                return variables
        curvature = step * (slope - trial_gradient @ ascent_direction)
        if curvature > 1e-16:
            slot = update_count % _HISTORY_SIZE
            for k in range(len(variables)):
                variable_deltas[slot, k] = -step * ascent_direction[k]
                gradient_deltas[slot, k] = trial_gradient[k] - gradient[k]
            curvatures[slot] = curvature
            inverse_hessian_scale = curvature / (gradient_deltas[slot] @ gradient_deltas[slot])
            update_count += 1
        variables = trial
        value = trial_value
        gradient = trial_gradient
    return variables
