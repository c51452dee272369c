"""How well one set of scores stands in for another when the best are chosen."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.stats import rankdata

Scores = Float[np.ndarray, " candidates"]


class Agreement(NamedTuple):
    rank_correlation: float
    """Spearman's. Scores that are all equal give 0."""
    elite_overlap: float
    """The share of the judge's elites that are as good as the reference's."""
    regret: float
    """What the reference gives its own best, less what it gives the judge's."""


def agreement(judge: Scores, reference: Scores, elites: int) -> Agreement | None:
    """None where the reference has no preference. A score that is not finite is the worst, as it is to a planner."""
    if not np.isfinite(reference).all() or np.ptp(reference) <= 1e-6 * np.abs(reference).max():
        return None
    judge = np.where(np.isfinite(judge), judge, -np.inf)
    ranks, order = rankdata([judge, reference], axis=1), np.argsort(-judge, kind="stable")
    return Agreement(
        float(np.corrcoef(ranks)[0, 1]) if np.ptp(ranks[0]) else 0.0,
        float(np.mean(reference[order[:elites]] >= np.sort(reference)[-elites])),
        float(reference.max() - reference[judge == judge.max()].mean()),
    )
