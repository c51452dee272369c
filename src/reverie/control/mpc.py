"""One decision of the controller, from readings to an action, as CasADi functions that have no other state.

1. Readings that are missing or absurd are replaced by their forecasts.
2. An extended Kalman filter updates the state, and the offset follows its errors. Forecasts assume that the offset
   lasts, which makes them exact in a steady state (Pannocchia and Rawlings, 2003).
3. A quadratic program finds the steady state nearest to the setpoint, within all limits.
4. Gauss-Newton steps, each a quadratic program, find the plan that tracks it best.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from reverie.control.symbolic import step_function, taps_of
from reverie.control.tuning import Loop, Tuning, knots_for, spline_for
from reverie.identification.state_space import StateSpace

Symbols = Any

# In standard deviations of the logs. A reading so far from its forecast is believed once it has lasted, or never.
_JUMP, _ABSURD, _JUMP_IN_NOISE, _ROWS_TO_BELIEVE = 1.0, 10.0, 10.0, 4
# The weights of passing a soft limit, beside tracking weights of up to 1.
_LIMIT_WEIGHT, _STEADY_LIMIT_WEIGHT = 30.0, 1e5
_CHECKED_ROWS, _NONLINEAR_STEPS, _STARTING_STEPS, _TOLERANCE = 10, 3, 12, 1e-6
_SOLVER: dict[str, Any] = {
    "print_iter": False,
    "print_header": False,
    "print_info": False,
    "error_on_fail": False,
    "max_iter": 100,
}
# With tighter tolerances, rounding can make the solver cycle.
_SOLVER |= {"dual_inf_tol": 1e-6, "constr_viol_tol": 1e-7}


class Settings(NamedTuple):
    """What may change between any two decisions. Limits are in the data's units, and may be infinite."""

    weights: Symbols
    output_low: Symbols
    output_high: Symbols
    action_low: Symbols
    action_high: Symbols
    max_change: Symbols
    move_weight: Symbols


class Memory(NamedTuple):
    """What one decision hands to the next. All but the action is standardised."""

    action: Symbols
    state: Symbols
    covariance: Symbols
    offset: Symbols
    inputs: Symbols
    """A column for each earlier row, newest first."""
    disturbances: Symbols
    readings: Symbols
    doubted_rows: Symbols
    plan: Symbols
    """A column for each knot. It comes last, as its size alone depends on the horizon."""


