"""Convex quadratic programs, by the primal-dual interior-point method of Mehrotra (1992), as a CasADi expression.

CasADi can write only one of its own solvers as self-contained C, qrqp, and that often fails where rate limits and soft
limits bind together. This one also takes the same time for every problem, which suits a control loop.
"""

from typing import NamedTuple

import casadi as ca
import numpy as np
from jaxtyping import Float

from reverie.control.algebra import TOLERANCE, Symbols, is_finite

_ITERATIONS, _TO_BOUNDARY, _SMALLEST_GAP = 18, 0.995, 1e-13
# Limits that are further away, or infinite, stand here.
_FURTHEST = 1e4


class Between(NamedTuple):
    """The constraints low <= matrix x <= high."""

    matrix: Symbols
    low: Symbols
    high: Symbols
    weights: Float[np.ndarray, " rows"] | float = np.inf
    """Passing a limit costs half of its weight times the square. With infinity, the limit is hard."""


def quadratic_program(curvature: Symbols, gradient: Symbols, *limits: Between) -> tuple[Symbols, Symbols]:
    """The x that minimises x' curvature x / 2 + gradient' x, and whether it was found."""
    limits = tuple(each for each in limits if each.matrix.size1())
    scale = 1 / ca.mmax(ca.diag(curvature))
    matrix = ca.vertcat(*(ca.MX(each.matrix) for each in limits))
    # Both sides become rows of `matrix` x <= `room`. They leave a sliver between them even where they are equal.
    room = ca.vertcat(*(each.high for each in limits), *(-each.low for each in limits)) + 0.01 * TOLERANCE
    give = np.concatenate([np.ones(each.matrix.size1()) / each.weights for each in limits * 2])
    problem = scale * curvature, scale * gradient, ca.vertcat(matrix, -matrix), ca.fmin(room, _FURTHEST), give / scale
    problem = tuple(map(ca.MX, problem))

    slacks = ca.fmax(ca.fabs(problem[3]), 0.1)
    point = ca.MX.zeros(gradient.numel()), slacks, (0.1 * ca.mmax(ca.fabs(problem[1])) + 1e-3) / slacks
    iterate = _iteration(point, problem)
    for _ in range(_ITERATIONS):
        *point, error = iterate(*point, *problem)
    return point[0], ca.logic_and(is_finite(point[0]), error < TOLERANCE)


def _iteration(point: tuple[Symbols, ...], problem: tuple[Symbols, ...]) -> ca.Function:
    """From a point and a problem to the next point, and how far the given one was from a solution."""
    arguments = [ca.MX.sym("argument", each.sparsity()) for each in (*point, *problem)]
    x, slacks, prices, curvature, gradient, matrix, room, give = arguments
    dual, primal = curvature @ x + gradient + matrix.T @ prices, matrix @ x + slacks - give * prices - room
    stiffness, gap = 1 / (slacks / prices + give), ca.dot(slacks, prices) / slacks.numel()
    system = ca.densify(curvature + matrix.T @ (ca.diag(stiffness) @ matrix))

    def newton(excess: Symbols) -> tuple[Symbols, ...]:
        """The step that lowers each product of a slack and its price by so much, and how much of it may be taken."""
        pull = primal - excess / prices
        change = -ca.solve(system, dual + matrix.T @ (stiffness * pull), "ldl")
        of_prices = stiffness * (matrix @ change + pull)
        of_slacks = -(excess + slacks * of_prices) / prices
        share = _TO_BOUNDARY / ca.fmax(ca.mmax(ca.fmax(-of_slacks / slacks, -of_prices / prices)), _TO_BOUNDARY)
        return change, of_slacks, of_prices, share

    _, of_slacks, of_prices, share = newton(slacks * prices)
    reached = ca.dot(slacks + share * of_slacks, prices + share * of_prices) / slacks.numel()
    aim = ca.fmax(gap * (reached / gap) ** 3, _SMALLEST_GAP)
    *steps, share = newton(slacks * prices + share * of_slacks * of_prices - aim)
    moved = [value + share * step for value, step in zip((x, slacks, prices), steps, strict=True)]
    error = ca.fmax(ca.mmax(ca.fabs(primal)), ca.fmax(ca.mmax(ca.fabs(dual)), gap) / (1 + ca.mmax(ca.fabs(gradient))))
    return ca.Function("iteration", arguments, [*moved, error])
