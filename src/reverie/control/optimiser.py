"""The controller's plan: the steady state nearest to the setpoint, and the actions that track it best.

Both are found by Gauss-Newton steps from the last decision's, each of which is a quadratic program. For a linear model
one step is exact. All is standardised.
"""

from collections.abc import Sequence
from typing import NamedTuple

import casadi as ca
import numpy as np

from reverie.control.algebra import TOLERANCE, Symbols, columns, split
from reverie.control.estimator import Estimate
from reverie.control.solver import Between, quadratic_program
from reverie.control.symbolic import step_function
from reverie.control.tuning import Loop, knots_for, spline_for

# The weights of passing a soft limit, beside tracking weights of up to 1.
_LIMIT_WEIGHT, _STEADY_LIMIT_WEIGHT = 30.0, 1e3
_STEADY_WEIGHT, _DAMPING = 1e5, 1e-6
# A network is right only near the states that the logs showed, and a plan would exploit its errors elsewhere.
_STATE_WEIGHT = 0.03
_LAST_ROW_WEIGHT, _CHECKED_ROWS, _NONLINEAR_STEPS = 3.0, 10, 3


class Settings(NamedTuple):
    """What may change between any two decisions. Limits may be infinite."""

    weights: Symbols
    output_low: Symbols
    output_high: Symbols
    action_low: Symbols
    action_high: Symbols
    max_change: Symbols
    move_weight: Symbols


class Target(NamedTuple):
    point: Symbols
    """A steady state, followed by its action."""
    outputs: Symbols
    is_found: Symbols


