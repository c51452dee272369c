"""One decision of the controller, from readings to an action, as CasADi functions that have no state of their own."""

from collections.abc import Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np

from reverie.control.algebra import Symbols, columns, flat, is_given, is_within, split, unflattened
from reverie.control.estimator import Estimate, Estimator
from reverie.control.optimiser import Optimiser, Settings
from reverie.control.sensors import Watch
from reverie.control.signals import Vector
from reverie.control.tuning import Loop, Tuning
from reverie.envs.spaces.actions import ActionCodec

# In standard deviations of the logs.
_NEAR_REST, _UNREACHED, _FURTHEST_PREVIEW = 0.2, 0.01, 100.0
# A signal is outside the logs' range once it has passed that by this share.
_RANGE_MARGIN = 0.02


class Scale(NamedTuple):
    """Between the data's units and standard ones, for any number of columns."""

    mean: Vector
    std: Vector

    def standard(self, values: Symbols) -> Symbols:
        return (values - self._tiled(self.mean, values)) / self._tiled(self.std, values) if len(self.mean) else values

    def usual(self, values: Symbols) -> Symbols:
        return values * self._tiled(self.std, values) + self._tiled(self.mean, values)

    @staticmethod
    def _tiled(column: Vector, like: Symbols) -> Symbols:
        return np.tile(column[:, None], like.size2())


