"""The page that compares runs. Those that differ only in their seed form a group."""

import json
import statistics
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib import colormaps
from matplotlib.ticker import EngFormatter

from reverie.errors import ReverieError
from reverie.outputs import Outputs
from reverie.report import charts, markup
from reverie.report.charts import Axis, Series
from reverie.runs.config import RunConfig
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import read_metrics
from reverie.runs.progress import clock, short_number
from reverie.runs.scores import confidence_interval
from reverie.settings.options import OPTIONS, options_in_use

_MOST_RUNS, _POINTS, _FINAL_SHARE = 200, 60, 0.1
_PROBLEM = ("observe", "env_kwargs")
# These change how a run is watched or where it is stepped, and not what it learns.
_INCIDENTAL = {"workers", *(name for name, option in OPTIONS.items() if option.group == "run")}
_COLOURS, _LONGEST_LABEL = 10, 50


@dataclass(frozen=True)
class Curve:
    """One run's training returns."""

    name: str
    config: RunConfig
    step: Series
    seconds: Series
    returns: Series
    episodes: Series
    """How many each return is the mean of."""
    last_test: float | None
    prefill_episodes: int
    variant: int = 1

    @staticmethod
    def of(name: str, folder: RunFolder) -> "Curve":
        config, rows = RunConfig.read(folder.settings), read_metrics(folder.metrics)
        if config.settings.learns_from == "logs":
            raise ReverieError(f"{name} is a fit, which has no returns to compare. Score it with reverie predict.")
        keys = ("step", "seconds", "train/return", "episodes")
        columns = np.array([[row[key] for key in keys] for row in rows if row.keys() >= {*keys}], float).reshape(-1, 4)
        step, seconds, returns, episodes = columns[np.isfinite(columns).all(axis=1)].T
        tests = [row["test/return"] for row in rows if "test/return" in row]
        counts = np.maximum(np.diff(episodes, prepend=0), 1)
        prefilled = len(list(folder.prefill.glob("*.npz")))
        return Curve(name, config, step, seconds, returns, counts, tests[-1] if tests else None, prefilled)

    @property
    def final_return(self) -> float:
        late = self.step >= (1 - _FINAL_SHARE) * self.step.max()
        return float(np.average(self.returns[late], weights=self.episodes[late]))

    def along(self, axis: Axis, places: Series) -> Series:
        """The mean return around each of these evenly spaced places, and a straight line where no episode ended."""
        at = getattr(self, axis)
        if places[0] == places[-1]:
            return np.interp(places, at, self.returns)
        bins = np.rint((at - places[0]) / (places[1] - places[0])).clip(0, len(places)).astype(int)
        # Of the rows past the last place, only the first counts.
        weights = self.episodes * (np.cumsum(bins == len(places)) <= 1)
        counts, centres, sums = (np.bincount(bins, weights * each) for each in (1, at, self.returns))
        return np.interp(places, centres[counts > 0] / counts[counts > 0], sums[counts > 0] / counts[counts > 0])


class Band(NamedTuple):
    places: Series
    mean: Series
    interval: Float[np.ndarray, "2 points"] | None


@dataclass(frozen=True)
class Group:
    label: str
    runs: list[Curve]

    def band(self, axis: Axis) -> Band:
        """As far as the shortest run goes. Until a run's first episode ends, it counts with that one's return."""
        ats = [getattr(run, axis) for run in self.runs]
        end = min(each.max() for each in ats)
        count = int(np.clip(min(map(len, ats)) // 4, 2, _POINTS))
        places = np.linspace(min(each.min() for each in ats), end, count)
        curves = np.array([run.along(axis, places) for run in self.runs])
        interval = np.array([confidence_interval(each.tolist()) for each in curves.T]).T if len(curves) > 1 else None
        return Band(places, curves.mean(axis=0), interval)


def group_runs(runs: Sequence[Curve]) -> dict[str, list[Group]]:
    """By environment. A label names the preset, and whatever tells the group from others of that preset."""
    members: defaultdict[tuple[str, str], list[Curve]] = defaultdict(list)
    for run in runs:
        # Runs of one seed differ in something that is not stored, such as their mesh.
        while run.config.seed in (each.config.seed for each in members[_kind(run)]):
            run = replace(run, variant=run.variant + 1)
        members[_kind(run)].append(run)
    groups: defaultdict[str, list[Group]] = defaultdict(list)
    for (env, _), alike in members.items():
        ours, rivals = _traits(alike[0]), [_traits(each[0]) for (other, _), each in members.items() if other == env]
        kin = [each for each in rivals if (each["preset"], each["observe"]) == (ours["preset"], ours["observe"])]
        telling = [
            name
            for name, value in ours.items()
            if name != "preset"
            and any(each.get(name, value) != value for each in (rivals if name in _PROBLEM else kin))
        ]
        groups[env].append(Group(", ".join([ours["preset"], *(f"{name} {ours[name]}" for name in telling)]), alike))
    return groups


def _kind(run: Curve) -> tuple[str, str]:
    return run.config.env_name, json.dumps(_traits(run), sort_keys=True)


def _traits(run: Curve) -> dict[str, Any]:
    config = run.config
    settings = {name: value for name, value in options_in_use(config.settings).items() if name not in _INCIDENTAL}
    tasks = (
        f"{len(config.tasks)} #{zlib.crc32(json.dumps(config.tasks).encode()):08x}" if config.tasks else config.tasks
    )
    problem: dict[str, Any] = {"observe": config.observe, "env_kwargs": config.env_kwargs}
    problem |= {"given episodes": run.prefill_episodes, "variant": run.variant}
    return {"preset": config.preset, "init_from": config.init_from, "tasks": tasks} | problem | settings


def write_comparison(names: Sequence[str], out: Path) -> None:
    if len(names) > _MOST_RUNS:
        raise ReverieError(f"{len(names)} runs are past the limit of {_MOST_RUNS}. Compare fewer.")
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise ReverieError(f"--out is {out}, which is no page. Give a file whose name ends in .html.")
    outputs = Outputs([out], markup.is_own_page)
    outputs.check()
    # A run that is named twice would count as two seeds.
    folders = {RunFolder.existing(name).path.resolve(): name for name in names}
    runs = [Curve.of(name, RunFolder(path)) for path, name in folders.items()]
    with charts.report_style():
        page = markup.document(f"{len(runs)} runs compared", _body(runs))
    outputs.write({out: page.encode(errors="replace")})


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
