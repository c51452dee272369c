"""The page that compares runs."""

import statistics
from collections.abc import Iterator, Sequence
from html import escape

from matplotlib import colormaps
from matplotlib.ticker import EngFormatter

from reverie.report import charts, markup
from reverie.runs.comparison import Curve, Group, group_runs
from reverie.runs.progress import clock, short_number
from reverie.runs.scores import confidence_interval

_COLOURS, _LONGEST_LABEL = 10, 50


def render(runs: Sequence[Curve]) -> str:
    with charts.report_style():
        return markup.document(f"{len(runs)} runs compared", _body(runs))


def _body(runs: Sequence[Curve]) -> Iterator[str]:
    yield (
        f"<h1>{len(runs)} runs compared</h1><p>Returns of training episodes, with their exploration. Runs that "
        "differ only in their seed form a group. Its line is their mean, as far as the shortest goes, and its band is "
        "a 95% interval for that mean. Faint lines are single runs. Minutes include starting and compiling.</p>"
    )
    if idle := [run.name for run in runs if not len(run.returns)]:
        yield f"<p>No episode has ended yet in {escape(', '.join(idle))}.</p>"
    for env, groups in group_runs([run for run in runs if len(run.returns)]).items():
        yield f"<h2>{escape(env)}</h2>{markup.chart(_curves(groups), 'Return against steps and against time')}"
        yield markup.grid(["", "group", "runs", "return in the last tenth (95% interval)"], _summaries(groups))
        heads = ["group", "run", "seed", "steps", "time", "return in the last tenth", "latest test"]
        lines = [[number, *_line(run)] for number, group in enumerate(groups, 1) for run in group.runs]
        yield f"<h3>Every run</h3>{markup.grid(heads, lines)}"


def _summaries(groups: Sequence[Group]) -> Iterator[list[object]]:
    for number, group in enumerate(groups, 1):
        finals = [run.final_return for run in group.runs]
        interval = confidence_interval(finals)
        bounds = f" ({short_number(interval[0])} to {short_number(interval[1])})" if interval else ""
        yield [number, group.label, len(finals), short_number(statistics.fmean(finals)) + bounds]


def _line(run: Curve) -> list[object]:
    test = "" if run.last_test is None else short_number(run.last_test)
    spent = f"{run.step.max():,.0f}", clock(run.seconds.max())
    return [run.name, run.config.seed, *spent, short_number(run.final_return), test]


def _curves(groups: Sequence[Group]) -> bytes:
    figure, panels = charts.figure_of(2, columns=2, height=3.6)
    for axes, (axis, (unit, label)) in zip(panels, charts.RETURN_AXES.items(), strict=True):
        bands = []
        for number, group in enumerate(groups):
            colour, band = colormaps["tab10"](number % _COLOURS), group.band(axis)
            for run in group.runs if len(group.runs) > 1 else ():
                places, returns, _ = Group("", [run]).band(axis)
                axes.plot(places / unit, returns, color=colour, linewidth=0.6, alpha=0.5)
            style = ["-", "--", ":"][number // _COLOURS % 3]
            name = "".join(filter(str.isprintable, group.label))[:_LONGEST_LABEL]
            marker = "." if band.places[0] == band.places[-1] else ""
            axes.plot(band.places / unit, band.mean, style + marker, color=colour, label=f"{number + 1}: {name}")
            bands += [(band.places / unit, band.interval, colour)] if band.interval is not None else []
        # Few seeds give wide bands, which must not squeeze the curves.
        axes.set(xlabel=label, ylabel="return", xlim=(0, None), ylim=axes.get_ylim())
        for places, (low, high), colour in bands:
            axes.fill_between(places, low, high, color=colour, alpha=0.15, linewidth=0)
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0].legend()
    return charts.svg_of(figure)
