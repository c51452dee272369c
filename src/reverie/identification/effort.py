"""How much work a search may do."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from reverie.identification.least_squares import count_weights
from reverie.identification.series import Windows
from reverie.identification.state_space import StateSpace

Item = TypeVar("Item")


class Effort:
    """A limit in seconds. Without a clock, work counts as the time that it usually takes, so that results repeat."""

    def __init__(self, seconds: float, *, by_clock: bool, may_go_on: Callable[[], bool] = lambda: True) -> None:
        self.limit, self._by_clock, self._may_go_on = seconds, by_clock, may_go_on
        self._started, self._estimate = time.monotonic(), 0.0

    def count(self, model: StateSpace, windows: Windows, has_derivatives: bool = False) -> None:
        weights = count_weights(model) * has_derivatives
        per_row = 3e-7 + weights * (7e-9 * len(model.linear) + 5e-11 * weights * len(model.noise))
        self._estimate += len(windows.inputs) * (4e-5 if has_derivatives else 1e-5) + windows.is_seen.size * per_row

    @property
    def used(self) -> float:
        """As a share."""
        used = time.monotonic() - self._started if self._by_clock else self._estimate
        return used / self.limit if self._may_go_on() and self.limit > 0 else math.inf

    def shared(self, items: Sequence[Item], until: float) -> Iterator[tuple[Item, float]]:
        """Each item with the share up to which it may work. What one leaves goes to those after it."""
        for place, item in enumerate(items):
            if (used := self.used) < until:
                yield item, used + (until - used) / (len(items) - place)
