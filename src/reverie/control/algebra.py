"""CasADi's quadratic programs, and small helpers for its expressions."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
from jaxtyping import Float

Symbols = Any

TOLERANCE = 1e-6
_LARGE = 1e30
_QUIET = dict.fromkeys(("print_iter", "print_header", "print_info", "error_on_fail"), False)
# With tighter tolerances, rounding can make the solver cycle.
_SOLVER = _QUIET | {"max_iter": 100, "dual_inf_tol": 1e-6, "constr_viol_tol": 1e-7}


class Between(NamedTuple):
    """The constraint low <= matrix x <= high."""

    matrix: Symbols
    low: Symbols
    high: Symbols


def quadratic_program(
    curvature: Symbols,
    gradient: Symbols,
    bounds: tuple[Symbols, Symbols],
    hard: Between,
    soft: Between,
    slack_weights: Float[np.ndarray, " soft"],
) -> tuple[Symbols, Symbols]:
    """The solution by qrqp, an active-set solver that CasADi can write as C; and whether it meets the constraints."""
    size, slacks = gradient.numel(), len(slack_weights)
    # With a scaled cost and slacks of unit weight, the solver's tolerances suit any plant.
    scale = 1 / ca.mmax(ca.diag(curvature))
    curvature, gradient = scale * curvature, scale * gradient
    (lower, upper), (matrix, low, high) = bounds, hard._replace(matrix=ca.MX(hard.matrix))
    if slacks:
        give, free = ca.diag(1 / ca.sqrt(scale * ca.DM(slack_weights))), ca.DM.ones(slacks) * np.inf
        matrix = ca.blockcat(matrix, ca.MX(matrix.size1(), slacks), soft.matrix, give)
        low, high = ca.vertcat(low, soft.low), ca.vertcat(high, soft.high)
        curvature, gradient = ca.diagcat(curvature, ca.DM.eye(slacks)), ca.vertcat(gradient, ca.DM.zeros(slacks))
        lower, upper = ca.vertcat(lower, -free), ca.vertcat(upper, free)
    # The solver would stop the program at limits that are NaN, so it then gets a problem of zeros.
    is_ordered = ca.mmin(ca.vertcat(lower <= upper, low <= high, low < _LARGE, high > -_LARGE))
    is_posed = ca.logic_and(is_finite(flat([curvature, gradient, matrix])), is_ordered)
    numbers = {"h": curvature, "g": gradient, "a": matrix, "lba": low, "uba": high, "lbx": lower, "ubx": upper}
    solver = ca.conic("solver", "qrqp", {"h": curvature.sparsity(), "a": matrix.sparsity()}, _SOLVER)
    solution = solver(**{name: ca.if_else(is_posed, each, 0) for name, each in numbers.items()})["x"]
    excess = ca.vertcat(low - matrix @ solution, matrix @ solution - high, lower - solution, solution - upper)
    return solution[:size], ca.logic_and(is_posed, ca.mmin(excess < 10 * TOLERANCE))


def c_code(name: str, functions: Sequence[ca.Function]) -> str:
    generator = ca.CodeGenerator(name, {"casadi_int": "int", "with_export": False})
    for function in functions:
        generator.add(function)
    code = generator.dump()
    # In C, a solver's complaint would end the whole function. In Python it does not, and its solution is checked.
    for solver in re.findall(r"/\* solver:.*\nstatic int (\w+)", code):
        code = re.sub(rf"if \(({solver}\(.*\))\) return 1;", r"\1;", code)
    # Its remarks on each line, and a header that it has no use for, would only raise questions on a small target.
    return re.sub(r"\n +/\*.*\*/(?=\n)", "", code).replace("#include <stdio.h>\n", "")


def is_finite(values: Symbols) -> Symbols:
    return ca.mmin(ca.densify(ca.fabs(values)) < _LARGE)


def split(values: Symbols, *sizes: int) -> list[Symbols]:
    """Pieces of these sizes, and the rest."""
    return list(ca.vertsplit(values, [0, *np.cumsum(sizes).tolist(), values.size1()]))


def flat(parts: Sequence[Symbols]) -> Symbols:
    return ca.densify(ca.vertcat(*map(ca.vec, parts)))


def unflattened(values: Symbols, shapes: Sequence[tuple[int, int]]) -> list[Symbols]:
    pieces = split(values, *(rows * columns for rows, columns in shapes))
    return [ca.reshape(piece, shape) for piece, shape in zip(pieces, shapes, strict=False)]


def columns(vector: Symbols, count: int) -> Symbols:
    return ca.repmat(vector, 1, count)
