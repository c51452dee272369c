"""The quadratic programs, against DAQP's active-set method."""

import casadi as ca
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reverie.control.solver import Between, quadratic_program

SIZE, SOFT, WEIGHT = 8, 5, 30.0
MOVES = np.eye(SIZE) - np.eye(SIZE, k=-1)
_curvature, _gradient, _rows, _most = (
    ca.MX.sym("given", *shape) for shape in [(SIZE, SIZE), (SIZE,), (SOFT, SIZE), ()]
)
_limits = [
    Between(ca.DM.eye(SIZE), -ca.DM.ones(SIZE), ca.DM.ones(SIZE)),
    Between(ca.DM(MOVES), -_most * np.ones(SIZE), _most * np.ones(SIZE)),
    Between(_rows, ca.DM([-np.inf] * SOFT), ca.DM([-0.2] * SOFT), WEIGHT),
]
SOLVE = ca.Function("solve", [_curvature, _gradient, _rows, _most], quadratic_program(_curvature, _gradient, *_limits))


@given(st.integers(0, 1000), st.sampled_from([1e-3, 0.25, 1e20]), st.sampled_from([1e-2, 1, 1e3]))
def test_it_finds_what_an_active_set_solver_does(seed, most, pull):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(SIZE, SIZE)) * np.geomspace(0.03, 3, SIZE)
    curvature = root @ root.T + 1e-4 * np.eye(SIZE)
    gradient = pull * rng.normal(size=SIZE)
    rows = rng.normal(size=(SOFT, SIZE))
    solution, is_solved = SOLVE(curvature, gradient, rows, most)

    whole = ca.densify(ca.diagcat(curvature, WEIGHT * np.eye(SOFT)))
    matrix = ca.DM(np.block([[MOVES, np.zeros((SIZE, SOFT))], [rows, np.eye(SOFT)]]))
    reference = ca.conic("reference", "daqp", {"h": whole.sparsity(), "a": matrix.sparsity()})
    bounds, most = np.repeat([1, 1e9], [SIZE, SOFT]), min(most, 9)
    limits = {"lba": np.repeat([-most, -1e9], [SIZE, SOFT]), "uba": np.repeat([most, -0.2], [SIZE, SOFT])}
    wanted = reference(h=whole, g=np.pad(gradient, (0, SOFT)), a=matrix, lbx=-bounds, ubx=bounds, **limits)["x"]
    assert is_solved
    np.testing.assert_allclose(solution.full(), wanted.full()[:SIZE], atol=1e-5)


def test_it_says_when_there_is_no_solution():
    arguments = np.eye(SIZE), np.ones(SIZE), np.ones((SOFT, SIZE))
    assert not SOLVE(*arguments, -1)[1] and not SOLVE(arguments[0], np.nan, arguments[2], 1)[1]
