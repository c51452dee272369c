"""Choosing a model's dead times, order and network, by its free simulation of rows that it was not fitted to.

1. Subspace models of each order, with and without dead times, are refined into linear models.
2. The most promising get a small network, and the best of those is fitted again from several random starts.
3. Those fits disagree where the logs say little. So one model is fitted to the mean of their simulations.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from reverie.identification.effort import Effort
from reverie.identification.least_squares import Problem, count_weights
from reverie.identification.scoring import Scorer
from reverie.identification.series import Series, Units, Windows, cut_windows
from reverie.identification.state_space import StateSpace
from reverie.identification.subspace import Subspace, dead_times

_ORDERS, _WIDTH, _MOST_WEIGHTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16), 16, 900
_FIRST_HORIZON, _USUAL_HORIZON, _SETTLED_HORIZON, _LONGEST_HORIZON = 16, 256, 1024, 32_768
# Ratios of errors.
_SURELY_LOWER, _CLEARLY_LOWER, _INPUT_PENALTY, _NEAR, _FAR_BEHIND = 0.85, 0.97, 1.3, 1.4, 2.0
_FEWEST_MEMBERS, _MOST_MEMBERS, _SHORT_ROWS = 3, 20, 3000
# The shares of the effort at which each stage ends.
_ORDERS_END, _LINEAR_END, _SIZES_END, _MEMBERS_END, _AVERAGE_END = 0.08, 0.15, 0.4, 0.75, 0.9
_SHARE_BEFORE_REFIT = 0.55


class Scored(NamedTuple):
    error: float
    model: StateSpace


class Identified(NamedTuple):
    linear: Scored
    residual: Scored | None

    @property
    def best(self) -> Scored:
        is_better = self.residual and self.residual.error < _CLEARLY_LOWER * self.linear.error
        return self.residual if self.residual and is_better else self.linear


@dataclass(eq=False)
class _Trial:
    best: Scored
    horizon: int = _FIRST_HORIZON
    """Of the windows that the best weights were fitted in."""
    start: StateSpace | None = None
    """The linear model that it grew from."""

    @property
    def error(self) -> float:
        return self.best.error


class Search:
    def __init__(
        self, logs: Sequence[Series], held_out: Sequence[Series], units: Units, rng: np.random.Generator
    ) -> None:
        self._logs, self._units, self._rng = list(map(units.standardise, logs)), units, rng
        self._rows, width = sum(len(each.outputs) for each in logs), len(units.output_mean)
        self._plain = Subspace(self._logs, units, np.zeros((width, len(units.input_mean)), int))

        # A simulation must last until the plant has settled, but not past where every forecast is lost.
        orders = sorted({min(self._plain.largest_order, each) for each in (width, 2 * width, 4 * width + 4)})
        models = [model for order in orders for model in self._plain.models(order)]
        slowest = max(np.abs(np.linalg.eigvals(each.linear[: each.order, : each.order]) + 1).max() for each in models)
        settled = int(np.clip(16 / max(1 - slowest, 1e-9), 256, _LONGEST_HORIZON))
        held_out = list(map(units.standardise, held_out))
        longest = min(max(len(each.outputs) for each in logs), settled)
        reach = Scorer(held_out, self._logs, longest).reach(each.forecast for each in models)
        self._longest = min(longest, max(reach, 32))
        self.scorer = Scorer(held_out, self._logs, self._longest)
        self._held_out, self._is_short = held_out, bool(held_out) and self._rows < _SHORT_ROWS
        self._leaders: list[_Trial] = []

    def score(self, model: StateSpace) -> Scored:
        for windows in self.scorer.windows:
            self._effort.count(model, windows)
        return Scored(self.scorer(model.forecast), model)

    def run(
        self,
        effort: Effort,
        periods: Float[np.ndarray, " outputs"],
        order: int = 0,
        is_linear: bool = False,
        earlier: StateSpace | None = None,
    ) -> Identified:
        """`periods` has a full turn for each output that is an angle, and 0 for others. An order of 0 is chosen."""
        self._effort, self._periods, share = effort, periods, 1 / _LINEAR_END if is_linear else 1
        trials = self._linear_trials(order, share * _ORDERS_END)
        inherited = [_Trial(self.score(earlier))] if earlier and order in (0, earlier.order) else []
        trials += [each for each in inherited if not each.best.model.width]
        # Only an integrator lets an angle turn on past the turns that the logs show.
        turning = [each for each in trials if each.best.model.integrators >= np.count_nonzero(periods)]
        starts = _promising(turning or trials)
        for trial, until in self._effort.shared(starts, share * _LINEAR_END):
            self._advance(trial, 15, until)
        if self._is_short:
            # A state that short logs hardly need lets a network fit their noise.
            needed = _simplest(starts, _SURELY_LOWER).best.model.order
            starts = [each for each in starts if each.best.model.order <= needed]
        linear = self._finished(_simplest(trials).best)
        if is_linear:
            return Identified(linear, None)
        trials = [each for each in inherited if each.best.model.width]
        kinds = itertools.product(
            (True, False), [self._finished(each.best).model.with_starting_gains() for each in starts]
        )
        grown = (self._with_network(start, _WIDTH, is_affine) for is_affine, start in kinds)
        trials += filter(None, grown)
        residual = self._residual(trials, linear.error)
        return Identified(linear, residual and self._finished(residual))

    def _linear_trials(self, order: int, until: float) -> list[_Trial]:
        """Subspace models, of which the smaller are refined until larger ones stop helping."""
        delays, trials = dead_times(self._logs), list[_Trial]()
        subspaces = [self._plain, *([Subspace(self._logs, self._units, delays)] if delays.max() > 0 else [])]
        for subspace in subspaces:
            orders = [order] if order else [*_ORDERS, len(delays), 2 * len(delays)]
            for size in sorted({min(size, subspace.largest_order) for size in orders}):
                trials.append(_Trial(min(map(self.score, subspace.models(size)), key=lambda scored: scored.error)))
                counts = range(1, min(len(delays), 3) + 1) if size <= 2 * len(delays) + 2 or order else ()
                integrating = [self.score(model) for count in counts if (model := subspace.model(size, count))]
                trials += [_Trial(min(integrating, key=lambda scored: scored.error))] if integrating else []
        trials.sort(key=lambda each: _size(each.best.model))
        lowest, misses, bar = math.inf, 0, min(each.error for each in trials)
        for trial in (each for each in trials if each.error < 4 * bar):
            self._advance(trial, 5, until, _USUAL_HORIZON)
            misses = 0 if trial.error < _CLEARLY_LOWER * lowest or lowest > 1.2 * bar else misses + 1
            lowest = min(lowest, trial.error)
            if misses > len(subspaces):
                break
        return trials

    def _with_network(self, model: StateSpace, width: int, is_input_affine: bool) -> _Trial | None:
        """It adds nothing yet, and is narrower where there would be too many weights. None if there is no room.

        Each angle also gets a sine and a cosine of its linear forecast.
        """
        periods, room = self._periods, min(_MOST_WEIGHTS, self._rows // 4) - count_weights(model)
        if (width := min(width, room // sum(model.linear.shape) - 2 * int(np.count_nonzero(periods)))) < 2:
            return None
        size, units, waves = model.linear.shape[1], self._units, []
        one = np.eye(size)[-1]
        for index in np.flatnonzero(periods):
            angle = model.linear[model.order + index] * units.output_std[index] + one * units.output_mean[index]
            waves += [angle * math.tau / periods[index] + one * shift for shift in (0, math.pi / 2)]
        hidden = np.vstack([*waves, self._rng.normal(size=(width, size)) / np.sqrt(size)])
        grown = replace(model, hidden=hidden, output=np.zeros((len(model.linear), len(hidden))), sines=len(waves))
        grown = replace(grown, is_input_affine=is_input_affine)
        return _Trial(
            Scored(math.inf, replace(grown, hidden=hidden * grown.free[1])),
            64 if self._longest >= _USUAL_HORIZON else _FIRST_HORIZON,
            model,
        )

    def _residual(self, trials: list[_Trial], bar: float) -> Scored | None:
        share = _SHARE_BEFORE_REFIT if self._is_short else 1.0
        for trial, until in self._effort.shared(trials, _SIZES_END * share):
            self._advance(trial, 20, until, _USUAL_HORIZON)
        if not (trials := sorted((each for each in trials if math.isfinite(each.error)), key=_wary_error)):
            return None
        # On short logs, an average can win where no single fit does.
        if trials[0].error > _CLEARLY_LOWER * bar and not self._is_short:
            self._advance(trials[0], 25, _MEMBERS_END, _USUAL_HORIZON)
            if trials[0].error > _CLEARLY_LOWER * bar:
                return trials[0].best
        self._leaders = [each for each in trials[:3] if _wary_error(each) < _NEAR * _wary_error(trials[0])]
        members = self._restarts(list(self._leaders), _MEMBERS_END * share)
        best, typical = members[0], members[len(members) // 4]
        student = max((each.best.model for each in [best, *self._leaders]), key=lambda model: model.order)
        mean = self._averaged(student, members, _AVERAGE_END * share)
        # The best of several scores is partly luck, and most of all where few rows are held out.
        if mean and mean.error < _NEAR * (typical if self._is_short else best).error:
            if self._longest <= _SETTLED_HORIZON:
                return mean
            best = _Trial(mean)
        best.horizon = self._longest
        self._advance(best, 30, share)
        return best.best

    def refitted(self, model: StateSpace) -> StateSpace | None:
        """Short logs cannot spare the held-out rows. So once those have chosen a network, it is fitted to them too."""
        if not self._is_short:
            return None
        self._logs = [*self._logs, *self._held_out]
        self._rows = sum(len(each.outputs) for each in self._logs)
        self.scorer, scorer = Scorer([], self._logs, self._longest), self.scorer
        mean = self._averaged(model, self._restarts([], _AVERAGE_END), 1.0)
        final, self.scorer = mean and self._finished(mean).model, scorer
        return final

    def _restarts(self, members: list[_Trial], until: float) -> list[_Trial]:
        """Those members and more of the leaders' kinds, but for any that are far behind. The best comes first."""
        kinds = [(each.start, each.best.model.is_input_affine) for each in self._leaders if each.start]
        for number, (start, is_input_affine) in zip(range(_MOST_MEMBERS), itertools.cycle(kinds)):
            if self._effort.used >= until:
                break
            # Long logs can tell whether a wider network is needed.
            width = 2 * _WIDTH if number == 1 and not self._is_short else _WIDTH
            if trial := self._with_network(start, width, is_input_affine):
                self._advance(trial, 25, until, _USUAL_HORIZON)
                members.append(trial)
        members = sorted((each for each in members if math.isfinite(each.error)), key=lambda each: each.error)
        return [each for each in members if each.error <= _FAR_BEHIND * members[len(members) // 4].error]

    def _averaged(self, model: StateSpace, members: Sequence[_Trial], until: float) -> Scored | None:
        """Fitted to their mean, both under the logged inputs and under those of other windows."""
        if len(members) < _FEWEST_MEMBERS or self._effort.used >= until:
            return None
        windows = self._windows(model, min(self._longest, _USUAL_HORIZON), repeats=12)
        count, is_seen = windows.is_seen.shape[1], windows.is_seen[..., None]
        others = np.where(np.arange(count) % 2, self._rng.permutation(count), np.arange(count))
        windows = windows._replace(inputs=np.where(is_seen, windows.inputs, windows.inputs[:, others]))
        forecasts = np.sort([each.best.model.forecast(windows) for each in members], axis=0)
        # The extremes are left out, as one member that runs away would spoil the mean.
        trim = len(members) // 4
        mean = forecasts[trim : len(members) - trim].mean(axis=0)
        is_tame = np.cumsum(~(np.abs(mean) < 1.5 * np.abs(windows.outputs).max(axis=(0, 1))).all(axis=-1), axis=0) == 0
        outputs = np.where(is_seen, windows.outputs, np.where(is_tame[..., None], mean, 0))
        windows = windows._replace(outputs=outputs, is_scored=windows.is_scored & is_tame)
        # These targets have no noise, so the prior may be weak.
        return self.score(self._descend(model, windows, 50 * self._rows, 60, until))

    def _advance(self, trial: _Trial, steps: int, until: float, longest: int = _LONGEST_HORIZON) -> None:
        """Fit in ever longer windows. Short ones have fewer local minima, and long ones punish drift."""
        model, longest = trial.best.model, min(longest, self._longest)
        horizons = [each for each in (16, 64, _USUAL_HORIZON) if trial.horizon <= each < 0.7 * longest] + [longest]
        for horizon, end in self._effort.shared(horizons if count_weights(model) <= _MOST_WEIGHTS else [], until):
            model = self._descend(model, self._windows(model, horizon), self._rows, steps, end)
            if (scored := self.score(model)).error < _CLEARLY_LOWER * trial.error:
                trial.horizon = horizon
            # Of two fits that score alike, the later one has seen more.
            if scored.error < 1.01 * trial.error:
                trial.best = scored

    def _descend(self, model: StateSpace, windows: Windows, rows: int, steps: int, until: float) -> StateSpace:
        problem, stalls = Problem(model, windows, rows), 0
        for _ in range(steps):
            stalls = stalls + 1 if (fall := problem.improve()) < 1e-3 else 0
            self._effort.count(model, windows, has_derivatives=True)
            if not fall or stalls == 3 or self._effort.used >= until:
                break
        return problem.model

    def _windows(self, model: StateSpace, horizon: int, repeats: int = 5) -> Windows:
        """Contexts are of many lengths, so that the filter is right both early and late."""
        rows = min(repeats * self._rows, max(6000, 100 * count_weights(model)), 30_000)
        count = int(np.clip(rows // (horizon + 30), min(repeats * self._rows // horizon + 2, 10), 400))
        contexts = np.exp(self._rng.uniform(np.log(8), np.log(np.clip(horizon, 40, 200)), count)) + model.longest_delay
        return cut_windows(self._logs, contexts.astype(int), horizon, self._rng.uniform())

    def _finished(self, scored: Scored) -> Scored:
        """With standardised states, its noise measured, and a filter that stays stable past its training windows."""
        windows = cut_windows(self._logs, np.ones(16, int), 2000, 0.5)
        is_real = windows.is_seen | windows.is_scored
        settled = min(len(is_real) // 3, 50)

        def measured(model: StateSpace, rows: slice = slice(settled, None)) -> StateSpace:
            errors = (model.forecast(windows._replace(is_seen=is_real)) - windows.outputs)[rows][is_real[rows]]
            return replace(model, noise=np.sqrt(np.mean(np.fmin(np.abs(errors), 1e3) ** 2, axis=0)))

        own = measured(scored.model.whitened(windows))
        # Gains that were learned on short contexts may diverge later. Kalman's, for the noise before that, cannot.
        kalman = measured(own, slice(settled // 2, settled + 1)).with_starting_gains()
        stable = measured(replace(own, gains=np.concatenate([own.gains[:settled], kalman.gains[-1:]])))
        return self.score(stable) if np.any(own.noise > 3 * stable.noise) else scored._replace(model=own)


def _promising(trials: list[_Trial]) -> list[_Trial]:
    """The best of each of the three simplest kinds that are not far behind, and the best of all.

    A linear model spends states on what a network does better.
    """
    best = _simplest(trials)
    fair = sorted((each for each in trials if each.error <= _FAR_BEHIND * best.error), key=lambda each: -each.error)
    kinds = {(each.best.model.order, not each.best.model.integrators): each for each in fair}
    return list(dict.fromkeys([*(kinds[kind] for kind in sorted(kinds)[:3]), best]))


def _simplest(trials: list[_Trial], margin: float = _CLEARLY_LOWER) -> _Trial:
    """The one with the fewest weights, of those that no other clearly beats."""
    lowest = min(each.error for each in trials)
    close = [each for each in trials if margin * each.error <= lowest]
    return min(close, key=lambda each: (_size(each.best.model), each.error))


def _size(model: StateSpace) -> int:
    return count_weights(model) - model.integrators * model.order


def _wary_error(trial: _Trial) -> float:
    """A network that reads the inputs extrapolates worse than the held-out rows show."""
    return trial.error * (1 if trial.best.model.is_input_affine else _INPUT_PENALTY)
