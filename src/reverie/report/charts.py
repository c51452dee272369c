"""The report's charts, as SVG. They use neither pyplot nor the user's Matplotlib style."""

import contextlib
import io
import math
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import matplotlib.style
import numpy as np
from jaxtyping import Float
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, NullLocator

from reverie.evaluation.backtest import LEVEL, Backtest
from reverie.quiet import ignoring_warnings
from reverie.report.evidence import Predictions
from reverie.runs.metrics import Row

Series = Float[np.ndarray, " points"]
Axis = Literal["step", "seconds"]

BLUE, ORANGE, INK, CONTEXT_SHADE = "#2166ac", "#d95f02", "#222222", "#e8e8e8"
_MOST_POINTS, _MOST_PANELS, _COLUMNS, _MOST_CURVES = 600, 12, 4, 8
_WIDTH, _PANEL_HEIGHT = 10.0, 2.1
RETURN_AXES: dict[Axis, tuple[int, str]] = {"step": (1, "environment steps"), "seconds": (60, "minutes")}
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
}
_drawing = threading.RLock()


@contextlib.contextmanager
def report_style(labels: Iterable[str] = ()) -> Iterator[None]:
    """Matplotlib's settings belong to the whole process, so reports take turns, and undo only their own changes."""
    # A browser draws the text of a page's charts. In a picture, a letter that no font has becomes a box.
    with _drawing, ignoring_warnings(message="Glyph .* missing"):
        before = _settings()
        matplotlib.style.use(["default", _STYLE, {"font.family": ["sans-serif", *fonts_for("".join(labels))]}])
        own = {name: value for name, value in _settings().items() if value != before[name]}
        try:
            yield
        finally:
            now = _settings()
            matplotlib.rcParams.update({name: before[name] for name, value in own.items() if now[name] == value})


def _settings() -> dict[Any, Any]:
    """From a copy, as reading the backend from the original would choose one."""
    return dict(matplotlib.rcParams.copy())


def learning_curve(rows: Sequence[Row]) -> bytes:
    figure, panels = figure_of(2, columns=2, height=3.2)
    for axes, (key, (unit, label)) in zip(panels, RETURN_AXES.items(), strict=True):
        x, returns = _series(rows, key, "train/return")
        axes.plot(x / unit, returns, ".", color=BLUE, alpha=0.35, label="training episodes")
        if len(returns) > 2:
            span = max(4, len(returns) // 8)
            trend = [returns[max(0, end - span) : end].mean() for end in range(1, len(returns) + 1)]
            axes.plot(x / unit, trend, color=BLUE, label="their running mean")
        x, returns = _series(rows, key, "test/return")
        if len(returns):
            axes.plot(x / unit, returns, "D", color=ORANGE, markersize=5, label="tests, without noise")
        axes.set(xlabel=label, ylabel="return", xlim=(0, None))
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0].legend()
    return svg_of(figure)


def held_out_curve(rows: Sequence[Row], best_updates: int | None) -> bytes:
    figure, (axes,) = figure_of(1, columns=1, height=3.0)
    updates, ratios = _series(rows, "updates", "held_out/error_ratio")
    axes.axhline(1, color=INK, linewidth=0.8, label="repeating the last value")
    axes.plot(updates, ratios, color=BLUE, marker="." if len(ratios) < 50 else "", label="model")
    best = _series([row for row in rows if row.get("updates") == best_updates], "updates", "held_out/error_ratio")
    axes.plot(*best, "D", color=ORANGE, label="best checkpoint" if best_updates else "")
    if ratios.max() > 5:
        _log_scale(axes)
    else:
        axes.set_ylim(0, 1.1 * max(1, ratios.max()))
    axes.set(xlabel="updates", ylabel="error ratio", xlim=(0, None))
    axes.legend(frameon=True, edgecolor="none")
    return svg_of(figure)


def losses(rows: Sequence[Row], names: Sequence[str]) -> bytes:
    figure, panels = figure_of(len(names))
    for axes, name in zip(panels, names, strict=True):
        updates, values = _series(rows, "updates", name)
        axes.plot(updates, values, color=BLUE, marker="." if len(values) < 10 else "")
        if values.min() > 0 and values.max() > 30 * values.min():
            _log_scale(axes)
        axes.set(title=name, xlabel="updates")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return svg_of(figure)


def vector_predictions(predictions: Predictions, names: Sequence[str]) -> tuple[bytes, int]:
    """The chart, and how many dimensions it leaves out."""
    traces: list[tuple[str, Series, Series]] = []
    dimensions = sum(predictions.shown(name).truth.shape[1] for name in names)
    # Where there is room, each dimension gets a line of panels, one for each window.
    windows = predictions.longest(_COLUMNS if dimensions * _COLUMNS <= _MOST_PANELS else 1)
    for name in names:
        shown = [predictions.shown(name, window) for window in windows]
        for index, label in enumerate(predictions.spec.labels_of(name)):
            traces += [(label, each.truth[:, index], each.open_loop[:, index]) for each in shown]
    figure, panels = figure_of(min(len(traces), _MOST_PANELS), len(windows) if len(windows) > 1 else _COLUMNS)
    for axes, (label, truth, imagined) in zip(panels, traces, strict=False):
        _draw_forecast(axes, truth, imagined, predictions.context)
        axes.set_title(printable(label))
    panels[0].legend(frameon=True, edgecolor="none")
    return svg_of(figure), len(traces) - len(panels)


