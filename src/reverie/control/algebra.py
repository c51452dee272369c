"""Small helpers for CasADi's expressions."""

from collections.abc import Sequence
from typing import Any

import casadi as ca
import numpy as np
from jaxtyping import Float

Symbols = Any

TOLERANCE = 1e-6


def is_finite(values: Symbols) -> Symbols:
    return ca.mmin(ca.densify(ca.fabs(values)) < 1e30)


def is_given(values: Symbols) -> Symbols:
    """NaN stands for what was not given, and fails every comparison. CasADi would simplify a plainer one away."""
    return ca.logic_or(values < 1, values > 0)


def is_within(values: Symbols, ranges: Float[np.ndarray, "2 values"], margin: float) -> Symbols:
    """Between the lows and the highs, or past them by no more than this share of the range."""
    low, high = ranges
    return ca.fabs(values - (low + high) / 2) <= (0.5 + margin) * (high - low) + TOLERANCE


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
