"""A controller's default settings, chosen by simulating its loop on the model's linearisation.

Each candidate meets steps of the setpoints and of loads, on plants whose gain and dead time differ from the model's.
The one with the least integral of absolute error wins, of those whose actions do not chatter under the logs' noise.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from reverie.identification.linear_system import LinearSystem, Matrix, Vector, held, linear_system, resting_point
from reverie.identification.state_space import StateSpace

_SHORTEST_HORIZON, _LONGEST_HORIZON, _MOST_GROWTH, _KNOTS = 10, 150, 10.0, 7
# Each plant's gain, and whether it answers a row later.
_PLANTS = ((1.0, False), (0.7, False), (1.4, True))
# The mean move under noise, as a share of an action's span.
_MOST_CHATTER = 0.005
_LEAST_NOISE, _UNSTABLE = 0.002, 1.002
_MOVE_WEIGHTS, _LOAD_NOISES, _OFFSET_RATES = np.logspace(-3, 3, 10), (0.0, 1.0, 30.0), (0.03, 0.1, 0.3)


class Tuning(NamedTuple):
    horizon: int
    move_weight: float
    load_noise: float
    """The filter allows for loads on the actions, whose variance is this many times the sensors'."""
    offset_rate: float
    """How far the estimate of the offset follows each error."""


def knots_for(horizon: int) -> Int[np.ndarray, " knots"]:
    """The rows at which a plan's actions are free. They run straight from one to the next, and hold after the last."""
    return np.unique(np.geomspace(1, max(0.6 * horizon, 1), _KNOTS).round().astype(int)) - 1


def spline_for(horizon: int) -> Float[np.ndarray, "horizon knots"]:
    knots = knots_for(horizon)
    return np.column_stack([np.interp(np.arange(horizon), knots, unit) for unit in np.eye(len(knots))])


