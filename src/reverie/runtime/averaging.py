"""A running average of the weights (Polyak and Juditsky, 1992), which is steadier than any one update's."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from jaxtyping import Shaped

from reverie.nn.naming import named_arrays
from reverie.nn.parts import part_of

Arrays = dict[str, Shaped[np.ndarray, "..."]]

_WEIGHTS, _ITERATE = "/weights/", "_optimiser/iterate/"
_UPDATES_PER_SAMPLE = 5


class Average:
    """A checkpoint stores the average under the weights' names, and the last weights under the optimiser's."""

    def __init__(self, share: float, stored: Mapping[str, Shaped[np.ndarray, "..."]], updates: int) -> None:
        """It covers about the last `share` of the updates. With 0 there is no average."""
        self._share, self._sampled_at = share, updates - updates % _UPDATES_PER_SAMPLE
        self._weights = _weights_of(stored) if share else {}

    def update(self, state: Any, updates: int) -> None:
        if self._share and updates >= self._sampled_at + _UPDATES_PER_SAMPLE:
            rate = min(1.0, (updates - self._sampled_at) / (self._share * updates))
            now = _weights_of(named_arrays(state))
            before = self._weights or now
            self._weights = {name: np.asarray(before[name] + rate * (now[name] - before[name])) for name in now}
            self._sampled_at = updates

    def rewrite(self, change: Callable[[Arrays], Arrays]) -> None:
        self._weights = change(self._weights)

    def to_store(self, state: Any) -> Arrays:
        arrays = named_arrays(state)
        return arrays | self._weights | {name.replace(_WEIGHTS, _ITERATE, 1): arrays[name] for name in self._weights}


def to_learn_from(stored: Mapping[str, Shaped[np.ndarray, "..."]], frozen: Collection[str] = ()) -> Arrays:
    """Frozen parts keep their average, which would otherwise go on moving towards the last weights."""
    moving = [name for name in _weights_of(stored) if part_of(name) not in frozen]
    iterates = {name: stored.get(name.replace(_WEIGHTS, _ITERATE, 1)) for name in moving}
    return dict(stored) | {name: array for name, array in iterates.items() if array is not None}


def _weights_of(arrays: Mapping[str, Shaped[np.ndarray, "..."]]) -> Arrays:
    return {name: array for name, array in arrays.items() if name.split("/")[1:2] == ["weights"]}
