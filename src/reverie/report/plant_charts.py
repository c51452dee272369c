"""The charts of a plant: a free simulation, step responses and a closed loop."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from reverie.control.controller import Controller
from reverie.control.trial import Trial
from reverie.inference.simulation import LEVEL
from reverie.report.charts import BLUE, CONTEXT_SHADE, INK, ORANGE, figure_of, printable, svg_of
from reverie.report.plant import Column, FreeRun, Responses, time_axis

_MOST_SIGNALS, _MOST_POINTS, _MOST_ZOOMED_ROWS = 4, 1500, 200


def free_run(run: FreeRun) -> bytes:
    """On the left all rows, and on the right those around the first output's largest error."""
    rows, outputs, inputs = len(run.truth), run.outputs[:_MOST_SIGNALS], list(run.inputs.items())[:_MOST_SIGNALS]
    (length, unit), errors = time_axis(rows, run.seconds_per_row), run.truth - run.mean
    times, size = (run.context + np.arange(rows)) * length, int(np.clip(rows // 6, min(rows, 10), _MOST_ZOOMED_ROWS))
    first = int(np.clip(np.argmax(np.abs(errors[:, 0])) - size // 2, 0, rows - size))
    heights = [2.0, 1.0] * len(outputs) + [1.0] * len(inputs)
    figure = Figure((10.0, 0.6 + 0.95 * sum(heights)), layout="tight")
    panels = figure.subplots(len(heights), 2, sharex="col", width_ratios=[3, 1], height_ratios=heights)
    for side, part in zip(panels.T, (slice(None), slice(first, first + size)), strict=True):
        for place, (shown, residuals) in enumerate(side[: 2 * len(outputs)].reshape(-1, 2)):
            truth, reach = run.truth[part, place], ndtri(0.5 + LEVEL / 2) * run.std[part, place]
            _line(shown, times[part], truth, color=INK, label="truth")
            if run.linear is not None:
                _line(shown, times[part], run.linear[part, place], color=BLUE, label="linear model")
            _line(shown, times[part], run.mean[part, place], color=ORANGE, label="model")
            # A simulation that runs away must not flatten the truth.
            (low, high), margin = shown.get_ylim(), 0.5 * np.ptp(truth) + 1e-6 * np.abs(truth).max() + 1e-30
            shown.set_ylim(max(low, truth.min() - margin), min(high, truth.max() + margin))
            few = slice(None, None, -(-len(reach) // _MOST_POINTS))
            residuals.fill_between(times[part][few], -reach[few], reach[few], color=ORANGE, alpha=0.2, linewidth=0)
            _line(residuals, times[part], errors[part, place], color=INK)
        for axes, (_, values) in zip(side[2 * len(outputs) :], inputs, strict=True):
            _line(axes, times[part], values[part], color=BLUE, drawstyle="steps-pre")
        side[-1].set_xlabel(unit)
    labels = [label for name in outputs for label in (name, "residual")] + [name for name, _ in inputs]
    for axes, label in zip(panels[:, 0], labels, strict=True):
        axes.set_ylabel(printable(label[-16:]))
        axes.axvspan(times[first], times[first + size - 1], color=CONTEXT_SHADE, zorder=0)
    panels[0, 0].legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
    panels[0, 1].set_title("the shaded part")
    return svg_of(figure)


def step_responses(responses: Responses) -> bytes:
    outputs, inputs = responses.outputs[:_MOST_SIGNALS], responses.inputs[:_MOST_SIGNALS]
    length, unit = time_axis(len(responses.curves), responses.seconds_per_row)
    figure, panels = figure_of(len(outputs) * len(inputs), max(len(inputs), 2))
    for axes, (row, column) in zip(panels, np.ndindex(len(outputs), len(inputs)), strict=True):
        curve = np.insert(responses.curves[:, row, column], 0, 0)
        axes.axhline(0, color=INK, linewidth=0.6)
        _line(axes, np.arange(len(curve)) * length, curve, color=ORANGE)
        axes.set(title=f"{printable(inputs[column][-16:])} to {printable(outputs[row][-16:])}", xlabel=unit)
    return svg_of(figure)


def closed_loop(controller: Controller, trial: Trial) -> bytes:
    signals = controller.signals
    limits = controller.limits
    (length, unit) = time_axis(len(trial.actions), controller.dt)
    places = list(dict.fromkeys([*controller.tracked, *map(signals.outputs.index, limits)]))[:_MOST_SIGNALS]
    actions, times = signals.actions[:_MOST_SIGNALS], np.arange(len(trial.actions)) * length
    figure, panels = figure_of(len(places) + len(actions), 2)
    for axes, place in zip(panels, places, strict=False):
        if place in controller.tracked:
            axes.step(
                times, trial.setpoints[:, controller.tracked.index(place)], color=INK, linewidth=0.8, label="setpoint"
            )
        for limit in filter(np.isfinite, limits.get(signals.outputs[place], ())):
            axes.axhline(limit, color=INK, linewidth=0.8, linestyle=":")
        _line(axes, times, trial.outputs[:, place], color=ORANGE, label="plant")
        axes.set_title(printable(signals.outputs[place]))
    for axes, name, values in zip(panels[len(places) :], actions, trial.actions.T, strict=False):
        _line(axes, times, values, color=BLUE, drawstyle="steps-post")
        axes.set_title(printable(name))
    for axes in panels:
        axes.axvspan(times[trial.load_at], times[-1], color=CONTEXT_SHADE, zorder=0, label="under the load")
        axes.set_xlabel(unit)
    panels[0].legend()
    return svg_of(figure)


def _line(axes: Axes, x: Column, y: Column, **style: str) -> None:
    """A long one keeps the lowest and the highest point of each stretch, which looks the same on a smaller page."""
    y = np.where(np.abs(y) < 1e30, y, np.nan)
    if len(x) > _MOST_POINTS:
        starts = np.linspace(0, len(x), _MOST_POINTS // 2, endpoint=False).astype(int)
        x = np.repeat(x[starts], 2)
        y = np.column_stack([np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)]).ravel()
    axes.plot(x, y, linewidth=1.0, **style)  # type: ignore[arg-type]
