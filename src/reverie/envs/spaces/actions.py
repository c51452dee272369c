"""Between an environment's actions and an agent's.

An action has three forms. The agent's is a vector: numbers in [-1, 1], then a one-hot group per discrete action.
Episodes hold one array in the environment's units. The environment gets a member of its own space.
"""

import itertools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float, Shaped

from reverie.core import Controls
from reverie.envs.spaces.action_parts import Action, Part, parts_of
from reverie.envs.spaces.nesting import join_keys, nest
from reverie.errors import ReverieError
from reverie.names import element_names, places_of

MOST_OPTIONS = 4096
_POSSIBLE_REACH = 3.0

Values = Float[np.ndarray, " values"]


@dataclass(frozen=True)
class ActionCodec:
    parts: tuple[Part, ...]
    max_change: tuple[float, ...] | None = None
    """For each continuous value, the most that it may move in one decision."""
    receiver: "ActionCodec | None" = None
    """The environment's own codec, if `parts` came from elsewhere. It is sent the nearest action that it accepts."""
    rest_action: tuple[float, ...] | None = field(default=None, compare=False)
    """A setting that may change between calls, so it is not stored with the rest."""
    logged_names: tuple[str, ...] = ()
    switches: tuple[int, ...] = ()
    """The places of the continuous values that logs showed at two values only. They are given no value between."""
    is_relative: bool = False
    """Logs gave its bounds as ±1, which stand for those of whatever it drives."""
    has_logged_bounds: bool = field(default=False, compare=False)
    """The bounds are only the range that the logs showed."""

    @staticmethod
    def of_space(space: spaces.Space[Any], max_change: tuple[float, ...] | None = None) -> "ActionCodec":
        parts = tuple(parts_of(space))
        free = ActionCodec(parts)
        if not free.low.size:
            raise ReverieError(f"The action space {space} is empty. Give the environment something to choose.")
        if (options := sum(free.controls.choices)) > MOST_OPTIONS:
            raise ReverieError(
                f"The action space has {options:,} options, and the limit is {MOST_OPTIONS:,}. "
                "Split it into a MultiDiscrete, or make it a Box if the actions are continuous."
            )
        if max_change is None:
            return free
        count = free.controls.continuous
        if not count:
            raise ReverieError("max_action_change has no effect, as every action is discrete. Leave it out.")
        if len(max_change) not in (1, count):
            raise ReverieError(
                f"max_action_change has {len(max_change)} numbers for {count} continuous actions. "
                "Give one for all, or one for each."
            )
        max_change = tuple(max_change) * (count // len(max_change))
        if np.any(free._is_whole[~free.is_discrete] & (np.array(max_change) < 1)):
            raise ReverieError(
                "max_action_change is below 1 for actions in whole numbers, which could never move. Raise it."
            )
        return ActionCodec(parts, max_change)

    def with_switches(self, places: Sequence[int]) -> "ActionCodec":
        for place in places:
            if self.max_change and self.max_change[place] < self.high[place] - self.low[place]:
                raise ReverieError(
                    f"The logs show {self.names[place] if self.names else 'an action'} only at {self.low[place]:g} and "
                    f"{self.high[place]:g}, and max_action_change would keep it from switching. Raise its limit; or "
                    "give action_bounds, if it may take the values between."
                )
        return replace(self, switches=tuple(places))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of each value: as the logs name it, or by its keys in a Dict. Other spaces have no names."""
        if self.logged_names or not all(part.path and isinstance(part.path[0], str) for part in self.parts):
            return self.logged_names
        keys = (element_names(join_keys(part.path), len(part.low)) for part in self.parts)
        return tuple(itertools.chain(*keys))

    def resting_at(self, rest_action: tuple[float, ...] | None) -> "ActionCodec":
        if rest_action is None:
            return self
        if len(rest_action) not in (1, self.low.size):
            raise ReverieError(
                f"rest_action has {len(rest_action)} numbers for {self.low.size} actions. "
                "Give one for all, or one for each."
            )
        values, driven = np.broadcast_to(rest_action, self.low.shape), self.receiver or self
        if not np.allclose(driven._nearest(values), values, rtol=1e-6, atol=0):
            raise ReverieError(f"rest_action {list(rest_action)} is no valid action. Give {driven.describe()}.")
        return replace(self, rest_action=tuple(driven._nearest(values).tolist()))

    @cached_property
    def low(self) -> Values:
        return np.array([value for part in self.parts for value in part.low], float)

    @cached_property
    def high(self) -> Values:
        return np.array([value for part in self.parts for value in part.high], float)

    @cached_property
    def is_discrete(self) -> Bool[np.ndarray, " values"]:
        return np.array([part.is_discrete for part in self.parts for _ in part.low], bool)

    @cached_property
    def rest(self) -> Values:
        """What is safe to hold, and where a rate limit starts from. By default, as near to zero as the bounds allow."""
        return np.array(self.rest_action) if self.rest_action else self._snap_switches(np.clip(0, self.low, self.high))

    @cached_property
    def controls(self) -> Controls:
        continuous = ~self.is_discrete
        choices = tuple(int(count) for count in (self.high - self.low + 1)[self.is_discrete])
        if self.max_change is None:
            return Controls(int(continuous.sum()), choices, switches=self.switches)
        change, rest = self.max_change / self._half_range[continuous], self._to_unit(self.rest)[continuous]
        return Controls(len(rest), choices, tuple(change.tolist()), tuple(rest.tolist()), self.switches)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of an action in an episode. The parts of a Dict or Tuple lie side by side there."""
        return self.low.shape if self.parts[0].path else self.parts[0].shape

    def execute(self, decision: Float[np.ndarray, " action"], previous: Action | None = None) -> Action:
        """The action that is sent for an agent's decision, as episodes hold it."""
        return self.execute_all(decision[None], [previous])[0]

    def execute_all(
        self, decisions: Float[np.ndarray, "rows action"], previous: Sequence[Action | None]
    ) -> list[Action]:
        if not np.isfinite(decisions).all():
            raise ReverieError(
                "The agent chose an action with NaN or infinity, which was not sent. Its weights have "
                "diverged: go back to an earlier checkpoint, or lower learning_rate."
            )
        values = np.clip(self.from_agent(decisions).reshape(-1, len(self.low)), self.low, self.high)
        return self._limit_rate(values, previous)

    def towards(self, wanted: Action, previous: Action | None) -> Action:
        """One decision's move from the previous action towards the wanted one, within the rate limit."""
        return self._limit_rate(wanted.reshape(1, -1).astype(float), [previous])[0]

    @property
    def possible(self) -> Float[np.ndarray, "2 size"]:
        """The lows and highs of what an operator might apply. A value beyond them is a fault code."""
        reach = _POSSIBLE_REACH * np.maximum(self.high - self.low, np.abs(self.high + self.low) / 2)
        return np.array([self.low - reach, self.high + reach], float)

    def values_of(self, member: Any) -> Float[np.ndarray, " size"] | None:
        """None if it has another shape. A flat vector stands for a Dict or a Tuple too."""
        flat: Any = member
        try:
            if isinstance(member, Mapping) and (places := places_of(self.logged_names, list(member))):
                flat = np.array(list(member.values()), float).ravel()[places]
            elif isinstance(member, Mapping | tuple) and (self.receiver or self).parts[0].path:
                paths = [part.path for part in (self.receiver or self).parts]
                flat = np.concatenate([np.ravel(reduce(operator.getitem, path, flat)) for path in paths])
            return np.array(flat, float).reshape(self.low.shape)
        except (LookupError, TypeError, ValueError):
            return None

    def action_of(self, member: Any) -> Action:
        """A member of the action space as episodes hold it."""
        values, (low, high) = self.values_of(member), self.possible
        values = np.full(self.low.shape, np.nan) if values is None else values
        is_possible = np.all((low <= values) & (values <= high))
        if not is_possible or np.any(self.is_discrete & (self._nearest(values) != values)):
            raise ReverieError(f"applied is {member!r}, which is no action. Give {self.describe()}.")
        return values.reshape(self.shape)

    def member(self, action: Action) -> Any:
        """An executed action as a new member of the action space."""
        if self.receiver:
            return self.receiver.member(self.receiver._nearest(action))
        if not self.parts[0].path:
            return self.parts[0].member(action)
        pieces = zip(self.parts, self._split(action.ravel()), strict=True)
        return nest({part.path: part.member(values) for part, values in pieces})

    def to_agent(self, actions: Shaped[np.ndarray, "rows ..."]) -> Float[np.ndarray, "rows action"]:
        flat, chosen = actions.reshape(len(actions), len(self.low)), self.is_discrete
        picks = zip((flat - self.low)[:, chosen].T, self.controls.choices, strict=True)
        one_hots = [pick[:, None] == np.arange(count) for pick, count in picks]
        return np.hstack([self._to_unit(flat)[:, ~chosen], *one_hots]).astype(np.float32)

    def from_agent(self, decisions: Float[np.ndarray, "rows action"]) -> Float[np.ndarray, "rows ..."]:
        """In the environment's units, but neither rounded nor limited."""
        controls, values = self.controls, np.tile(self.low, (len(decisions), 1))
        spans = (self.high - self.low)[~self.is_discrete]
        values[:, ~self.is_discrete] += (decisions[:, : controls.continuous].astype(float) + 1) / 2 * spans
        for column, group in zip(np.flatnonzero(self.is_discrete), controls.groups, strict=True):
            values[:, column] += np.argmax(decisions[:, group], axis=1)
        return values.reshape(len(decisions), *self.shape)

    def describe(self) -> str:
        text = "; ".join(part.describe() for part in self.parts)
        if self.logged_names or self.switches:
            text = "; ".join(map(self._describe_value, range(len(self.low))))
        text += ", where ±1 stands for the environment's bounds" if self.is_relative else ""
        if self.max_change is None:
            return text
        changes = self.max_change if len(set(self.max_change)) > 1 else self.max_change[:1]
        return f"{text}, changing by at most {', '.join(f'{change:g}' for change in changes)} per decision"

    def hint_for(self, found: "ActionCodec") -> str:
        """For an agent that learned with this one and cannot drive the other, where logs are the likely cause."""
        if self.low.shape != found.low.shape or np.array_equal(self.is_discrete, found.is_discrete):
            return ""
        if self.is_discrete.any():
            return " To fit whole numbers in logs as continuous actions, give action_bounds."
        if not found.is_discrete.all():
            return " A table's actions are fitted as continuous. Skip the fit, and give train the logs as data."
        return " A table's actions are fitted as continuous. To fit them as discrete, give discrete (--discrete)."

    def to_json(self) -> dict[str, Any]:
        receiver = {"receiver": self.receiver.to_json()} if self.receiver else {}
        logged = {
            "names": self.logged_names,
            "switches": self.switches,
            "is_relative": self.is_relative,
            "has_logged_bounds": self.has_logged_bounds,
        }
        return {"parts": [part.to_json() for part in self.parts], "max_change": self.max_change} | logged | receiver

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "ActionCodec":
        receiver = ActionCodec.from_json(stored["receiver"]) if "receiver" in stored else None
        return ActionCodec(
            tuple(map(Part.from_json, stored["parts"])),
            None if stored["max_change"] is None else tuple(stored["max_change"]),
            receiver,
            logged_names=tuple(stored.get("names", ())),
            switches=tuple(stored.get("switches", ())),
            is_relative=stored.get("is_relative", False),
            has_logged_bounds=stored.get("has_logged_bounds", False),
        )

    def _describe_value(self, place: int) -> str:
        continuous = "{:g} or {:g}" if place in self.switches else "[{:g}, {:g}]"
        form = "{{{:g}..{:g}}}" if self.is_discrete[place] else continuous
        return f"{self.names[place] + ': ' if self.names else ''}{form.format(self.low[place], self.high[place])}"

    def _snap_switches(self, values: Float[np.ndarray, "*rows values"]) -> Float[np.ndarray, "*rows values"]:
        if not self.switches:
            return values
        nearest = np.where(values > (self.low + self.high) / 2, self.high, self.low)
        return np.where(np.isin(np.arange(len(self.low)), self.switches), nearest, values)

    def _limit_rate(self, values: Float[np.ndarray, "rows values"], previous: Sequence[Action | None]) -> list[Action]:
        last = values = self._snap_switches(values)
        reach = np.full(len(self.low), np.inf)
        if self.max_change:
            last = np.array([self.rest if each is None else each.ravel() for each in previous], float)
            reach[~self.is_discrete] = self.max_change
            reach[list(self.switches)] = np.inf
        pieces = zip(self.parts, *map(self._split, (values, last, reach)), strict=True)
        cast = [_within_reach(np.dtype(part.dtype), *arrays) for part, *arrays in pieces]
        joined = np.concatenate(cast, axis=1, dtype=float) if self.parts[0].path else cast[0]
        return [row.reshape(self.shape) for row in joined]

    def _nearest(self, action: Action) -> Values:
        values = self._snap_switches(np.clip(action.ravel(), self.low, self.high))
        return np.where(self._is_whole, np.rint(values), values)

    @cached_property
    def _is_whole(self) -> Bool[np.ndarray, " values"]:
        return np.array([np.dtype(part.dtype).kind != "f" for part in self.parts for _ in part.low], bool)

    @cached_property
    def _half_range(self) -> Values:
        return np.where(self.high > self.low, (self.high - self.low) / 2, 1)

    def _to_unit(self, values: Shaped[np.ndarray, "*rows values"]) -> Float[np.ndarray, "*rows values"]:
        return (values - (self.low + self.high) / 2) / self._half_range

    def _split(self, values: Shaped[np.ndarray, "*rows values"]) -> list[Action]:
        edges = itertools.accumulate((len(part.low) for part in self.parts), initial=0)
        return [values[..., start:end] for start, end in itertools.pairwise(edges)]


def _within_reach(dtype: np.dtype[Any], wanted: Action, last: Action, reach: Values) -> Action:
    """The nearest values of this type that lie within reach of the last ones, even after rounding."""
    if dtype.kind != "f":
        return np.clip(np.rint(wanted), np.ceil(last - reach), np.floor(last + reach)).astype(dtype)
    values = np.clip(wanted, last - reach, last + reach).astype(dtype)
    return np.where(np.abs(values - last) > reach, np.nextafter(values, last.astype(dtype)), values)