class Loop:
    """The model at rest near the logs' mean, or where it is least stable. All is standardised."""

    def __init__(self, model: StateSpace, actions: int) -> None:
        self.model, self.actions, width = model, actions, len(model.noise)
        aims = [size * unit for size in (-1.5, -0.75, 0.75, 1.5) for unit in np.eye(width)[:3] if model.width]
        points = [resting_point(model, actions, aim)[:2] for aim in (np.zeros(width), *aims)]
        jacobians = (model.jacobian(held(model, *point))[: model.order, : model.order] for point in points)
        growths = [float(np.abs(np.linalg.eigvals(each)).max()) for each in jacobians]
        chosen = int(np.argmax(growths)) if max(growths) > _UNSTABLE else 0
        (state, inputs), self._growth = points[chosen], growths[chosen]
        self._jacobian, self._noise = model.jacobian(held(model, state, inputs)), np.maximum(model.noise, _LEAST_NOISE)
        a, b, c, d = linear_system(model, state, inputs, has_feedthrough=True)
        self._system = LinearSystem(a, b[:, :actions], c, d[:, :actions]).pruned(keep=model.order)

    def noise_covariance(self, load_noise: float) -> Matrix:
        """Of what moves [next state, outputs] besides the model: the logs' own noise, and loads on the actions."""
        model = self.model
        shocks = np.vstack([model.gains[-1], np.eye(len(self._noise))]) * self._noise
        loads = self._jacobian[:, model.order : -1] @ (model.taps[:, :1] == np.arange(self.actions))
        # So scaled that a load noise of 1 shows in the outputs about as much as their noise, in ten rows.
        shown = np.abs(self._system.step_responses(10 + model.longest_delay)).max(axis=0) / self._noise[:, None]
        loads = loads / np.maximum(shown.max(axis=0), 1e-3)
        return shocks @ shocks.T + load_noise * loads @ loads.T + 1e-12 * np.eye(len(shocks))

    def steady_filter(self, load_noise: float) -> tuple[Matrix, Matrix]:
        """The Kalman filter's covariance and gain."""
        order, noise = self.model.order, self.noise_covariance(load_noise)
        on_state, spread = self._jacobian[:, :order], 1e-4 * np.eye(order)
        for _ in range(1000):
            joint = on_state @ spread @ on_state.T + noise
            gain = np.linalg.solve(joint[order:, order:], joint[order:, :order]).T
            spread = joint[:order, :order] - gain @ joint[order:, :order]
            spread = (spread + spread.T) / 2
        return spread, gain

    def rise_rows(self, share: float) -> int:
        """Until the slowest sizeable response has made this share of its way, and no longer than plans can be."""
        most = _LONGEST_HORIZON if self._growth <= 1 else np.log(_MOST_GROWTH) / np.log(self._growth + 1e-12)
        rows = int(np.clip(most, _SHORTEST_HORIZON, _LONGEST_HORIZON)) + self.model.longest_delay
        responses = np.abs(self._system.step_responses(rows if self._growth > 1 else 3 * rows))
        peaks = responses.max(axis=0)
        arrivals = np.argmax(responses >= share * peaks, axis=0)[peaks >= 0.1 * peaks.max()]
        return min(int(arrivals.max()) + 1, rows)

    def usual_change(self) -> float:
        """As a share of the span: a whole one takes a quarter of the time constant. An unstable plant needs it all."""
        return 1.0 if self._growth > _UNSTABLE else float(np.clip(4 / self.rise_rows(0.63), 0.05, 1))

    def tune(self, weights: Vector, spans: Vector, horizon: int | None, move_weight: float | None) -> Tuning:
        """What is given stays as it is."""
        least = _SHORTEST_HORIZON + self.model.longest_delay
        longest = max(self.rise_rows(0.9), least)
        horizons = [horizon] if horizon else sorted({longest, max(longest // 3, least)})
        size = float(weights @ np.square(self._system.step_responses(least)).sum(axis=0).max(axis=1)) + 1e-12
        move_weights = size * _MOVE_WEIGHTS if move_weight is None else [move_weight]
        candidates = [Tuning(*each) for each in itertools.product(horizons, move_weights, _LOAD_NOISES, _OFFSET_RATES)]
        errors, travel, chatter = self._simulate(candidates, weights, max(3 * longest, 100))
        with np.errstate(over="ignore", invalid="ignore"):
            costs = np.log(errors.mean(axis=1) + 1e-9).mean(axis=1) + 0.15 * np.log(travel + 1e-9).mean(axis=(1, 2))
            costs += 3 * np.log(np.maximum((chatter / spans).max(axis=1) / _MOST_CHATTER, 1))
        # A longer plan sees limits and previews sooner.
        costs += 0.05 * np.array([each.horizon < horizons[-1] for each in candidates])
        best = candidates[int(np.argmin(np.nan_to_num(costs, nan=np.inf)))]
        return best._replace(move_weight=float(best.move_weight))

    def _law(self, horizon: int, move_weight: float, weights: Vector) -> Matrix:
        """Without limits, the action is linear in [state, its drift, outputs' offset minus setpoint, last action]."""
        (a, b, c, d), spline, order = self._system, spline_for(horizon), self.model.order
        (width, count), size = d.shape, len(a)
        known = size + order + width + count
        plan = np.kron(spline, np.eye(count)).reshape(horizon, count, -1)
        state, sparse, rows = np.eye(size, known + plan.shape[2]), csr_array(a), []
        drift = np.eye(size, state.shape[1], size) * (np.arange(size) < order)[:, None]
        offset = np.eye(width, state.shape[1], size + order)
        actions = np.pad(plan, ((0, 0), (0, 0), (known, 0)))
        for action in actions:
            rows.append(np.sqrt(weights)[:, None] * (c @ state + d @ action + offset))
            state = sparse @ state + b @ action + drift
        moves = np.diff(actions, axis=0, prepend=np.eye(count, state.shape[1], known - count)[None])
        table = np.vstack([*rows, *(np.sqrt(move_weight + 1e-9) * moves)])
        return -np.linalg.lstsq(table[:, known:], table[:, :known])[0][:count]

    def _simulate(
        self, candidates: list[Tuning], weights: Vector, rows: int
    ) -> tuple[Float[np.ndarray, "candidates plants steps"], Float[np.ndarray, "candidates plants steps"], Matrix]:
        """The integrals of the error and of the moves after each kind of step, and the mean move under noise."""
        (a, b, c, d), order, tracked = self._system, self.model.order, np.flatnonzero(weights)
        width, count = d.shape
        laws = {each: self._law(*each, weights) for each in {each[:2] for each in candidates}}
        filters = {noise: self.steady_filter(noise)[1] for noise in _LOAD_NOISES}
        law = np.array([laws[each[:2]] for each in candidates])
        gain = np.array([filters[each[2]] for each in candidates])
        rate = np.array([each.offset_rate for each in candidates])[:, None, None]

        # One column for each plant and step, and a last one for noise alone.
        setpoints, loads = np.vsplit(
            np.eye(width + count)[:, [*tracked[:3], *range(width, width + min(count, 3))]], [width]
        )
        kinds = setpoints.shape[1]
        setpoints, loads = (np.pad(np.tile(each, len(_PLANTS)), ((0, 0), (0, 1))) for each in (setpoints, loads))
        factors, is_late = (np.append(np.repeat(each, kinds), each[0]) for each in zip(*_PLANTS, strict=True))
        noises = (
            np.random.default_rng(0).normal(size=(rows, width, 1)) * self._noise[:, None] * np.eye(len(factors))[-1]
        )
        plant, estimate = np.zeros((2, len(candidates), len(a), len(factors)))
        offset = np.zeros((len(candidates), width, len(factors)))
        action = np.zeros((len(candidates), count, len(factors)))
        errors, travel, sparse = np.zeros(offset[:, 0].shape), np.zeros(action.shape), csr_array(a)

        def moved(states: Matrix) -> Matrix:
            return (sparse @ states.swapaxes(0, 1).reshape(len(a), -1)).reshape(len(a), len(states), -1).swapaxes(0, 1)

        with np.errstate(over="ignore", invalid="ignore"):
            for noise in noises:
                before = action
                action = law @ np.concatenate([estimate, gain @ offset, offset - setpoints, action], axis=1)
                acting = factors * np.where(is_late, before, action) + loads
                outputs, plant = c @ plant + d @ acting, moved(plant) + b @ acting
                innovation, estimate = outputs + noise - c @ estimate - d @ action, moved(estimate) + b @ action
                estimate[:, :order] += gain @ innovation
                offset += rate * (innovation - offset)
                errors += np.sqrt(weights) @ np.abs(outputs - setpoints)
                travel += np.abs(action - before)
        steps = (each[:, :-1].reshape(len(candidates), len(_PLANTS), kinds) for each in (errors, travel.sum(axis=1)))
        return *steps, travel[..., -1] / rows  # type: ignore[return-value]