class Optimiser:
    def __init__(self, loop: Loop, horizon: int, limited: Sequence[int]) -> None:
        """`limited` holds the places of the outputs that have soft limits."""
        model = self._model = loop.model
        self._actions, self._horizon, self._limited = loop.actions, horizon, list(limited)
        self._step, self._width = step_function(model), len(model.noise)
        self._steps = _NONLINEAR_STEPS if model.width else 1
        self._costed = self._width + (model.order if model.width else 0)
        """The outputs, and with a network the states."""
        self.knots, self.spline = knots_for(horizon), spline_for(horizon)

    def target(
        self, point: Symbols, shift: Symbols, disturbances: Symbols, wanted: Symbols, settings: Settings
    ) -> Target:
        """From the last target's `point`. `shift` is what the offset adds to [next state, outputs]."""
        model, order, actions = self._model, self._model.order, self._actions
        scale = np.diag(1 / model.usual_changes)
        for _ in range(self._steps):
            state, action = split(point, order)
            result, on_state, on_taps = self._step(state, ca.vertcat(action, disturbances)[model.taps[:, 0].tolist()])
            slopes = ca.horzcat(on_state, on_taps @ (model.taps[:, :1] == np.arange(actions)).astype(float))
            (following, outputs), (moves, shown) = split(result + shift, order), split(slopes, order)
            # Being steady is one more aim, with a far higher weight.
            errors = ca.vertcat(outputs - wanted, scale @ (following - state))
            rows = ca.vertcat(shown, scale @ (moves - np.eye(order, order + actions)))
            weighted = ca.diag(ca.vertcat(settings.weights, _STEADY_WEIGHT * ca.DM.ones(order))) @ rows
            change, is_found = quadratic_program(
                weighted.T @ rows + _DAMPING * ca.DM.eye(order + actions),
                weighted.T @ errors,
                Between(
                    ca.DM.eye(order + actions)[order:, :], settings.action_low - action, settings.action_high - action
                ),
                self._soft_limits(shown, outputs, [0], settings)._replace(weights=_STEADY_LIMIT_WEIGHT),
            )
            change = ca.if_else(is_found, change, 0)
            point += change / ca.fmax(2 * ca.mmax(ca.fabs(change)), 1) if model.width else change
        return Target(point, ca.if_else(is_found, outputs + shown @ change, wanted), is_found)

    def plan(
        self,
        plan: Symbols,
        last: Symbols,
        estimate: Estimate,
        shift: Symbols,
        disturbances: Symbols,
        wanted: Symbols,
        target: Target,
        settings: Settings,
    ) -> tuple[Symbols, Symbols, Symbols]:
        """The actions at the knots, the outputs that they lead to, and whether the solver succeeded.

        The plans, the disturbances and the wanted outputs have a column for each knot or row.
        """
        actions, knots, gaps = self._actions, len(self.knots), np.diff(self.knots, prepend=-1).astype(float)
        reference, weights = self._reference(wanted, target, settings)
        differences = np.kron(np.eye(knots) - np.eye(knots, k=-1), np.eye(actions))
        move_weights = (settings.move_weight + 1e-9) * np.repeat(1 / gaps, actions)
        most, first = ca.vec(settings.max_change @ gaps[None]), ca.vertcat(last, ca.DM.zeros(actions * (knots - 1)))
        low, high = self._bounds(last, settings)
        rows = np.unique(np.round(np.linspace(1, np.sqrt(self._horizon), _CHECKED_ROWS) ** 2)).astype(int)
        slack_weights = _LIMIT_WEIGHT * np.repeat(np.diff(rows, prepend=0), len(self._limited))

        plan, roll_out, successes = ca.vec(plan), self._roll_out(), list[Symbols]()
        for step in range(self._steps):
            outputs, slopes = roll_out(plan, estimate.state, estimate.inputs, disturbances, shift)
            weighted, moves = columns(weights, plan.numel()) * slopes, differences @ plan - first
            change, is_solved = quadratic_program(
                weighted.T @ slopes + differences.T @ ca.diag(move_weights) @ differences,
                weighted.T @ (outputs - reference) + differences.T @ (move_weights * moves),
                Between(ca.DM.eye(plan.numel()), low - plan, high - plan),
                Between(ca.sparsify(ca.DM(differences)), -most - moves, most - moves),
                self._soft_limits(slopes, outputs, (rows - 1).tolist(), settings)._replace(weights=slack_weights),
            )
            # Later steps are shorter, so that they cannot swing between two plans.
            change = ca.if_else(is_solved, change, 0) * (0.7 if step else 1)
            plan, outputs, successes = plan + change, outputs + slopes @ change, [*successes, is_solved]
        forecast = ca.reshape(outputs, self._costed, self._horizon)[: self._width, :]
        return ca.reshape(plan, actions, knots), forecast, successes[0]

    def _reference(self, wanted: Symbols, target: Target, settings: Settings) -> tuple[Symbols, Symbols]:
        """What each row should show, and its weight. The target stands in for the last setpoint of a preview."""
        horizon, states = self._horizon, self._costed - self._width
        is_final = ca.sum1(ca.fabs(wanted - columns(wanted[:, -1], horizon))) == 0
        outputs = ca.if_else(ca.repmat(is_final, self._width, 1), columns(target.outputs, horizon), wanted)
        reference = ca.vertcat(outputs, columns(split(target.point, states)[0], horizon))
        of_states = _STATE_WEIGHT / self._model.order * target.is_found * ca.repmat(is_final, states, 1)
        weights = ca.vertcat(columns(settings.weights, horizon), *([of_states] if states else []))
        by_row = np.where(np.arange(horizon) == horizon - 1, _LAST_ROW_WEIGHT, 1)
        return ca.vec(reference), ca.vec(weights) * np.repeat(by_row, self._costed)

    def _bounds(self, last: Symbols, settings: Settings) -> tuple[Symbols, Symbols]:
        """For each knot. An action outside its bounds is led back as quickly as the rate limit allows."""
        knots = len(self.knots)
        held, furthest = columns(last, knots), settings.max_change @ (self.knots[None] + 1 - 100 * TOLERANCE)
        low = ca.fmin(columns(settings.action_low, knots), held + furthest)
        high = ca.fmax(columns(settings.action_high, knots), held - furthest)
        return ca.vec(low), ca.vec(high)

    def _soft_limits(self, slopes: Symbols, outputs: Symbols, rows: list[int], settings: Settings) -> Between:
        places = [row * self._costed + place for row in rows for place in self._limited]
        limited = self._limited * len(rows)
        low, high = (
            ca.vec(each[limited]) - ca.vec(outputs[places]) for each in (settings.output_low, settings.output_high)
        )
        return Between(slopes[places, :], low, high)

    def _roll_out(self) -> ca.Function:
        """What is costed at each row of a plan, and its derivatives by the plan."""
        model, order, actions, horizon = self._model, self._model.order, self._actions, self._horizon
        size, before, count = actions * len(self.knots), model.longest_delay + 1, len(model.units.input_mean)
        state, slope = ca.SX.sym("state", order), ca.SX.sym("slope", order, size)
        taps, tap_slopes = ca.SX.sym("taps", len(model.taps)), ca.SX.sym("tap_slopes", len(model.taps), size)
        shift = ca.SX.sym("shift", order + self._width)
        result, on_state, on_taps = self._step(state, taps)
        result, slopes = result + shift, on_state @ slope + on_taps @ tap_slopes
        costed = [*range(order, order + self._width), *range(order)][: self._costed]
        outputs = [result[:order], slopes[:order, :], result[costed], slopes[costed, :].T]
        row = ca.Function("row", [state, slope, taps, tap_slopes, shift], outputs)

        plan, start, shift = ca.MX.sym("plan", size), ca.MX.sym("state", order), ca.MX.sym("shift", shift.numel())
        earlier, disturbances = ca.MX.sym("earlier", count, before), ca.MX.sym("disturbances", count - actions, horizon)
        inputs = ca.horzcat(earlier[:, ::-1], ca.vertcat(ca.reshape(plan, actions, -1) @ self.spline.T, disturbances))
        by_plan = np.zeros((before + horizon, count, size))
        by_plan[before:, :actions] = np.kron(self.spline, np.eye(actions)).reshape(horizon, actions, size)
        spans = [(index, slice(before - lag, before - lag + horizon)) for index, lag in model.taps.tolist()]
        tapped = ca.vertcat(*(inputs[index, span] for index, span in spans))
        tapped_by_plan = np.array([by_plan[span, index].ravel() for index, span in spans])
        rows = row.mapaccum("rows", horizon, 2, {"base": -1})
        _, _, shown, slopes = rows(start, ca.DM.zeros(order, size), tapped, tapped_by_plan, shift)
        return ca.Function("roll_out", [plan, start, earlier, disturbances, shift], [ca.vec(shown), slopes.T])
