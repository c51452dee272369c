"""What `reverie predict` saves for one data set: the arrays, plots, a clip of any pictures, and any texts."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reverie.core import Spec
from reverie.evaluation.backtest import Backtest, Compared
from reverie.inference.surprise import Surprises, smoothed
from reverie.outputs import Outputs, is_forecast
from reverie.report import pictures
from reverie.report.charts import BLUE, CONTEXT_SHADE, INK, ORANGE, figure_of, printable, report_style

_MOST_LINES, _SHOWN_WINDOWS, _MOST_SAMPLES, _CLIP_HEIGHT = 12, 3, 5, 128


def forecast_outputs(folder: Path, name: str, spec: Spec) -> Outputs:
    """Those that `save_backtest` will write."""
    kinds = {each.kind for each in spec.inputs}
    suffixes = ["npz", "png", "surprise.png"] if spec.predicted else ["npz"]
    suffixes += [suffix for kind, suffix in (("image", "gif"), ("text", "txt")) if kind in kinds]
    return Outputs([folder / f"{name}.{suffix}" for suffix in suffixes], is_forecast)


def save_backtest(
    result: Backtest, surprises: Surprises | None, folder: Path, name: str, seconds_per_row: float | None
) -> list[Path]:
    arrays = io.BytesIO()
    np.savez(arrays, **result.arrays(), **(surprises.arrays() if surprises else {}))  # type: ignore[arg-type]
    contents = {"npz": arrays.getvalue()}
    if surprises:
        with report_style([name, *result.observations]):
            contents |= {"png": _plot(result, name), "surprise.png": _surprise_plot(surprises, name)}
    if result.texts:
        contents["txt"] = "".join(_texts(result)).encode(errors="replace")
    if cameras := [each for each in result.observations.values() if each.is_picture]:
        contents["gif"] = _clip(cameras, _shown(result), seconds_per_row)
    files = {folder / f"{name}.{suffix}": content for suffix, content in contents.items()}
    Outputs(list(files), is_forecast).write(files)
    return list(files)


def _shown(result: Backtest) -> list[int]:
    """Windows that start within a few rows of each other would look the same."""
    shown: list[int] = []
    for index in np.linspace(0, len(result.starts) - 1, _SHOWN_WINDOWS).round().astype(int).tolist():
        episodes, rows = result.starts[index] - result.starts[shown[-1] if shown else index]
        if not shown or episodes or 4 * rows > result.horizon:
            shown.append(index)
    return shown


def _texts(result: Backtest) -> Iterator[str]:
    """A few windows. Where a forecast is wrong, it stands below the truth."""
    for name, each in result.texts.items():
        for window in _shown(result):
            episode, first = result.starts[window] + [0, each.context.shape[1]]
            yield f"{name}, in episode {episode}, forecast from row {first} on\n"
            for ahead in np.flatnonzero(each.is_real[window]):
                truth, forecast = each.target[window, ahead], each.forecast[window, ahead]
                yield f"{first + ahead:>10}  {truth}\n" + (
                    f"{'forecast':>10}  {forecast}\n" if forecast != truth else ""
                )
            yield "\n"


def _plot(result: Backtest, name: str) -> bytes:
    """A line of panels for each quantity: its error by horizon, and then a few windows."""
    lines = []
    for label, each in result.labelled():
        squares = each.squared_errors()
        for index in range(squares.shape[2]):
            lines.append((f"{label}[{index}]" if squares.shape[2] > 1 else label, each, index, squares[..., index]))
    # Pictures and the reward are one line each, so they are kept before the later dimensions of a long vector.
    kept = sorted(sorted(range(len(lines)), key=lambda number: lines[number][2])[:_MOST_LINES])
    windows = [] if all(each.is_picture for _, each, _, _ in lines) else _shown(result)
    columns = 1 + len(windows)
    figure, panels = figure_of(len(kept) * columns, columns, height=2.1 if len(kept) > 1 else 3.2)
    has_legend = False
    for place, number in enumerate(kept):
        label, each, dimension, squares = lines[number]
        errors, *others = panels[place * columns : (place + 1) * columns]
        ahead, marker = np.arange(1, squares.shape[1] + 1), "." if squares.shape[1] < 10 else ""
        errors.plot(ahead, np.sqrt(squares[0]), color=ORANGE, marker=marker, label="model")
        errors.plot(ahead, np.sqrt(squares[1]), color=BLUE, marker=marker, label="last value")
        errors.set(title=printable(label), xlabel="rows ahead", ylabel="RMS error", ylim=(0, None))
        for axes, window in zip(others, windows, strict=True):
            if each.is_picture:
                axes.remove()
                continue
            _draw_window(axes, each, window, dimension, result.starts[window, 1])
            axes.set(title=f"episode {result.starts[window, 0]}", xlabel="row")
            if not has_legend:
                has_legend = bool(axes.legend(fontsize=7.5, frameon=True, edgecolor="none"))
    panels[0].legend()
    left_out = f" ({len(lines) - len(kept)} more dimensions are not shown)" if len(lines) > len(kept) else ""
    figure.suptitle(printable(name) + left_out, y=1 - 0.08 / figure.get_figheight())
    return _png(figure)


def _surprise_plot(surprises: Surprises, name: str) -> bytes:
    figure, (axes,) = figure_of(1, columns=1, height=3.0)
    values = np.concatenate(list(map(smoothed, surprises.episodes)))
    starts = np.cumsum([0, *map(len, surprises.episodes)])
    axes.plot(np.arange(len(values)) + 1, values, color=BLUE, linewidth=0.8, label="over five rows")
    axes.axhline(surprises.threshold, color=INK, linewidth=0.8, label="threshold")
    for span in surprises.to_json()["spans"]:
        start = starts[span["episode"]]
        axes.axvspan(start + span["first_row"] - 0.5, start + span["last_row"] + 0.5, color=ORANGE, alpha=0.3)
    axes.set_yscale("symlog", linthresh=1, linscale=0.3)
    axes.yaxis.set_major_formatter("{x:g}")
    rows = "row" if len(starts) == 2 else "rows, with the episodes end to end"
    axes.set(title=printable(name), xlabel=rows, ylabel="surprise, in standard deviations", ylim=(0, None))
    axes.legend(frameon=True, edgecolor="none")
    return _png(figure)


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def _draw_window(axes: Axes, compared: Compared, window: int, dimension: int, start: int) -> None:
    context, target, mean, std = (
        values[window].reshape(values.shape[1], -1)[:, dimension]
        for values in (compared.context, compared.target, compared.mean, compared.std)
    )
    rows = start + np.arange(len(context) + len(target))
    ahead, marker = rows[len(context) :], "." if len(target) < 10 else ""
    axes.axvspan(start, ahead[0] - 1, color=CONTEXT_SHADE)
    axes.fill_between(ahead, mean - 2 * std, mean + 2 * std, color=ORANGE, alpha=0.2, linewidth=0, label="± 2 std")
    for sample in compared.samples[window, :_MOST_SAMPLES]:
        axes.plot(ahead, sample.reshape(len(ahead), -1)[:, dimension], color=ORANGE, alpha=0.4, linewidth=0.6)
    axes.plot(rows, np.concatenate([context, target]), color=INK, label="truth")
    axes.plot(ahead, mean, color=ORANGE, linestyle="--", marker=marker, label="forecast")


def _clip(cameras: list[Compared], windows: list[int], seconds_per_row: float | None) -> bytes:
    """The truth above the forecast, with a column for each window and camera. Both show the context first."""
    columns = []
    for window in windows:
        for each in cameras:
            halves = [np.concatenate([each.context[window], later[window]]) for later in (each.target, each.mean)]
            columns.append(np.stack([pictures.colour(frame) for frame in np.nan_to_num(np.hstack(halves))]))
    frames = pictures.side_by_side(*columns).astype(np.uint8)
    zoom = max(1, 2 * _CLIP_HEIGHT // frames.shape[1])
    return pictures.gif(list(frames.repeat(zoom, axis=1).repeat(zoom, axis=2)), seconds_per_row)
