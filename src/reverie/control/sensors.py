"""Telling a failed sensor from a plant that has really moved. All is standardised."""

from typing import NamedTuple

import casadi as ca

from reverie.control.algebra import Symbols, is_within
from reverie.identification.linear_system import Matrix

# In standard deviations of the logs.
ABSURD = 25.0
# As a share of the logs' range.
_MARGIN = 0.25
# As a share of a jump.
_FROZEN = 0.3


class Watch(NamedTuple):
    """What each sensor has read."""

    last: Symbols
    """The latest reading that was not absurd."""
    is_suspect: Symbols
    """That reading was far from its forecast."""
    landing: Symbols
    """The first of the suspect readings."""
    unexplained: Symbols
    """The sum of its errors since its reading last changed."""

    @staticmethod
    def of(readings: Symbols) -> "Watch":
        return Watch(readings, 0 * readings, readings, 0 * readings)

    def judge(self, readings: Symbols, expected: Symbols, jump: Symbols, logged: Matrix) -> tuple["Watch", Symbols]:
        """The watch after these readings, and which of them to believe. `logged` has their lows and their highs."""
        errors = readings - expected
        is_near = ca.fabs(errors) < jump
        is_possible = ca.logic_or(is_near, ca.fabs(readings) < ABSURD)

        # A frozen sensor repeats itself while its forecast moves.
        summed = ca.if_else(ca.fabs(self.unexplained) < _FROZEN * jump, self.unexplained + errors, self.unexplained)
        unexplained = ca.if_else(readings == self.last, summed, 0)

        # A broken one lands outside the logs and stays there, whereas a plant that runs away keeps moving.
        is_alive = ca.logic_or(is_within(readings, logged, _MARGIN), ca.fabs(readings - self.landing) > jump / 2)
        is_confirmed = self.is_suspect * is_alive * (ca.fabs(readings - self.last) < jump)

        is_believed = is_possible * (ca.fabs(unexplained) < _FROZEN * jump) * ca.logic_or(is_near, is_confirmed)
        after = Watch(readings, 1 - is_near, ca.if_else(self.is_suspect, self.landing, readings), unexplained)
        return Watch(*(ca.if_else(is_possible, *pair) for pair in zip(after, self, strict=True))), is_believed
