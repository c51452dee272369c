"""Small helpers for CasADi's expressions."""

from collections.abc import Sequence
from typing import Any

import casadi as ca
import numpy as np

Symbols = Any

TOLERANCE = 1e-6


def is_finite(values: Symbols) -> Symbols:
    return ca.mmin(ca.densify(ca.fabs(values)) < 1e30)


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