def rewards(predictions: Predictions) -> bytes:
    figure, (scatter, forecast) = figure_of(2, columns=2, height=3.2)
    truth, valid = predictions.truth.steps.reward, predictions.rewarded
    ends = [truth[valid].min(), truth[valid].max()]
    scatter.plot(ends, ends, color=INK, linewidth=0.8)
    scatter.plot(truth[valid], predictions.model.closed_loop_reward[valid], ".", color=BLUE, alpha=0.5)
    scatter.set(title="With every observation seen", xlabel="true reward", ylabel="predicted reward")

    window = int(np.argmax(valid.sum(axis=0)))
    shown = np.where(valid, [truth, predictions.model.open_loop_reward], np.nan)[:, :, window]
    _draw_forecast(forecast, shown[0], shown[1], predictions.context)
    forecast.set(title="From actions alone, after the shaded context", ylabel="reward")
    forecast.legend(frameon=True, edgecolor="none")
    return svg_of(figure)


def calibration(result: Backtest) -> bytes:
    figure, (by_level, by_horizon) = figure_of(2, columns=2, height=3.2)
    by_level.plot([0, 1], [0, 1], color=INK, linewidth=0.8)
    by_horizon.axhline(LEVEL, color=INK, linewidth=0.8)
    shown = [(label, each) for label, each in result.labelled()[-_MOST_CURVES:] if each.spread_metrics().count]
    lines = [by_level.plot(*each.spread_metrics().calibration_curve())[0] for _, each in shown]
    for _, each in shown:
        coverages = np.array(each.coverage_by_horizon(), float)
        by_horizon.plot(np.arange(len(coverages)) + 1, coverages, marker=".")
    by_level.set(xlabel="share that an interval should cover", ylabel="share that it covers")
    by_horizon.set(xlabel="rows ahead", ylabel=f"share in the {LEVEL:.0%} interval", ylim=(0, 1.02))
    by_horizon.locator_params(axis="x", integer=True)
    by_level.legend(lines, [printable(label) for label, _ in shown])
    return svg_of(figure)


def time_spent(seconds: Mapping[str, float]) -> bytes:
    ordered = dict(sorted(seconds.items(), key=lambda item: item[1]))
    figure, (axes,) = figure_of(1, columns=1, height=0.7 + 0.22 * len(ordered))
    bars = axes.barh(list(ordered), list(ordered.values()), color=BLUE)
    total = sum(ordered.values())
    axes.bar_label(bars, [f"{value:,.1f} s ({value / total:.0%})" for value in ordered.values()], padding=4)
    axes.margins(x=0.16)
    axes.set_xlabel("seconds")
    return svg_of(figure)


def printable(label: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in label[-36:])


def _log_scale(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_locator(NullLocator())


def _draw_forecast(axes: Axes, truth: Series, imagined: Series, context: int) -> None:
    axes.axvspan(0, context - 1, color=CONTEXT_SHADE)
    axes.plot(truth, color=INK, label="truth")
    axes.plot(imagined, color=ORANGE, linestyle="--", label="predicted")
    axes.set_xlabel("decisions")


def _series(rows: Sequence[Row], x: str, y: str) -> tuple[Series, Series]:
    """Long series are averaged in groups, which keeps the page small."""
    points = np.array([(row[x], row[y]) for row in rows if x in row and y in row], float).reshape(-1, 2)
    if len(points) > _MOST_POINTS:
        points = np.array([group.mean(axis=0) for group in np.array_split(points, _MOST_POINTS)])
    return points[:, 0], points[:, 1]


def figure_of(count: int, columns: int = _COLUMNS, height: float = _PANEL_HEIGHT) -> tuple[Figure, list[Axes]]:
    columns, lines = min(columns, max(count, 2)), math.ceil(count / columns)
    figure = Figure((_WIDTH, height * lines), layout="tight")
    panels = [figure.add_subplot(lines, columns, index + 1) for index in range(count)]
    for axes in panels:
        axes.locator_params(nbins=5)
    return figure, panels


def svg_of(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def fonts_for(text: str) -> list[str]:
    """Families for the letters that Matplotlib's own font lacks. Its list of the machine's fonts may be stale."""
    usual = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    missing, families = set(map(ord, filter(str.isprintable, text))) - usual.get_charmap().keys(), []
    files = sorted(font_manager.findSystemFonts(), key=lambda file: ("Regular" not in file, file)) if missing else []
    for file in files:
        # A font of coloured bitmaps cannot be drawn at any size.
        with contextlib.suppress(OSError, RuntimeError, NotImplementedError):
            if missing and (found := missing & (font := font_manager.get_font(file)).get_charmap().keys()):
                font_manager.fontManager.addfont(file)
                families.append(font.family_name)
                missing -= found
    return families