class Problem:
    """`start` makes a first memory, and `decide` a decision. Their arguments are flat vectors in the data's units.

    The memory holds the last action, the estimate, the watch on the sensors, the target's point, and the plan.
    """

    def __init__(self, loop: Loop, tuning: Tuning, limited: Sequence[int], codec: ActionCodec) -> None:
        units, count, self._horizon = loop.model.units, loop.actions, tuning.horizon
        self._estimator, self._optimiser = Estimator(loop, tuning), Optimiser(loop, tuning.horizon, limited)
        self._outputs = Scale(units.output_mean, units.output_std)
        self._actions = Scale(units.input_mean[:count], units.input_std[:count])
        self._disturbances = Scale(units.input_mean[count:], units.input_std[count:])
        self._readings = Scale(*map(np.concatenate, zip(self._outputs, self._disturbances, strict=True)))
        self._ranges = np.hstack([units.output_range, units.input_range])
        self._possible_actions = codec.possible
        self.start = self._start(ca.DM(codec.rest))
        self.decide = self._decide()

    def with_new_plan(self, memory: Vector) -> Vector:
        """A memory from another horizon, with a plan that holds the action."""
        action = (memory[: len(self._actions.mean)] - self._actions.mean) / self._actions.std
        kept = sum(rows * count for rows, count in self._shapes[:-1])
        return np.concatenate([memory[:kept], np.tile(action, len(self._optimiser.knots))])

    def _start(self, rest: Symbols) -> ca.Function:
        readings, applied = ca.MX.sym("readings", len(self._readings.mean)), ca.MX.sym("applied", rest.numel())
        # Where nobody says what is applied, it is what would hold the plant there; or rest, if that is about the same.
        guess = self._estimator.holding_action(seen := self._readings.standard(readings))
        is_resting = ca.mmax(ca.fabs(guess - self._actions.standard(rest))) < _NEAR_REST
        guess = ca.if_else(is_resting, rest, self._actions.usual(guess))
        action = ca.if_else(self._is_possible(applied), applied, guess)
        estimate = self._estimator.start(seen, held := self._actions.standard(action))
        plan = columns(held, len(self._optimiser.knots))
        memory = [action, *estimate, *Watch.of(seen), ca.vertcat(estimate.state, held), plan]
        self._shapes = [each.shape for each in memory]
        return ca.Function("controller_start", [readings, applied], [flat(memory)])

    def _decide(self) -> ca.Function:
        width, actions, horizon = len(self._outputs.mean), len(self._actions.mean), self._horizon
        optimiser, shapes = self._optimiser, [(size, 1) for size in [width] * 3 + [actions] * 3 + [1]]
        sizes = {
            "memory": self.start.nnz_out(0),
            "readings": len(self._readings.mean),
            "applied": actions,
            "setpoints": width * horizon,
            "future_disturbances": len(self._disturbances.mean) * horizon,
            "settings": sum(size for size, _ in shapes),
        }
        arguments = [ca.MX.sym(name, size) for name, size in sizes.items()]
        memory, readings, applied, setpoints, future, numbers = arguments
        returned, *before, point, plan = unflattened(memory, self._shapes)
        estimate, watch = Estimate(*before[: -len(Watch._fields)]), Watch(*before[-len(Watch._fields) :])
        given = Settings(*unflattened(numbers, shapes))
        is_known = ca.logic_or(
            self._is_possible(applied), (given.action_low <= applied) * (applied <= given.action_high)
        )
        last = ca.if_else(is_known, applied, returned)
        settings, held = self._standard(given), self._actions.standard(last)

        # 1. The estimate takes in the readings. Forecasts stand in for those that are missing or absurd.
        readings = self._readings.standard(readings)
        estimate, watch, is_rejected, gain = self._estimator.update(estimate, watch, readings, held)
        shift = ca.vertcat(gain @ estimate.offset, estimate.offset)
        coming = self._disturbances.standard(ca.reshape(future, len(self._disturbances.mean), horizon))
        coming = ca.if_else(ca.fabs(coming) < _FURTHEST_PREVIEW, coming, columns(estimate.disturbances, horizon))
        disturbances = ca.horzcat(estimate.disturbances, coming)[:, :horizon]

        # 2. The steady state nearest to the setpoint, and the plan that tracks it.
        wanted = self._outputs.standard(ca.reshape(setpoints, width, horizon))
        target = optimiser.target(point, shift, disturbances[:, -1], wanted[:, -1], settings)
        plan, forecast, is_solved = optimiser.plan(plan, held, estimate, shift, disturbances, wanted, target, settings)

        # 3. A failed solve holds the action. The hard limits hold either way.
        action = ca.if_else(is_solved, self._actions.usual(plan[:, 0]), last)
        action = ca.fmin(ca.fmax(action, given.action_low), given.action_high)
        action = ca.fmin(ca.fmax(action, last - given.max_change), last + given.max_change)
        chosen = self._actions.standard(action)
        plan = ca.if_else(is_solved, plan, columns(chosen, len(optimiser.knots)))
        next_plan = plan @ optimiser.spline[np.minimum(optimiser.knots + 1, horizon - 1)].T
        next_point = ca.if_else(target.is_found, target.point, ca.vertcat(estimate.state, chosen))

        shown = ca.if_else(split(is_rejected, width)[0], forecast[:, 0], split(watch.last, width)[0])
        present = ca.vertcat(shown, chosen, estimate.disturbances)
        results = {
            "next_memory": flat([action, *estimate, *watch, next_point, next_plan]),
            "action": action,
            "is_solved": is_solved,
            "is_rejected": ca.vertcat(is_rejected, is_given(applied) * (1 - is_known)),
            "is_outside": ca.logic_not(is_within(present, self._ranges, _RANGE_MARGIN)),
            "is_unreachable": ca.logic_and(settings.weights > 0, ca.fabs(target.outputs - wanted[:, -1]) > _UNREACHED),
            "target": self._outputs.usual(target.outputs),
            "planned_actions": self._actions.usual(plan @ optimiser.spline.T),
            "forecast": self._outputs.usual(forecast),
        }
        outputs = [flat([each]) for each in results.values()]
        return ca.Function("controller_decide", arguments, outputs, list(sizes), list(results))

    def _is_possible(self, applied: Symbols) -> Symbols:
        low, high = self._possible_actions
        return ca.logic_and(applied >= low, applied <= high)

    def _standard(self, given: Settings) -> Settings:
        return Settings(
            given.weights / ca.mmax(given.weights),
            self._outputs.standard(given.output_low),
            self._outputs.standard(given.output_high),
            self._actions.standard(given.action_low),
            self._actions.standard(given.action_high),
            given.max_change / self._actions.std,
            given.move_weight,
        )
