"""Whether the actions of a neighbouring row explain the observations clearly better than a row's own."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from reverie.datasets.checks.series import Matrix, Series, linear_fit

_SHIFTS = (-1, 0, 1)
_ROWS_PER_WEIGHT = 6
_CLEARLY_LOWER, _ABOUT_EQUAL = 0.6, 1.15
# In units of an observation's spread. Errors below this are rounding.
_NOISE_FLOOR = 1e-5


def shifted_actions_warning(sample: Sequence[Series], shift_applied: int) -> str | None:
    usable = [each for each in sample if len(each.actions) > 2]
    if not usable:
        return None
    before = np.concatenate([np.hstack([each.states, each.disturbances])[1:-2] for each in usable])
    changes = np.concatenate([np.diff(each.states, axis=0)[1:-1] for each in usable])
    actions = {
        shift: np.concatenate([each.actions[1 + shift : len(each.actions) - 1 + shift] for each in usable])
        for shift in _SHIFTS
    }
    if len(before) < _ROWS_PER_WEIGHT * (before.shape[1] + actions[0].shape[1] + 1):
        return None
    errors = {shift: _error(np.hstack([before, taken]), changes) for shift, taken in actions.items()}
    ratios = {shift: errors[shift] / errors[0] for shift in (1, -1)}
    # A controller's next action gives its next observation away, which is no sign of a shift.
    if np.all(_error(before, actions[0]) < 0.5 * _error(before[:, :0], actions[0])):
        del ratios[1]
    shift = min(ratios, key=lambda each: ratios[each].min())
    if ratios[shift].min() > _CLEARLY_LOWER or ratios[shift].max() > _ABOUT_EQUAL:
        return None
    # Where a row's own action still helps, the system only responds slowly.
    if np.any(errors[shift] > _ABOUT_EQUAL * _error(np.hstack([before, actions[0], actions[shift]]), changes)):
        return None
    total = shift + shift_applied
    return (
        f"The actions in {usable[0].track.path} look shifted by one row: taken from one row "
        f"{'later' if shift > 0 else 'earlier'}, they cut a linear model's error by {1 - ratios[shift].min():.0%}. "
        f"{'Unless the system is slow to respond' if shift < 0 else 'If that is how they were logged'}, "
        f"give shift_actions={total} (--shift-actions {total})."
    )


def _error(inputs: Matrix, targets: Matrix) -> Float[np.ndarray, " columns"]:
    """For each target, without the largest errors, so that a few resets do not hide the difference."""
    errors = np.sort(np.abs(targets - linear_fit(inputs, targets)(inputs)), axis=0)
    return errors[: max(1, int(0.9 * len(errors)))].mean(axis=0) + _NOISE_FLOOR
