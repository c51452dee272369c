"""The model predictive controller that users hold."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import casadi as ca
import numpy as np
from jaxtyping import Float

from reverie.control.mpc import Problem
from reverie.control.optimiser import Settings
from reverie.control.options import Options, rows_of
from reverie.control.sensors import ABSURD
from reverie.control.signals import Signals, Vector
from reverie.control.tuning import Loop, Tuning
from reverie.errors import ReverieError
from reverie.identification.state_space import StateSpace
from reverie.names import some

Named = dict[str, Float[np.ndarray, " horizon"]]

_OPTIONS = tuple(each.name for each in fields(Options))


@dataclass(frozen=True, eq=False)
class Status:
    """What the last decision was made of."""

    solved: bool
    """False where the solver failed, and the action was held."""
    rejected: list[str]
    """Readings that were missing, absurd or frozen, for which forecasts stood in; and absurd applied actions."""
    outside_range: list[str]
    """Observations, actions and disturbances that lie outside the range of the logs, where the model is a guess."""
    unreachable: list[str]
    """Tracked observations whose setpoint no steady state reaches, within the limits."""
    target: dict[str, float]
    """The steady state that it steers to."""
    actions: Named
    """The plan. Its first row is the action that was returned."""
    forecast: Named
    """The observation after each planned action."""


class Controller:
    """Get one from `agent.controller`. Its options are attributes, and any may be set between two decisions."""

    def __init__(self, model: StateSpace, signals: Signals, options: Options) -> None:
        if signals.env_spec.action_codec.switches:
            raise ReverieError(
                "The logs show an action at two values only, and a controller would give it those between. "
                "If that is safe, fit with action_bounds. Otherwise use policy(reward_fn=...)."
            )
        self._model, self._signals, self._loop = model, signals, Loop(model, len(signals.actions))
        self._shape: tuple[Any, ...] = ()
        self._tuned_for: tuple[Any, ...] = ()
        self._calls: dict[str, _Call] = {}
        self.reset()
        self._configure(options)

    def reset(self) -> None:
        """Forget the plant's state and the setpoint, as after a shutdown."""
        self._memory: Vector | None = None
        self._setpoints: dict[int, Vector] = {}
        self._rejected: list[str] = []
        self._was_solved = True

    @property
    def dt(self) -> float | None:
        """The seconds between two calls to `act`, where the logs had a clock."""
        return self._signals.env_spec.seconds_per_row

    @property
    def model(self) -> StateSpace:
        return self._model

    @property
    def signals(self) -> Signals:
        return self._signals

    @property
    def tracked(self) -> list[int]:
        """The places among the outputs."""
        return self._weights[1]

    @property
    def functions(self) -> tuple[ca.Function, ca.Function]:
        return self._calls["start"].function, self._calls["decide"].function

    @property
    def settings(self) -> Settings:
        weights, limits, bounds = self._weights[0], self._limits, self._bounds
        return Settings(weights, limits[0], limits[1], bounds[0], bounds[1], self._changes, self._tuning.move_weight)

    @property
    def starting_range(self) -> tuple[Vector, Vector]:
        """The usual readings, and how far from those the first may lie."""
        units, others = self._model.units, slice(len(self._signals.actions), None)
        usual = np.r_[units.output_mean, units.input_mean[others]]
        std = np.r_[units.output_std, units.input_std[others]]
        return usual, ABSURD * std

    def __getattr__(self, name: str) -> Any:
        if name not in _OPTIONS:
            raise AttributeError(name)
        (weights, tracked), limits, outputs = self._weights, self._limits.T.tolist(), self._signals.outputs
        return {
            "track": {outputs[place]: float(weights[place]) for place in tracked},
            "limits": {
                name: tuple(pair) for name, pair in zip(outputs, limits, strict=True) if np.isfinite(pair).any()
            },
            "action_bounds": tuple(self._bounds.copy()),
            "max_action_change": self._changes.copy(),
            "move_weight": self._tuning.move_weight,
            "horizon": self._tuning.horizon,
        }[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OPTIONS:
            self._configure(replace(self._options, **{name: value}))
        elif name.startswith("_"):
            super().__setattr__(name, value)
        else:
            raise ReverieError(f"A controller has no option {name!r}. It has {', '.join(_OPTIONS)}.")

    def act(
        self, observation: Any, setpoint: Any = None, *, applied: Any = None, future_disturbances: Any = None
    ) -> Any:
        """The action for this row.

        Args:
            observation: A dict of the readings, disturbances included, or one vector of them. Any may be None or NaN.
            setpoint: By name, a number or an array that previews the coming rows. What is left out stays as it was,
                and at first where the plant is.
            applied: What really reached the plant after the last call. On the first, what it is running with.
            future_disturbances: By name, their values in the coming rows. Otherwise they stay as they are.
        """
        signals, codec = self._signals, self._signals.env_spec.action_codec
        applied = None if applied is None else signals.applied(applied)
        given = (
            signals.readings(observation),
            self._given_setpoints(setpoint),
            applied,
            self._future(future_disturbances),
        )
        action = self.decide(*given).reshape(codec.shape)
        self._warn()
        return action if codec.has_logged_bounds or codec.logged_names else codec.member(action)

    def decide(
        self, readings: Vector, given: dict[int, Vector], applied: Vector | None, future: Vector | None = None
    ) -> Vector:
        """`act` on checked vectors. The setpoints are by their output's place."""
        decide, setpoints, horizon = self._calls["decide"], self._setpoints | given, self._tuning.horizon
        last, coming = (np.nan if each is None else each for each in (applied, future))
        if self._memory is None:
            self._check_can_start(readings)
            self._memory = self._calls["start"](readings, last)[0].copy()
            self._present = readings
        table = np.tile(self._model.units.output_mean, (horizon, 1))
        for place in self.tracked:
            rows = setpoints.setdefault(place, self._present[[place]])
            table[:, place] = rows[np.minimum(np.arange(horizon), len(rows) - 1)]
        # A preview that is not given again moves on by a row.
        self._setpoints = {place: rows[len(rows) > 1 :] for place, rows in setpoints.items()}
        memory, action, *_, forecast = decide(self._memory, readings, last, table, coming, self._numbers)
        self._memory, self._present = memory.copy() if np.isfinite(memory).all() else None, forecast.copy()
        return action.copy()

    @property
    def status(self) -> Status:
        """Of the last decision."""
        if not self._calls["decide"].has_run:
            raise ReverieError("There has been no decision with these options. Call act first.")
        results, signals = self._calls["decide"].results, self._signals

        def by_name(names: list[str], table: Vector) -> Named:
            return dict(zip(names, table.reshape(-1, len(names)).T.copy(), strict=True))

        return Status(
            bool(results["is_solved"][0]),
            self._rejected_names(),
            _flagged([*signals.outputs, *signals.actions, *signals.disturbances], results["is_outside"]),
            _flagged(signals.outputs, results["is_unreachable"]),
            dict(zip(signals.outputs, results["target"].tolist(), strict=True)),
            by_name(signals.actions, results["planned_actions"]),
            by_name(signals.outputs, results["forecast"]),
        )

    def copy(self) -> "Controller":
        """With the same options, and no memory of the plant."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _calls={name: _Call(each.function) for name, each in self._calls.items()})
        other.reset()
        return other

    def __repr__(self) -> str:
        return f"<Reverie controller of {some(self.track)}, with a horizon of {self.horizon} rows>"

    def _configure(self, options: Options) -> None:
        """Nothing changes if an option is refused."""
        signals, codec = self._signals, self._signals.env_spec.action_codec
        weights, limits, bounds = options.weights(signals), options.output_limits(signals), options.bounds(signals)
        spans = np.where(codec.high > codec.low, codec.high - codec.low, 1)
        changes = options.changes(signals, self._loop.usual_change() * spans)
        given = options.tuning(self._model.longest_delay)
        if (wanted := (weights[0].tolist(), *given)) != self._tuned_for:
            self._tuning: Tuning = self._loop.tune(
                weights[0], spans / self._model.units.input_std[: len(spans)], *given
            )
        limited = np.flatnonzero(np.isfinite(limits).any(axis=0)).tolist()
        if (shape := (self._tuning._replace(move_weight=0), limited)) != self._shape:
            problem = Problem(self._loop, self._tuning, limited, codec)
            self._calls = {"start": _Call(problem.start), "decide": _Call(problem.decide)}
            if self._memory is not None:
                self._memory = problem.with_new_plan(self._memory)
        self._options, self._tuned_for, self._shape = options, wanted, shape
        self._weights, self._limits, self._bounds, self._changes = weights, limits, bounds, changes
        self._numbers = np.hstack(self.settings)

    def _given_setpoints(self, setpoint: Any) -> dict[int, Vector]:
        signals, tracked = self._signals, self._weights[1]
        if setpoint is None:
            return {}
        if not isinstance(setpoint, Mapping):
            names = some((signals.outputs[place] for place in tracked), 12)
            return dict(zip(tracked, rows_of("setpoint", names, setpoint, len(tracked), 1).T, strict=True))
        given = dict[int, Vector]()
        for name, values in setpoint.items():
            places = signals.places("setpoint", name, signals.outputs)
            if not set(places) & set(tracked):
                raise ReverieError(f"setpoint names {name!r}, which is not tracked. Add it to track, or leave it out.")
            given |= dict(zip(places, rows_of("setpoint", repr(name), values, len(places), 1).T, strict=True))
        return given

    def _future(self, given: Any) -> Float[np.ndarray, "horizon disturbances"]:
        signals, horizon = self._signals, self._tuning.horizon
        table = np.full((horizon, len(signals.disturbances)), np.nan)
        if given is not None and not (isinstance(given, Mapping) and signals.disturbances):
            raise ReverieError(
                f"future_disturbances must be a dict of this run's disturbances, which are {signals.disturbances}. "
                "Give those, or leave it out."
            )
        for name, values in (given or {}).items():
            places = signals.places("future_disturbances", name, signals.disturbances)
            table[:, places] = rows_of("future_disturbances", repr(name), values, len(places), horizon)[:horizon]
        return table

    def _check_can_start(self, readings: Vector) -> None:
        signals, (usual, furthest) = self._signals, self.starting_range
        if bad := _flagged([*signals.outputs, *signals.disturbances], ~(np.abs(readings - usual) < furthest)):
            raise ReverieError(
                f"The first reading of {some(bad)} is missing or absurd, and there is no forecast to stand in for it. "
                "Keep the plant as it is, and call again with the next."
            )

    def _rejected_names(self) -> list[str]:
        signals, flags = self._signals, self._calls["decide"].results["is_rejected"]
        return _flagged([*signals.outputs, *signals.disturbances, *signals.actions], flags)

    def _warn(self) -> None:
        """Once, when a fault begins."""
        rejected, is_solved = self._rejected_names(), self._calls["decide"].results["is_solved"][0]
        new, has_failed = [name for name in rejected if name not in self._rejected], self._was_solved and not is_solved
        self._rejected, self._was_solved = rejected, bool(is_solved)
        if new:
            warnings.warn(f"The reading of {some(new)} is missing, absurd or frozen, so it is ignored.", stacklevel=3)
        if has_failed:
            warnings.warn("The controller found no plan, so it holds its action.", stacklevel=3)


class _Call:
    """A CasADi function with arrays of its own, as converting arguments would take longer than a decision."""

    def __init__(self, function: ca.Function) -> None:
        self.function, self.has_run = function, False
        self.arguments = [np.zeros(function.nnz_in(index)) for index in range(function.n_in())]
        self.results = {name: np.zeros(function.nnz_out(name)) for name in function.name_out()}
        self._buffer, self._run = function.buffer()
        for index, array in enumerate(self.arguments):
            self._buffer.set_arg(index, array.data)
        for index, array in enumerate(self.results.values()):
            self._buffer.set_res(index, array.data)

    def __call__(self, *arguments: Any) -> list[Vector]:
        for array, values in zip(self.arguments, arguments, strict=True):
            array[:] = np.ravel(values)
        self._run()
        self.has_run = True
        return list(self.results.values())


def _flagged(names: list[str], flags: Vector) -> list[str]:
    return [name for name, flag in zip(names, flags.tolist(), strict=True) if flag]