class Problem:
    """`start` makes a first memory, and `decide` makes a decision. Their arguments are flat vectors."""

    def __init__(self, loop: Loop, tuning: Tuning, actions: int, limited: Sequence[int], rest: np.ndarray) -> None:
        self._model: StateSpace = loop.model
        self._loop, self._tuning, self._limited, self._step = loop, tuning, list(limited), step_function(loop.model)
        units, self._actions, self._order = loop.model.units, actions, loop.model.order
        self._width, self._count = len(units.output_mean), len(units.input_mean)
        self._action_mean, self._action_std = units.input_mean[:actions], units.input_std[:actions]
        self._reading_mean = np.concatenate([units.output_mean, units.input_mean[actions:]])
        self._reading_std = np.concatenate([units.output_std, units.input_std[actions:]])
        self._knots, self._spline = knots_for(tuning.horizon), spline_for(tuning.horizon)
        self.start, self.decide = self._start(rest), self._decide()

    def with_new_plan(self, memory: np.ndarray) -> np.ndarray:
        """A memory from another horizon, with a plan that holds the action."""
        action = (memory[: self._actions] - self._action_mean) / self._action_std
        kept = sum(rows * columns for rows, columns in self._shapes[:-1])
        return np.concatenate([memory[:kept], np.tile(action, len(self._knots))])

    def _start(self, rest: np.ndarray) -> ca.Function:
        """The plant is taken to be steady, so whatever the model does not explain is an offset."""
        readings, applied = ca.MX.sym("readings", len(self._reading_mean)), ca.MX.sym("applied", self._actions)
        seen = (readings - self._reading_mean) / self._reading_std
        outputs, disturbances = _split(seen, self._width)
        covariance, gain = self._loop.steady_filter(self._tuning.load_noise)
        # Where nobody says what is applied, it is what would hold the plant there; or rest, if that is about the same.
        guess = self._steady(outputs, disturbances, ca.DM.zeros(self._actions), gain, is_action_free=True)[2]
        resting = (rest - self._action_mean) / self._action_std
        guess = ca.if_else(ca.mmax(ca.fabs(guess - resting)) < 0.2, rest, guess * self._action_std + self._action_mean)
        action = ca.if_else(_is_finite(applied), applied, guess)
        standard = (action - self._action_mean) / self._action_std
        state, offset, _ = self._steady(outputs, disturbances, standard, gain, is_action_free=False)
        inputs = ca.repmat(ca.vertcat(standard, disturbances), 1, self._model.longest_delay + 1)
        plan = ca.repmat(standard, 1, len(self._knots))
        memory = Memory(action, state, ca.DM(covariance), offset, inputs, disturbances, seen, 0 * seen, plan)
        self._shapes = [each.shape for each in memory]
        return ca.Function("controller_start", [readings, applied], [_flat(memory)])

    def _steady(
        self, outputs: Symbols, disturbances: Symbols, action: Symbols, gain: np.ndarray, is_action_free: bool
    ) -> list[Symbols]:
        """The state, offset and action at which these outputs last, by damped Gauss-Newton steps."""
        order, edges = self._order, np.cumsum([0, self._order, self._width, self._actions]).tolist()
        unknown, given = ca.SX.sym("unknown", edges[-1]), ca.SX.sym("given", len(self._reading_mean) + self._actions)
        state, offset, held = ca.vertsplit(unknown, edges)
        shown, measured, wanted = ca.vertsplit(given, [0, self._width, len(self._reading_mean), given.numel()])
        result = self._step(state, ca.vertcat(held, measured)[self._model.taps[:, 0].tolist()])[0]
        change = (result[:order] + gain @ offset - state) / self._model.usual_changes
        small = (
            ca.vertcat(10 * offset, 1e-3 * held) if is_action_free else ca.vertcat(1e-4 * offset, 1e3 * (held - wanted))
        )
        errors = ca.vertcat(change, result[order:] + offset - shown, small, 1e-5 * state)
        slope = ca.jacobian(errors, unknown)
        curvature = ca.densify(slope.T @ slope + 1e-9 * ca.DM.eye(edges[-1]))
        normal = ca.Function("normal", [unknown, given], [curvature, slope.T @ errors])
        point, known = ca.MX.sym("point", edges[-1]), ca.MX.sym("known", given.numel())
        step = ca.solve(*normal(point, known), "ldl")
        step /= ca.fmax(ca.mmax(ca.fabs(step)), 1) if self._model.width else 1
        solve = ca.Function("settle", [point, known], [point - step]).fold(_STARTING_STEPS)
        first, given = ca.vertcat(ca.DM.zeros(edges[2]), action), ca.vertcat(outputs, disturbances, action)
        return list(ca.vertsplit(solve(first, ca.repmat(given, 1, _STARTING_STEPS)), edges))

    def _decide(self) -> ca.Function:
        width, actions, horizon, units = self._width, self._actions, self._tuning.horizon, self._model.units
        sizes = {
            "memory": sum(rows * columns for rows, columns in self._shapes),
            "readings": len(self._reading_mean),
            "applied": actions,
            "setpoints": width * horizon,
            "future_disturbances": (self._count - actions) * horizon,
            "settings": 3 * width + 3 * actions + 1,
        }
        arguments = [ca.MX.sym(name, size) for name, size in sizes.items()]
        flat, readings, applied, setpoints, future, numbers = arguments
        before = Memory(*_parts(flat, self._shapes))
        settings = Settings(*_parts(numbers, [(size, 1) for size in (*[width] * 3, *[actions] * 3, 1)]))
        last = ca.if_else(_is_finite(applied), applied, before.action)
        memory, is_rejected, gain = self._filter(before, (readings - self._reading_mean) / self._reading_std, last)

        wanted = _by_column(ca.reshape(setpoints, width, horizon), -units.output_mean, 1 / units.output_std)
        coming = _by_column(
            ca.reshape(future, self._count - actions, horizon),
            -units.input_mean[actions:],
            1 / units.input_std[actions:],
        )
        coming = ca.if_else(ca.fabs(coming) < _ABSURD**2, coming, ca.repmat(memory.disturbances, 1, horizon))
        disturbances = ca.horzcat(memory.disturbances, coming)[:, :horizon]
        plan, forecast, target, is_solved = self._optimise(memory, gain, wanted, disturbances, settings)

        # A failed solve holds the action. Hard limits hold either way, and lead an action outside them back.
        action = ca.if_else(is_solved, plan[:, 0] * self._action_std + self._action_mean, last)
        action = ca.fmin(ca.fmax(action, settings.action_low), settings.action_high)
        action = ca.fmin(ca.fmax(action, last - settings.max_change), last + settings.max_change)
        standard = (action - self._action_mean) / self._action_std
        plan = ca.if_else(is_solved, plan, ca.repmat(standard, 1, len(self._knots)))
        carried = plan @ self._spline[np.minimum(self._knots + 1, horizon - 1)].T
        present = ca.vertcat(
            ca.if_else(is_rejected[:width], forecast[:, 0], memory.readings[:width]), standard, memory.disturbances
        )
        low, high = np.hstack([units.output_range, units.input_range])
        results = {
            "next_memory": _flat(memory._replace(action=action, plan=carried)),
            "action": action,
            "is_solved": is_solved,
            "is_rejected": is_rejected,
            "is_outside": ca.fabs(present - (low + high) / 2) > 0.52 * (high - low) + _TOLERANCE,
            "is_unreachable": settings.weights * ca.fabs(target - wanted[:, -1]) > 0.01 * settings.weights + _TOLERANCE,
            "target": target * units.output_std + units.output_mean,
            "planned_actions": _by_column(
                plan @ self._spline.T, self._action_mean / self._action_std, self._action_std
            ),
            "forecast": _by_column(forecast, units.output_mean / units.output_std, units.output_std),
        }
        outputs = [ca.densify(ca.vec(each)) for each in results.values()]
        return ca.Function("controller_decide", arguments, outputs, list(sizes), list(results))

    def _filter(self, memory: Memory, seen: Symbols, last: Symbols) -> tuple[Memory, Symbols, Symbols]:
        """The memory after these readings, which of them were rejected, and the Kalman gain."""
        order, width = self._order, self._width
        latest = ca.vertcat((last - self._action_mean) / self._action_std, memory.disturbances)
        inputs = ca.horzcat(latest, memory.inputs)[:, :-1]
        result, on_state, _ = self._step(memory.state, taps_of(self._model, inputs))
        joint = on_state @ memory.covariance @ on_state.T + self._loop.noise_covariance(self._tuning.load_noise)
        gain = ca.solve(joint[order:, order:], joint[order:, :order], "qr").T
        covariance = joint[:order, :order] - gain @ joint[order:, :order]

        expected = ca.vertcat(result[order:] + memory.offset, memory.disturbances)
        distance, noise = ca.fabs(seen - expected), ca.sqrt(ca.diag(joint[order:, order:]))
        # A measured disturbance may well jump. A reading that is stuck at one value never earns belief.
        jump = ca.vertcat(ca.fmax(_JUMP, _JUMP_IN_NOISE * noise), ca.DM.ones(seen.numel() - width) * _ABSURD)
        is_plausible = ca.logic_or(distance < jump, memory.doubted_rows >= _ROWS_TO_BELIEVE)
        is_believed = ca.logic_and(distance < _ABSURD, is_plausible)
        counts = ca.logic_and(distance < _ABSURD, seen != memory.readings)
        doubted_rows = ca.if_else(distance < jump, 0, memory.doubted_rows + counts)
        outputs, disturbances = _split(ca.if_else(is_believed, seen, expected), width)

        innovation = outputs - result[order:]
        offset = memory.offset + self._tuning.offset_rate * (innovation - memory.offset)
        state, readings = result[:order] + gain @ innovation, ca.if_else(distance < _ABSURD, seen, memory.readings)
        covariance = (covariance + covariance.T) / 2
        after = Memory(last, state, covariance, offset, inputs, disturbances, readings, doubted_rows, memory.plan)
        return after, ca.logic_not(is_believed), gain

    def _optimise(
        self, memory: Memory, gain: Symbols, wanted: Symbols, disturbances: Symbols, settings: Settings
    ) -> tuple[Symbols, Symbols, Symbols, Symbols]:
        """The plan, the outputs that it leads to, their steady target, and whether the solver succeeded."""
        units, horizon, actions, knots = self._model.units, self._tuning.horizon, self._actions, len(self._knots)
        last, reach = (memory.action - self._action_mean) / self._action_std, settings.max_change / self._action_std
        bounds = [(each - self._action_mean) / self._action_std for each in (settings.action_low, settings.action_high)]
        limits = [((each - units.output_mean) / units.output_std)[self._limited] for each in settings[1:3]]
        limits = [ca.vec(each) for each in limits]
        # Only the ratios of the weights matter.
        weights = ca.repmat(settings.weights / ca.mmax(settings.weights), horizon, 1)
        gaps = np.diff(self._knots, prepend=-1).astype(float)
        moves = np.kron(np.eye(knots) - np.eye(knots, k=-1), np.eye(actions))
        first = ca.vertcat(last, ca.DM.zeros(actions * (knots - 1)))
        move_weights = (settings.move_weight + 1e-9) * np.repeat(1 / gaps, actions)
        most_move, furthest = ca.vec(reach @ gaps[None]), ca.vec(reach @ (self._knots + 1.0)[None])
        low = ca.fmin(ca.repmat(bounds[0], knots, 1), ca.repmat(last, knots, 1) + furthest * (1 - _TOLERANCE))
        high = ca.fmax(ca.repmat(bounds[1], knots, 1), ca.repmat(last, knots, 1) - furthest * (1 - _TOLERANCE))
        rows = np.unique(np.linspace(1, np.sqrt(horizon), _CHECKED_ROWS) ** 2 // 1).astype(int).clip(1, horizon)
        checked = [int((row - 1) * self._width + place) for row in rows for place in self._limited]
        slack_weights = _LIMIT_WEIGHT * np.repeat(np.diff(rows, prepend=0), len(self._limited))

        plan, roll_out, is_solved = ca.vec(memory.plan), self._roll_out(), ca.MX(1)
        for step in range(_NONLINEAR_STEPS if self._model.width else 1):
            outputs, slopes, end = roll_out(
                plan, memory.state, memory.inputs, disturbances, gain @ memory.offset, memory.offset
            )
            if not step:
                inputs = ca.vertcat(plan[-actions:], disturbances[:, -1])
                target = self._target(
                    end, inputs, memory.offset, gain, wanted[:, -1], weights[: self._width], bounds, limits
                )
                is_final = ca.repmat(
                    ca.sum1(ca.fabs(wanted - ca.repmat(wanted[:, -1], 1, horizon))) == 0, self._width, 1
                )
                reference = ca.vec(ca.if_else(is_final, ca.repmat(target, 1, horizon), wanted))
            weighted, moved = ca.repmat(weights, 1, plan.numel()) * slopes, moves @ plan - first
            curvature = weighted.T @ slopes + moves.T @ ca.diag(move_weights) @ moves
            gradient = weighted.T @ (outputs - reference) + moves.T @ (move_weights * moved)
            change, is_feasible = _quadratic_program(
                curvature,
                gradient,
                (low - plan, high - plan),
                (ca.DM(moves), -most_move - moved, most_move - moved),
                (slopes[checked, :], *(ca.repmat(each, len(rows), 1) - ca.vec(outputs[checked]) for each in limits)),
                slack_weights,
            )
            # Later steps are shorter, so that they cannot swing between two plans.
            change = ca.if_else(is_feasible, change, 0) * (0.7 if step else 1)
            plan, outputs, is_solved = plan + change, outputs + slopes @ change, is_solved if step else is_feasible
        return ca.reshape(plan, actions, knots), ca.reshape(outputs, self._width, horizon), target, is_solved

    def _roll_out(self) -> ca.Function:
        """The outputs under a plan, their derivatives by it, and the state at its end."""
        model, order, actions, horizon = self._model, self._order, self._actions, self._tuning.horizon
        size, delay = actions * len(self._knots), model.longest_delay
        state, slope = ca.SX.sym("state", order), ca.SX.sym("slope", order, size)
        taps, tap_slopes = ca.SX.sym("taps", len(model.taps)), ca.SX.sym("tap_slopes", len(model.taps), size)
        shift = ca.SX.sym("shift", order + self._width)
        result, on_state, on_taps = self._step(state, taps)
        result, slopes = result + shift, on_state @ slope + on_taps @ tap_slopes
        outputs = [result[:order], slopes[:order, :], result[order:], slopes[order:, :].T]
        steps = ca.Function("row", [state, slope, taps, tap_slopes, shift], outputs).mapaccum(
            "rows", horizon, 2, {"base": -1}
        )

        shapes = {"plan": (size, 1), "state": (order, 1), "earlier": (self._count, delay + 1)}
        shapes |= {"disturbances": (self._count - actions, horizon), "drift": (order, 1), "offset": (self._width, 1)}
        plan, start, earlier, disturbances, drift, offset = arguments = [
            ca.MX.sym(name, *shape) for name, shape in shapes.items()
        ]
        future = ca.vertcat(ca.reshape(plan, actions, -1) @ self._spline.T, disturbances)
        inputs = ca.horzcat(earlier[:, ::-1], future)
        by_plan = np.zeros((self._count, delay + 1 + horizon, size))
        by_plan[:actions, delay + 1 :] = (
            np.kron(self._spline, np.eye(actions)).reshape(horizon, actions, size).swapaxes(0, 1)
        )
        spans = [(int(index), slice(delay + 1 - int(lag), delay + 1 - int(lag) + horizon)) for index, lag in model.taps]
        tapped, by_plan = (
            ca.vertcat(*(inputs[each] for each in spans)),
            np.array([by_plan[each].ravel() for each in spans]),
        )
        states, _, shown, slopes = steps(start, ca.DM.zeros(order, size), tapped, by_plan, ca.vertcat(drift, offset))
        return ca.Function("roll_out", arguments, [ca.vec(shown), slopes.T, states[:, -1]])

    def _target(
        self,
        state: Symbols,
        inputs: Symbols,
        offset: Symbols,
        gain: Symbols,
        wanted: Symbols,
        weights: Symbols,
        bounds: list[Symbols],
        limits: list[Symbols],
    ) -> Symbols:
        """The steady outputs nearest to the setpoint, in the model as it is at the plan's end. Or else the setpoint."""
        model, order, actions = self._model, self._order, self._actions
        result, on_state, on_taps = self._step(state, inputs[model.taps[:, 0].tolist()])
        slopes = ca.horzcat(on_state, on_taps @ (model.taps[:, :1] == np.arange(actions)).astype(float))
        outputs, shown = result[order:] + offset, slopes[order:, :]
        scale = np.diag(1 / model.usual_changes)
        drift = scale @ (result[:order] + gain @ offset - state)
        free = ca.DM.ones(order) * np.inf
        change, is_feasible = _quadratic_program(
            shown.T @ ca.diag(weights) @ shown + 1e-7 * ca.DM.eye(order + actions),
            shown.T @ (weights * (outputs - wanted)),
            (ca.vertcat(-free, bounds[0] - inputs[:actions]), ca.vertcat(free, bounds[1] - inputs[:actions])),
            (scale @ (slopes[:order, :] - np.eye(order, order + actions)), -drift, -drift),
            (shown[self._limited, :], *(each - ca.vec(outputs[self._limited]) for each in limits)),
            np.full(len(self._limited), _STEADY_LIMIT_WEIGHT),
        )
        return ca.if_else(is_feasible, outputs + shown @ change, wanted)


def _quadratic_program(
    curvature: Symbols,
    gradient: Symbols,
    bounds: tuple[Symbols, Symbols],
    hard: tuple[Symbols, ...],
    soft: tuple[Symbols, ...],
    slack_weights: np.ndarray,
) -> tuple[Symbols, Symbols]:
    """Its solution, and whether that meets the constraints. Those are a matrix, with lower and upper limits."""
    size, slacks = gradient.numel(), len(slack_weights)
    # With slacks of unit weight and a scaled cost, the solver's tolerances suit any plant.
    scale = 1 / ca.mmax(ca.diag(curvature))
    matrix, low, high = ca.MX(hard[0]), hard[1], hard[2]
    curvature, gradient, lower, upper = scale * curvature, scale * gradient, *bounds
    if slacks:
        give = ca.diag(1 / ca.sqrt(scale * ca.DM(slack_weights)))
        matrix = ca.blockcat(matrix, ca.MX(matrix.size1(), slacks), soft[0], give)
        low, high, free = ca.vertcat(low, soft[1]), ca.vertcat(high, soft[2]), ca.DM.ones(slacks) * np.inf
        curvature, gradient = ca.diagcat(curvature, ca.DM.eye(slacks)), ca.vertcat(gradient, ca.DM.zeros(slacks))
        lower, upper = ca.vertcat(lower, -free), ca.vertcat(upper, free)
    # The solver would stop the program at limits that are NaN, so it gets a problem without any.
    is_posed = _is_finite(ca.vertcat(ca.vec(curvature), gradient, ca.vec(matrix)))
    is_posed = ca.logic_and(is_posed, ca.mmin(ca.vertcat(lower <= upper, low <= high, low < 1e30, high > -1e30)))
    numbers = {"h": curvature, "g": gradient, "a": matrix, "lba": low, "uba": high, "lbx": lower, "ubx": upper}
    solver = ca.conic("solver", "qrqp", {"h": curvature.sparsity(), "a": matrix.sparsity()}, _SOLVER)
    solution = solver(**{name: ca.if_else(is_posed, each, 0) for name, each in numbers.items()})["x"]
    excess = ca.vertcat(low - matrix @ solution, matrix @ solution - high, lower - solution, solution - upper)
    return solution[:size], ca.logic_and(is_posed, ca.mmin(excess < 10 * _TOLERANCE))


def _is_finite(values: Symbols) -> Symbols:
    return ca.mmin(ca.densify(ca.fabs(values)) < 1e30)


def _split(values: Symbols, size: int) -> list[Symbols]:
    return list(ca.vertsplit(values, [0, size, values.numel()]))


def _by_column(matrix: Symbols, shift: np.ndarray, factor: np.ndarray) -> Symbols:
    columns = matrix.size2()
    return (matrix + np.tile(shift[:, None], columns)) * np.tile(factor[:, None], columns) if len(shift) else matrix


def _flat(parts: Sequence[Symbols]) -> Symbols:
    return ca.densify(ca.vertcat(*map(ca.vec, parts)))


def _parts(flat: Symbols, shapes: Sequence[tuple[int, int]]) -> list[Symbols]:
    pieces = ca.vertsplit(flat, np.cumsum([0, *(rows * columns for rows, columns in shapes)]).tolist())
    return [ca.reshape(piece, shape) for piece, shape in zip(pieces, shapes, strict=True)]
