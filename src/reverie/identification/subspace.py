"""Linear regressions on a log's past: its dead times, its timing, and a first state-space model.

The past of a signal is its last few values and a bank of first-order lags. So a few numbers span every time scale.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from scipy.signal import lfilter

from reverie.identification.series import SMALLEST_ERROR, Series, Table, Units
from reverie.identification.state_space import StateSpace, delayed

_MOST_RECENT, _ROWS_PER_WEIGHT, _MOST_WEIGHTS = 12, 8, 600
_LONGEST_DELAY, _MOST_PAIRS, _MOST_ROWS = 150, 40, 4000
# A regressor must raise the log likelihood by so much to count as real, and cut the variance by this share.
_CLEAR_EVIDENCE, _CLEAR_SHARE = 15.0, 0.01
# Below this share of an input's variance left unexplained by earlier outputs, the log is of a closed loop.
_OPEN_LOOP_SHARE, _BOUND_SHARE = 0.95, 1e-3
_NEAR_INTEGRATOR = 0.005


class Past:
    """Which recent values and lags stand for a signal's past."""

    def __init__(self, logs: Sequence[Series], signals: int, most_recent: int = _MOST_RECENT) -> None:
        lengths = [len(each.outputs) for each in logs]
        size = max(min(sum(lengths) // _ROWS_PER_WEIGHT, _MOST_WEIGHTS) // signals, 1)
        usual = float(np.average(lengths, weights=lengths))
        time_constants = [each for each in 3.0 ** np.arange(1, 7) if each <= usual / 10][: size // 2]
        self.poles = np.exp(-1 / np.array(time_constants))
        self.recent = int(np.clip(min(size - len(self.poles), usual // 8), 1, most_recent))
        self.size = self.recent + len(self.poles)

    def of(self, table: Table) -> Float[np.ndarray, "rows columns size"]:
        """Up to each row and including it. Before the first row, the signals are taken to have been constant."""
        recent = [table[np.maximum(np.arange(len(table)) - lag, 0)] for lag in range(self.recent)]
        lags = [table[0] + lfilter([1 - pole], [1, -pole], table - table[0], axis=0) for pole in self.poles]
        return np.stack(recent + lags, axis=-1)

    def advance(
        self, past: Float[np.ndarray, "*batch size"], values: Float[np.ndarray, "*batch"]
    ) -> Float[np.ndarray, "*batch size"]:
        lags = self.poles * past[..., self.recent :] + (1 - self.poles) * values[..., None]
        return np.concatenate([values[..., None], past[..., : self.recent - 1], lags], axis=-1)

    def rows(self, tables: Sequence[Float[np.ndarray, "rows ..."]], lag: int = 0) -> Table:
        """Those rows of each episode that have a past, or the rows `lag` before them, flattened."""
        places = (np.maximum(np.arange(self.recent, len(each)) - lag, 0) for each in tables)
        rows = np.concatenate([each[at] for each, at in zip(tables, places, strict=True)])
        return rows.reshape(len(rows), -1)


def regress(inputs: Table, targets: Table) -> Table:
    return _solve(inputs.T @ inputs, inputs.T @ targets)


def _solve(gram: Table, products: Float[np.ndarray, "columns ..."]) -> Float[np.ndarray, "columns ..."]:
    return np.linalg.solve(gram + np.diag(1e-11 * np.diag(gram) + 1e-12), products)


def _residuals(targets: Table, *regressors: Table) -> Table:
    inputs = np.hstack([*regressors, np.ones((len(targets), 1))])
    return targets - inputs @ regress(inputs, targets)


def _variance(residuals: Table) -> Float[np.ndarray, " columns"]:
    return np.mean(residuals**2, axis=0) + SMALLEST_ERROR**2


def _is_clear(before: Table, after: Table, rows: int) -> bool:
    fall = np.log(before / after)
    return bool(np.any(fall > max(2 * _CLEAR_EVIDENCE / rows, _CLEAR_SHARE)))


def actions_lead(logs: Sequence[Series], actions: int) -> bool:
    """Whether a row's outputs already show the actions of that row: through feedthrough, or as those are logged late.

    Under feedback, the actions of a row answer its outputs, which would look the same. Such a log is taken as it is.
    """
    past = Past(logs, logs[0].inputs.shape[1] + logs[0].outputs.shape[1])
    inputs, outputs = [past.of(each.inputs) for each in logs], [past.of(each.outputs) for each in logs]
    rows = sum(max(len(each) - past.recent, 0) for each in inputs)
    if rows < _ROWS_PER_WEIGHT * (inputs[0][0].size + outputs[0][0].size):
        return False
    table = [each.outputs for each in logs]
    coming = past.rows(inputs)[:, : actions * past.size : past.size]
    present = past.rows(table, 1)
    following = past.rows(table)
    earlier_inputs, earlier_outputs = past.rows(inputs, 1), past.rows(outputs, 2)
    residuals = _residuals(np.hstack([coming, present, following]), earlier_inputs, earlier_outputs)
    moves, errors, later_errors = np.hsplit(residuals, [actions, actions + present.shape[1]])
    by_chance = 1 - earlier_outputs.shape[1] / (rows - earlier_inputs.shape[1])
    is_open = np.all(_variance(moves) > _OPEN_LOOP_SHARE * by_chance * _variance(_residuals(coming, earlier_inputs)))
    if not (is_open and _is_clear(_variance(errors), _variance(_residuals(errors, moves)), rows)):
        return False
    if np.mean(np.diff(coming, axis=0) == 0) > 0.5:
        return True
    # Actions that always move may answer noise. Feedback then opposes the response that follows, or has no free part.
    now, later = (
        moves.T @ each / np.sqrt(np.outer(_variance(moves), _variance(each))) for each in (errors, later_errors)
    )
    is_bound = np.any(_variance(_residuals(coming, present)) < _BOUND_SHARE * np.var(coming, axis=0))
    return bool(np.sum(now * later) > 0 and not is_bound)


def dead_times(logs: Sequence[Series]) -> Int[np.ndarray, "outputs inputs"]:
    """For each pair, the delay of the input that best explains the output. It is -1 where none clearly does."""
    count, width = logs[0].inputs.shape[1], logs[0].outputs.shape[1]
    delays = np.zeros((width, count), int)
    longest = min(max(len(each.outputs) for each in logs) // 8, _LONGEST_DELAY)
    if delays.size > _MOST_PAIRS or not longest:
        return delays
    past = Past(logs, count + 1, most_recent=1)
    own = Past(logs, count + 1, most_recent=6)
    past_inputs = np.concatenate([past.of(each.inputs) for each in logs])
    past_outputs = np.concatenate([own.of(each.outputs) for each in logs])
    first = np.repeat(np.cumsum([0] + [len(each.outputs) for each in logs[:-1]]), [len(each.outputs) for each in logs])
    rows = np.flatnonzero(np.arange(len(first)) - first >= own.recent)
    rows = rows[:: -(-len(rows) // _MOST_ROWS)]

    def regressors(index: int, delay: int) -> Table:
        return past_inputs[np.maximum(rows - delay, first[rows]), index]

    for output in range(width):
        target, known = past_outputs[rows, output, :1], [past_outputs[rows - 1, output], np.ones((len(rows), 1))]
        for _, index in itertools.product(range(1 + (count > 1)), range(count)):
            others = [regressors(other, max(delays[output, other], 0)) for other in range(count) if other != index]
            basis = np.linalg.qr(np.hstack(known + others))[0]
            rest, variances = target - basis @ (basis.T @ target), []
            for delay in range(longest + 1):
                columns = regressors(index, delay)
                columns = columns - basis @ (basis.T @ columns)
                variances.append(_variance(rest - columns @ regress(columns, rest)))
            best = min(variances)
            # Too long a delay loses the start of a response, and too short a one costs only a state.
            close = np.log(np.ravel(variances) / best) * len(rows) / 2 < 2
            delays[output, index] = np.argmax(close) if _is_clear(_variance(rest), best, len(rows)) else -1
    return delays


def taps_for(delays: Int[np.ndarray, "outputs inputs"]) -> Int[np.ndarray, "taps 2"]:
    """Every input gets at least one, as it may act in ways that no linear regression sees."""
    each_input = (sorted(set(column.tolist()) - {-1}) or [0] for column in delays.T)
    return np.array([(index, delay) for index, found in enumerate(each_input) for delay in found])


class Subspace:
    """States for models of any order, as in predictor-based subspace identification (Chiuso, 2007).

    A long autoregression forecasts where the outputs go if the inputs stay at their means. The states are the
    principal components of those forecasts. This stays right for logs that were taken under feedback.
    """

    def __init__(self, logs: Sequence[Series], units: Units, delays: Int[np.ndarray, "outputs inputs"]) -> None:
        taps, width = taps_for(delays), len(delays)
        self._units, self._taps = units, taps
        tapped = [delayed(each.inputs, taps) for each in logs]
        past = Past(logs, len(taps) + width)
        signals = [np.hstack([each.outputs, inputs[:, :-1]]) for each, inputs in zip(logs, tapped, strict=True)]
        pasts = [past.of(each) for each in signals]
        before, after = past.rows(pasts, 1), past.rows(pasts)
        self._inputs, self._outputs = past.rows(tapped), past.rows([each.outputs for each in logs])
        regressors = np.hstack([before, self._inputs])
        gram, weights = regressors.T @ regressors, np.zeros((regressors.shape[1], width))
        for output, products in enumerate(self._outputs.T @ regressors):
            # Two taps of one input share their past, so each output reads only its own.
            own = np.maximum(delays[output], 0)[taps[:, 0]] == taps[:, 1]
            others = np.arange(width) == output if len(taps) > delays.shape[1] else np.ones(width, bool)
            used = np.concatenate([np.repeat(np.concatenate([others, own]), past.size), own, [True]])
            weights[used, output] = _solve(gram[np.ix_(used, used)], products[used])
        weights = weights[: before.shape[1]]

        # Forecasts are linear in the past, so those from each of its axes give all others.
        mean = before.mean(axis=0)
        covariance = before.T @ before / len(before) - np.outer(mean, mean)
        axes, forecasts = np.eye(len(mean)).reshape(len(mean), -1, past.size), []
        horizon = int(np.clip(max(map(len, signals)) // 10, 8, 64))
        for ahead in range(1, horizon + 1):
            forecast = axes.reshape(len(mean), -1) @ weights
            axes = past.advance(axes, np.pad(forecast, ((0, 0), (0, len(taps)))))
            # Each time scale counts alike, and an unstable plant's far forecasts count no more than its near ones.
            spread = np.sqrt(np.maximum(np.sum(forecast * (covariance @ forecast), axis=0), 1))
            forecasts.append(forecast / spread / np.sqrt(ahead))
        forecast = np.hstack(forecasts)
        variances, directions = np.linalg.eigh(forecast.T @ covariance @ forecast)
        kept = np.flatnonzero(variances > max(1e-9 * variances[-1], 1e-20))[::-1]
        to_state = forecast @ directions[:, kept] / np.sqrt(variances[kept]) if len(kept) else np.zeros((len(mean), 1))
        self.largest_order = min(to_state.shape[1], 64)
        self._before, self._after = ((each - mean) @ to_state[:, : self.largest_order] for each in (before, after))

    def model(self, order: int, integrators: int = 0) -> StateSpace | None:
        """By least squares. None if it does not have so many poles near 1."""
        states, after, width = self._before[:, :order], self._after[:, :order], self._outputs.shape[1]
        if integrators:
            poles, modes = np.linalg.eig(regress(np.hstack([states, self._inputs]), after - states)[:order].T)
            slowest = np.argsort(np.abs(poles))[:integrators]
            if integrators > order or np.abs(poles[slowest]).max() > _NEAR_INTEGRATOR:
                return None
            basis = np.linalg.svd(np.hstack([modes[:, slowest].real, modes[:, slowest].imag]))[0]
            states, after = states @ basis, after @ basis
        z, targets = np.hstack([states, self._inputs]), np.hstack([after - states, self._outputs])
        linear = regress(z, targets).T
        linear[:order, :integrators] = 0
        linear[:order, integrators:] = regress(z[:, integrators:], targets[:, :order]).T
        errors = targets - z @ linear.T
        gain, noise = regress(errors[:, order:], errors[:, :order]).T, errors[:, order:].std(axis=0)
        hidden, output = np.zeros((0, z.shape[1])), np.zeros((order + width, 0))
        model = StateSpace(self._units, self._taps, linear, hidden, output, gain[None], noise, 0, integrators)
        return model.with_starting_gains()

    def models(self, order: int) -> Iterator[StateSpace]:
        """Also the mirror image of an unstable model, as its instability may be an artefact of the lower order."""
        model = self.model(order)
        assert model
        yield model
        poles, modes = np.linalg.eig(np.eye(order) + model.linear[:order, :order])
        if np.abs(poles).max() > 1:
            stable = model.linear.copy()
            mirrored = modes * (poles / np.maximum(np.abs(poles), 1) ** 2) @ np.linalg.pinv(modes)
            stable[:order, :order] = mirrored.real - np.eye(order)
            yield replace(model, linear=stable).with_starting_gains()
