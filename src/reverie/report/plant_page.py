"""The parts of a page that a control engineer reads: a free simulation, step responses, and a closed loop."""

from collections.abc import Iterator
from html import escape

import numpy as np

from reverie.control.controller import Controller
from reverie.control.trial import trial_of
from reverie.errors import ReverieError
from reverie.report import markup, plant_charts
from reverie.report.charts import report_style
from reverie.report.plant import FreeRun, Responses


def free_run_section(run: FreeRun) -> Iterator[str]:
    yield (
        f"<h2>A free simulation</h2><p>The model sees the first {run.context:,} rows of a stretch that it was not "
        f"fitted to. For the other {len(run.truth):,} it gets only the inputs. A fit of 100% is exact, and 0% is no "
        "better than the mean. The interval was calibrated on these same rows.</p>"
    )
    heads = [
        "observation",
        "fit",
        *(["the linear model's fit"] if run.linear is not None else []),
        "RMS error",
        "in the 90% interval",
    ]
    fits = [[_per_cent(fit) for fit in each] for each in (run.fits, run.linear_fits) if each is not None]
    errors, covered = [f"{each:.3g}" for each in run.rmse], [f"{each:.0%}" for each in run.coverage]
    yield markup.grid(heads, zip(run.outputs, *fits, errors, covered, strict=True))
    yield markup.chart(plant_charts.free_run(run), "The simulation beside the truth, its residuals, and the inputs")


def responses_section(responses: Responses) -> Iterator[str]:
    yield (
        "<h2>Step responses</h2><p>To a step of 1 in each input, in the state-space model near the middle of the "
        "logs. The time constant is from the end of the dead time to 63% of the gain.</p>"
    )
    yield markup.grid(["input", "observation", "gain", "dead time", "time constant"], responses.lines())
    yield markup.chart(plant_charts.step_responses(responses), "Step responses")


def loop_section(controller: Controller) -> Iterator[str]:
    try:
        trial, signals = trial_of(controller), controller.signals
    except ReverieError as error:
        yield f"<p>{escape(str(error))}</p>"
        return
    yield (
        "<p>The plant here is the model itself, with the noise of the logs. First the setpoint of "
        f"{escape(signals.outputs[controller.tracked[0]])} steps. Then an unmeasured load of 5% of its span is added "
        f"to {escape(signals.actions[0])}. A real plant will differ, so watch the controller at first.</p>"
    )
    errors = trial.outputs[:, controller.tracked] - trial.setpoints
    calm = max((trial.load_at - trial.step_at) // 4, 2)
    offsets = (errors[end - calm : end].mean(axis=0) for end in (trial.load_at, len(errors)))
    names, peaks = (signals.outputs[place] for place in controller.tracked), np.abs(errors[trial.load_at :]).max(axis=0)
    lines = (
        [name, *(f"{each:.2g}" for each in numbers)] for name, *numbers in zip(names, *offsets, peaks, strict=True)
    )
    yield markup.grid(
        ["observation", "offset after the step", "offset under the load", "largest error under the load"], lines
    )
    yield markup.chart(plant_charts.closed_loop(controller, trial), "A setpoint step and a load")
    limits = zip(signals.actions, *controller.action_bounds, controller.max_action_change, strict=True)
    settings = {
        name: f"from {low:g} to {high:g}, by at most {change:.3g} in a row" for name, low, high, change in limits
    }
    settings |= {f"limits of {name}": _limits(*pair) for name, pair in controller.limits.items()}
    settings["weights"] = ", ".join(f"{name} {weight:g}" for name, weight in controller.track.items())
    yield markup.table(
        settings | {"move weight": f"{controller.move_weight:.3g}", "horizon": f"{controller.horizon} rows"}
    )


def controller_page(controller: Controller) -> str:
    title = f"Controller of {', '.join(controller.track)}"
    with report_style():
        model = f"<p>It plans with {controller.model.describe()}.</p>"
        return markup.document(title, [f"<h1>{escape(title)}</h1>", model, *loop_section(controller)])


def _limits(low: float, high: float) -> str:
    return " and ".join(
        f"at {side} {limit:g}" for side, limit in (("least", low), ("most", high)) if np.isfinite(limit)
    )


def _per_cent(fit: float) -> str:
    return "constant" if np.isnan(fit) else "under -100%" if fit < -100 else f"{fit:.1f}%"
