"""What a fit's report shows of a plant: a free simulation beside the linear model's, and step responses."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from reverie.control.signals import Signals
from reverie.episode import Episode
from reverie.identification.linear_system import linear_system, resting_point
from reverie.identification.series import Windows
from reverie.identification.signals import series_of
from reverie.identification.state_space import StateSpace, from_json
from reverie.inference.simulation import fit_in_per_cent, simulate, simulated_steps
from reverie.inference.snapshot import Snapshot

if TYPE_CHECKING:
    from reverie.control.controller import Controller

Table = Float[np.ndarray, "rows columns"]
Column = Float[np.ndarray, " size"]

_LONGEST_SIMULATION, _LONGEST_RESPONSE, _MOST_PAIRS, _MOST_CONTROLLED = 2**15, 5000, 36, 4
_TIME_UNITS = {"days": 86_400.0, "hours": 3600.0, "minutes": 60.0, "seconds": 1.0, "milliseconds": 1e-3}


def time_axis(rows: int, seconds_per_row: float | None) -> tuple[float, str]:
    """The length of a row, and its unit."""
    if not seconds_per_row:
        return 1.0, "rows"
    unit = next((name for name, size in _TIME_UNITS.items() if rows * seconds_per_row >= 3 * size), "milliseconds")
    return seconds_per_row / _TIME_UNITS[unit], unit


@dataclass(frozen=True, eq=False)
class FreeRun:
    """The rows after the context, in the data's units."""

    context: int
    seconds_per_row: float | None
    outputs: list[str]
    truth: Table
    mean: Table
    std: Table
    linear: Table | None
    """None where the model is the linear one, or there is none."""
    inputs: dict[str, Column]
    rmse: Column
    coverage: Column

    @staticmethod
    def of(snapshot: Snapshot, signals: Signals, episode: Episode) -> "FreeRun":
        episode = episode.part(0, min(len(episode), _LONGEST_SIMULATION))
        context, found, linear = min(max(snapshot.usual_context, 50), len(episode) // 4), snapshot.identification, None
        run = simulate(snapshot, episode, context)
        series = series_of(snapshot.agent.spec, simulated_steps(snapshot, episode, context))
        if found and found.linear != snapshot.agent.settings.state_space:
            model, is_seen = from_json(found.linear), np.arange(len(series.outputs))[:, None] < context
            inputs, outputs = (each[:, None] for each in model.units.standardise(series))
            linear = model.forecast(Windows(inputs, outputs, is_seen, ~is_seen))[context:, 0]
            linear = (linear * model.units.output_std + model.units.output_mean)[:, signals.output_places]
        inputs = series.inputs[context:, signals.input_places]
        inputs[:, : len(signals.actions)] = snapshot.env_spec.action_codec.from_agent(
            inputs[:, : len(signals.actions)]
        ).reshape(len(inputs), -1)
        truth, mean, std = (
            np.column_stack([rows.reshape(len(rows), -1) for rows in each.values()])
            for each in (run.truth, run.observations, run.observations_std)
        )
        rmse, coverage = (np.concatenate(list(map(np.ravel, each.values()))) for each in (run.rmse, run.coverage))
        named = dict(zip([*signals.actions, *signals.disturbances], inputs.T, strict=True))
        return FreeRun(
            context, snapshot.env_spec.seconds_per_row, signals.outputs, truth, mean, std, linear, named, rmse, coverage
        )

    @property
    def fits(self) -> Column:
        return fit_in_per_cent(self.truth, self.mean)

    @property
    def linear_fits(self) -> Column | None:
        return None if self.linear is None else fit_in_per_cent(self.truth, self.linear)


@dataclass(frozen=True, eq=False)
class Responses:
    inputs: list[str]
    outputs: list[str]
    seconds_per_row: float | None
    curves: Float[np.ndarray, "rows outputs inputs"]
    """In the data's units. Row k is what the step has done after k + 1 rows."""
    sizes: Float[np.ndarray, "outputs inputs"]
    """The peak of each, in standard deviations of both signals."""
    is_unstable: bool

    @staticmethod
    def of(model: StateSpace, signals: Signals) -> "Responses":
        state, inputs, _ = resting_point(model, len(signals.actions))
        system = linear_system(model, state, inputs, has_feedthrough=True)
        poles = np.abs(np.linalg.eigvals(system.A[: model.order, : model.order]))
        moving = np.abs(np.log(np.maximum(poles[np.abs(poles - 1) > 1e-9], 1e-9)))
        rows = int(
            np.clip(
                3 / np.log(poles.max()) if poles.max() > 1.001 else 7 / moving.min(initial=1), 20, _LONGEST_RESPONSE
            )
        )
        curves = system.step_responses(rows + model.longest_delay)
        # A slow pole that hardly shows must not stretch the chart.
        is_moving = np.any(np.abs(curves - curves[-1]) > 0.005 * np.abs(curves).max(), axis=(1, 2))
        curves = curves[: max(int(1.3 * np.flatnonzero(is_moving).max(initial=0)), 20)]
        names = [*signals.actions, *signals.disturbances]
        scale = model.units.output_std[:, None] / model.units.input_std
        return Responses(
            names,
            signals.outputs,
            signals.env_spec.seconds_per_row,
            curves * scale,
            np.abs(curves).max(axis=0),
            poles.max() > 1.001,
        )

    def lines(self) -> Iterator[list[str]]:
        length, unit = time_axis(len(self.curves), self.seconds_per_row)
        for column, row in list(np.ndindex(self.sizes.T.shape))[:_MOST_PAIRS]:
            curve, names = self.curves[:, row, column], [self.inputs[column], self.outputs[row]]
            if self.sizes[row, column] <= max(0.01 * self.sizes[row].max(), 1e-6):
                yield [*names, "about 0", "", ""]
                continue
            slopes = np.abs(np.diff(curve, prepend=0))
            start = int(
                np.argmax(slopes > 0.1 * (slopes[: len(slopes) // 3].max() if self.is_unstable else slopes.max()))
            )
            dead_time, tail = f"{start * length:.3g} {unit}", abs(curve[-1] - curve[-len(curve) // 5])
            if self.is_unstable:
                yield [*names, "none: it is unstable", dead_time, ""]
            elif tail > 0.1 * np.abs(curve).max():
                yield [*names, f"{(curve[-1] - curve[-2]) / length:.3g} per {unit[:-1]}: it integrates", dead_time, ""]
            else:
                rise = int(np.argmax(curve * np.sign(curve[-1]) >= (1 - np.exp(-1)) * abs(curve[-1])) + 1 - start)
                yield [*names, f"{curve[-1]:.3g}", dead_time, f"{max(rise, 0) * length:.3g} {unit}"]


def default_controller(model: StateSpace, signals: Signals) -> "Controller | None":
    """Of as many observations as there are actions, from the first. None for large plants, and for switches."""
    from reverie.control.controller import Controller
    from reverie.control.options import Options

    if len(signals.actions) > _MOST_CONTROLLED or signals.env_spec.action_codec.switches:
        return None
    return Controller(model, signals, Options(signals.outputs[: len(signals.actions)]))
