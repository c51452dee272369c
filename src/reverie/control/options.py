"""A controller's options as users give them, checked and turned into numbers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from reverie.control.signals import Signals, Vector
from reverie.errors import ReverieError
from reverie.names import some
from reverie.settings.options import checked_number

MOST_HORIZON = 2000


@dataclass(frozen=True)
class Options:
    """None asks for a default."""

    track: Any
    limits: Any = None
    action_bounds: Any = None
    max_action_change: Any = None
    move_weight: Any = None
    horizon: Any = None

    def weights(self, signals: Signals) -> tuple[Vector, list[int]]:
        """For each output, and the places of the tracked ones, in the order in which they were named."""
        track = [self.track] if isinstance(self.track, str) else self.track
        if not isinstance(track, Iterable) or not (
            track := track if isinstance(track, Mapping) else dict.fromkeys(track, 1)
        ):
            raise ReverieError(f"track is {self.track!r}. Name what to control, from {some(signals.outputs, 12)}.")
        weights, order = np.zeros(len(signals.outputs)), list[int]()
        for name, weight in track.items():
            order += (places := signals.places("track", name, signals.outputs))
            weights[places] = checked_number(f"The weight of {name}", weight, whole=False, least=0)
        if not weights.any():
            raise ReverieError("Every weight in track is 0. Raise one.")
        return weights / weights.max(), list(dict.fromkeys(order))

    def output_limits(self, signals: Signals) -> Float[np.ndarray, "2 outputs"]:
        if self.limits is not None and not isinstance(self.limits, Mapping):
            raise ReverieError(f"limits is {self.limits!r}. Give a dict, as in {{{signals.outputs[0]!r}: (None, 5)}}.")
        free = np.full((2, len(signals.outputs)), np.inf) * [[-1], [1]]
        return _ranges("limits", self.limits or {}, signals, signals.outputs, free)

    def bounds(self, signals: Signals) -> Float[np.ndarray, "2 actions"]:
        codec = signals.env_spec.action_codec
        bounds, given = np.array([codec.low, codec.high]), self.action_bounds
        if given is None or isinstance(given, Mapping):
            return _ranges("action_bounds", given or {}, signals, signals.actions, bounds)
        try:
            low, high = (np.broadcast_to(np.array(each, float).ravel(), codec.low.shape) for each in given)
        except (TypeError, ValueError):
            low = high = codec.low * np.nan
        if not (np.isfinite([low, high]).all() and np.all(low <= high)):
            raise ReverieError(
                f"action_bounds is {given!r}. Give (low, high), each one number or one for each action; or a dict "
                "of such pairs by name."
            )
        return np.array([low, high])

    def changes(self, signals: Signals, usual: Vector) -> Vector:
        given, changes = self.max_action_change, np.array(signals.env_spec.action_codec.max_change or usual)
        if isinstance(given, Mapping):
            pairs = [(signals.places("max_action_change", name, signals.actions), each) for name, each in given.items()]
        else:
            values = [] if given is None else np.ravel(np.array(given, object)).tolist()
            if given is not None and len(values) not in (1, len(changes)):
                raise ReverieError(f"max_action_change has {len(values)} numbers. Give one, or one for each action.")
            pairs = [([place], each) for place, each in enumerate(values * (len(changes) if len(values) == 1 else 1))]
        for places, change in pairs:
            changes[places] = (
                1e20 if change == np.inf else checked_number("max_action_change", change, whole=False, above=0)
            )
        return changes

    def tuning(self, longest_delay: int) -> tuple[int | None, float | None]:
        horizon, weight = self.horizon, self.move_weight
        if horizon is not None:
            horizon = checked_number("horizon", horizon, whole=True, least=1, most=MOST_HORIZON)
            if horizon <= longest_delay:
                raise ReverieError(f"A horizon of {horizon} ends within a dead time of {longest_delay} rows. Raise it.")
        return horizon, None if weight is None else checked_number("move_weight", weight, whole=False, least=0)


def _ranges(
    option: str, given: Mapping[Any, Any], signals: Signals, labels: list[str], usual: Float[np.ndarray, "2 size"]
) -> Float[np.ndarray, "2 size"]:
    for name, pair in given.items():
        places = signals.places(option, name, labels)
        try:
            low, high = (usual[side, places] if each is None else float(each) for side, each in enumerate(pair))
        except (TypeError, ValueError, IndexError):
            low = high = np.nan
        if not np.all((low <= high) & (low < np.inf) & (high > -np.inf)):
            raise ReverieError(f"{option} gives {pair!r} for {name!r}. Give (low, high), with None for no change.")
        usual[0, places], usual[1, places] = low, high
    return usual


def rows_of(option: str, name: str, values: Any, size: int, horizon: int) -> Float[np.ndarray, "rows size"]:
    """A number or a vector for all the coming rows, or a preview of them. It is at least as long as the horizon."""
    try:
        array = np.array(values, float)
        array = np.broadcast_to(array, (1, size)) if array.ndim == 0 else array.reshape(-1, size)
    except (TypeError, ValueError):
        array = np.zeros((0, size))
    if not (array.size and np.isfinite(array).all()):
        raise ReverieError(f"{option} gives {values!r} for {name}. Give a finite number, or one for each coming row.")
    return array[np.minimum(np.arange(max(len(array), horizon)), len(array) - 1)]
