"""Fitting a state-space model to its errors in windows, by Levenberg-Marquardt with exact derivatives."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from reverie.identification.series import SMALLEST_ERROR, Windows
from reverie.identification.state_space import StateSpace

Weights = Float[np.ndarray, " weights"]
Rows = Float[np.ndarray, "time windows columns"]

# The prior costs so much for the length of each column of `hidden` and each row of `output`. Like a group lasso, it
# lets the network ignore what does not matter, and still be steep in what does.
_HIDDEN_DECAY, _OUTPUT_DECAY, _SHORTEST_COLUMN, _SHORTEST_ROW = 0.2, 0.3, 0.1, 0.22
_LEAST_INDEPENDENT_SHARE, _OUTPUT_REACH = 0.02, 0.3
_TRIES, _BLOCK_NUMBERS = 10, 2**16


def count_weights(model: StateSpace) -> int:
    return model.linear.size + model.output.size + model.hidden.size + model.gains[0].size


def moved(model: StateSpace, step: Weights) -> StateSpace:
    """The weights are in the order: each row of [linear, output], hidden, and a change of all the gains."""
    rows, hidden, gain = np.split(step, np.cumsum([model.linear.size + model.output.size, model.hidden.size]))
    linear, output = np.hsplit(rows.reshape(len(model.linear), -1), [model.linear.shape[1]])
    return replace(
        model,
        linear=model.linear + linear,
        output=model.output + output,
        hidden=model.hidden + hidden.reshape(model.hidden.shape),
        gains=model.gains + gain.reshape(model.gains[0].shape),
    )


def _flat(linear: Weights, output: Weights, hidden: Weights, gain: Weights) -> Weights:
    return np.concatenate([np.hstack([linear, output]).ravel(), hidden.ravel(), gain.ravel()])


def derivatives(model: StateSpace, windows: Windows, z: Rows, errors: Rows) -> Iterator[tuple[slice, Rows]]:
    """Those of the forecasts by the weights, as [time, windows, outputs, weights], a few rows at a time.

    The state's derivatives S follow S <- (the step's Jacobian) S + the step's own derivatives by the weights.
    """
    order, size, count, batch = model.order, len(model.linear), count_weights(model), z.shape[1]
    features = z.shape[-1] + model.width
    of_hidden = slice(size * features, size * features + model.hidden.size)
    state, block = np.zeros((batch, order, count)), max(_BLOCK_NUMBERS // (batch * size * count), 1)
    last_seen = windows.is_seen.any(axis=1).sum()
    for start in range(0, len(z), 32 * block):
        span = z[start : start + 32 * block]
        inputs, slopes = np.concatenate([span, model.activate(span @ model.hidden.T)], axis=-1), model.slopes(span)
        on_state = model.linear[:, :order] + slopes @ model.hidden[:, :order] + np.eye(size, order)
        for first in range(0, len(span), block):
            part = slice(first, first + block)
            total = np.zeros((len(span[part]), batch, size, count))
            for row in range(size):
                total[:, :, row, row * features : (row + 1) * features] = inputs[part]
            if model.width:
                own = slopes[part, ..., None] * span[part, :, None, None]
                total[..., of_hidden] = own.reshape(*total.shape[:3], -1)
            for time, (each, jacobian) in enumerate(zip(total, on_state[part], strict=True), start + first):
                each += jacobian @ state
                state = each[:, :order]
                if time < last_seen:
                    is_seen = windows.is_seen[time, :, None]
                    state = state - (is_seen[..., None] * model.gain_at(time)) @ each[:, order:]
                    of_gain = np.eye(order)[:, :, None] * (is_seen * errors[time])[:, None, None]
                    state[..., of_hidden.stop :] += of_gain.reshape(batch, order, -1)
            yield slice(start + first, start + first + len(total)), total[:, :, order:]


class Problem:
    """The negative log posterior: the logs of the mean squared errors, plus a prior on the network.

    Each output and each range of horizons has its own mean, as errors grow with the horizon.
    """

    def __init__(self, model: StateSpace, windows: Windows, rows: int) -> None:
        """`rows` is the length of the logs, which overlapping windows do not add to."""
        self.model, self._windows = model, windows
        self._z, self._errors = self._simulate(model)
        ahead = np.cumsum(windows.is_scored, axis=0)
        groups = np.where(windows.is_scored, np.ceil(np.log(np.maximum(ahead, 16) - 0.5) / np.log(4)), -1)
        groups[windows.is_seen & (np.arange(len(ahead)) > model.starting_rows)[:, None]] = 0
        self._groups = np.where(groups < 0, -1, np.searchsorted(np.unique(groups[groups >= 0]), groups))
        """Rows that are about equally far from the last one seen. Those that do not count are -1."""
        self._counts = np.bincount(self._groups[self._groups >= 0])
        self._shares = np.sqrt(self._counts) / np.sqrt(self._counts).sum()

        with np.errstate(over="ignore", invalid="ignore"):
            scored = np.where(windows.is_scored[..., None], self._errors, 0)
            correlation = np.nan_to_num(np.sum(scored[1:] * scored[:-1]) / (np.sum(scored**2) + 1e-300))
            changes = np.abs(np.diff(self._z[..., : model.order], axis=0))[len(ahead) > 2 :]
            usual = np.clip(np.nan_to_num(np.quantile(changes, 0.8, axis=(0, 1)), nan=1), 1e-5, 1)
        # Errors in a simulation are strongly correlated, so the prior is weighed against far fewer rows than there are.
        independent = np.clip((1 - correlation) / (1 + correlation + 1e-9), _LEAST_INDEPENDENT_SHARE, 1)
        self._independent = max(min(rows, windows.is_scored.sum()) * independent, 1)
        # In units of each state's usual change, a log that is sampled quickly is fitted like a slow one.
        self._reach = np.concatenate([usual, np.full(len(model.noise), _OUTPUT_REACH)])[:, None]
        steepness = np.abs(model.hidden).max(axis=1, initial=1, keepdims=True)
        (linear, hidden), output = model.free, np.ones(model.output.shape)
        self._scale = _flat(
            self._reach * linear, self._reach * output, steepness * hidden, np.ones(model.gains[0].shape)
        )
        self.damping, self.cost = 1e-2, self._cost(model, self._errors)

    def improve(self) -> float:
        """One step. Returns how far the cost fell, which is 0 where no step helps."""
        if not np.isfinite(self.cost):
            return 0.0
        curvature, gradient = self._normal_equations()
        metric = 1 + 1e-4 * np.diag(curvature)
        for _ in range(_TRIES):
            try:
                step = cho_solve(cho_factor(curvature + np.diag(self.damping * metric)), gradient)
            except (LinAlgError, ValueError):
                self.damping *= 10
                continue
            model = moved(self.model, self._scale * step)
            z, errors = self._simulate(model)
            if (fall := self.cost - (cost := self._cost(model, errors))) > 0:
                # Nielsen's rule: the damping falls by as much as the step kept its promise.
                kept = fall / (step @ (gradient + self.damping * metric * step))
                self.damping = max(self.damping * max(0.2, 1 - (2 * min(kept, 1) - 1) ** 3), 1e-9)
                self.model, self._z, self._errors, self.cost = model, z, errors, cost
                return fall
            self.damping *= 5
        return 0.0

    def _simulate(self, model: StateSpace) -> tuple[Rows, Rows]:
        z, forecasts = model.simulate(self._windows)
        return z, self._windows.outputs - forecasts

    def _variances(self, errors: Rows) -> Float[np.ndarray, "groups outputs"]:
        with np.errstate(over="ignore", invalid="ignore"):
            means = [np.mean(errors[self._groups == group] ** 2, axis=0) for group in range(len(self._counts))]
        return np.array(means) + SMALLEST_ERROR**2

    def _prior(self, model: StateSpace) -> tuple[float, Weights]:
        """The prior's cost, and the precision of the Gaussian that touches it at these weights."""
        if model.width == model.sines:
            return 0.0, np.zeros(len(self._scale))
        hidden, output = model.hidden[model.sines :], (model.output / self._reach)[:, model.sines :]
        columns = np.hypot(np.linalg.norm(hidden, axis=0), _SHORTEST_COLUMN)
        rows = np.hypot(np.linalg.norm(output, axis=1, keepdims=True), _SHORTEST_ROW)
        of_hidden, of_output = np.zeros(model.hidden.shape), np.zeros(model.output.shape)
        of_hidden[model.sines :], of_output[:, model.sines :] = _HIDDEN_DECAY / columns, _OUTPUT_DECAY / rows
        cost = 2 * (_HIDDEN_DECAY * columns.sum() + _OUTPUT_DECAY * rows.sum())
        precision = _flat(0 * model.linear, of_output / self._reach**2, of_hidden, 0 * model.gains[0])
        return cost / self._independent, precision / self._independent

    def _cost(self, model: StateSpace, errors: Rows) -> float:
        return float(self._shares @ np.log(self._variances(errors)).sum(axis=1) + self._prior(model)[0])

    def _normal_equations(self) -> tuple[Float[np.ndarray, "weights weights"], Weights]:
        is_scored = self._groups >= 0
        precisions = np.sqrt((self._shares / self._counts)[:, None] / self._variances(self._errors))
        curvature, gradient = np.zeros((len(self._scale),) * 2), np.zeros(len(self._scale))
        waiting: list[Rows] = []
        with np.errstate(over="ignore", invalid="ignore"):
            for times, block in derivatives(self.model, self._windows, self._z, self._errors):
                precision = precisions[self._groups[times][is_scored[times]]]
                rows = (block[is_scored[times]] * precision[..., None]).reshape(-1, len(gradient))
                gradient += (self._errors[times][is_scored[times]] * precision).ravel() @ rows
                waiting.append(rows)
                # One large product is far quicker than many small ones.
                if sum(map(len, waiting)) > 512 or times.stop == len(is_scored):
                    rows, waiting = np.vstack(waiting), []
                    curvature += rows.T @ rows
            model, decay = self.model, self._prior(self.model)[1]
            weights = _flat(model.linear, model.output, model.hidden, model.gains[-1])
            curvature = (curvature + np.diag(decay)) * np.outer(self._scale, self._scale)
            return curvature, (gradient - decay * weights) * self._scale
