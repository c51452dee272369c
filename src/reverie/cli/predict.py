"""`reverie predict`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro

from reverie.cli import flags
from reverie.cli.data_sets import from_flags, named_paths, read_like_fit, typed_flags
from reverie.cli.parsing import parse
from reverie.datasets.options import Reading
from reverie.errors import ReverieError
from reverie.names import counted
from reverie.settings.options import checked_number

if TYPE_CHECKING:
    from reverie.datasets.reading import Recordings

_SHOWN_STEPS = (1, 2, 5, 10, 20, 50, 100, 200, 500)
_FAR_STEPS = (1, 10, 100, 1000, 10_000, 100_000)
_SHOWN_SPANS = 10
_TEXT_SCORES = {
    "token accuracy": "token_accuracy",
    "accuracy of the last text": "last_value_token_accuracy",
    "BLEU": "bleu",
    "BLEU of the last text": "last_value_bleu",
}


@dataclass(frozen=True)
class Arguments:
    """Forecast windows of recorded episodes, and score the forecasts beside repeating the last value."""

    run: flags.RunArgument
    data: Annotated[tyro.conf.Positional[tuple[str, ...]], flags.shown("[NAME=]DATA ...")]
    """Logs, folders of them or runs. Each is scored on its own."""
    context: flags.Count = None
    """Rows that the model sees. By default 10, or 50 for a state-space model or whole episodes."""
    horizon: Annotated[int | Literal["all"] | None, flags.shown("{ROWS,all}")] = None
    """Rows that it forecasts from the actions alone; 'all' simulates whole episodes. By default 50."""
    samples: int = 0
    """Sampled futures to save for each window."""
    out: flags.Folder = None
    """Where the forecasts and plots go. By default, forecasts/ in the run."""
    checkpoint: flags.CheckpointFlag = None
    """The weights to forecast with. A step stands for the nearest checkpoint that is kept."""
    reading: Reading = field(default_factory=Reading)
    json: flags.JsonFlag = False
    allow_code: flags.AllowCodeFlag = False


def run(arguments: Sequence[str]) -> None:
    parsed = parse(Arguments, "predict", arguments)
    document = _predict(parsed, typed_flags(from_flags(parsed.reading), arguments))
    print(json.dumps(document, allow_nan=False) if parsed.json else "\n".join(_lines(document)))


def _predict(parsed: Arguments, typed: dict[str, Any]) -> dict[str, Any]:
    for name, value in (("context", parsed.context), ("horizon", parsed.horizon)):
        if value not in (None, "all"):
            checked_number(name, value, whole=True, least=1)
    paths, which = named_paths(parsed.data), flags.which_checkpoint(parsed.checkpoint)

    from reverie.datasets.reading import observed_lengths
    from reverie.evaluation.backtest import backtest, window_sizes
    from reverie.evaluation.calibration import with_calibration
    from reverie.identification.scoring import SIMULATION_CONTEXT
    from reverie.inference.snapshot import Snapshot
    from reverie.report.forecast_files import forecast_outputs, save_backtest
    from reverie.runs.config import RunConfig
    from reverie.setup.probing import env_spec_of
    from reverie.trained import MOST_SAMPLES

    folder = flags.existing_run(parsed.run, parsed.allow_code)
    config = RunConfig.read(folder.settings)
    out = folder.path / "forecasts" if parsed.out is None else Path(parsed.out).expanduser().absolute()
    env_spec = env_spec_of(folder, config)
    for name in paths:
        forecast_outputs(out, name, env_spec.spec).check()
    data_sets = {name: read_like_fit([path], config.reading, typed) for name, path in paths.items()}
    lengths = {name: observed_lengths(episodes) for name, episodes in data_sets.items()}
    horizon = None if parsed.horizon == "all" else parsed.horizon
    window_sizes(lengths, parsed.context, horizon)
    if parsed.horizon == "all" and env_spec.has_pictures:
        raise ReverieError("Only observed numbers can be simulated for whole episodes. Give --horizon a number.")
    _check_out(out, data_sets)

    checked_number("samples", parsed.samples, whole=True, least=0, most=MOST_SAMPLES)
    snapshot, results = Snapshot.load(folder, which), dict[str, Any]()
    snapshot.check_has_model()
    if "reward" in typed and not snapshot.knows_rewards:
        raise ReverieError("This run has learned without rewards, so it predicts none. Leave --reward out.")
    usual = max(snapshot.usual_context, SIMULATION_CONTEXT if parsed.horizon == "all" else 0)
    context, horizon = window_sizes(lengths, parsed.context, horizon, usual)
    snapshot, horizon = with_calibration(snapshot), None if parsed.horizon == "all" else horizon
    for name, episodes in data_sets.items():
        result, surprises = backtest(snapshot, name, episodes, context, horizon, parsed.samples)
        files = save_backtest(result, surprises, out, name, env_spec.seconds_per_row)
        results[name] = result.to_json() | {
            "surprise": surprises and surprises.to_json(),
            "files": list(map(str, files)),
        }
    position = {"step": snapshot.checkpoint.steps, "updates": snapshot.checkpoint.updates}
    sizes = {
        "context": context,
        "horizon": max(each["horizon"] for each in results.values()),
        "samples": parsed.samples,
    }
    return position | sizes | {"calibrated": bool(snapshot.calibration), "data_sets": results}


def _check_out(out: Path, data_sets: dict[str, "Recordings"]) -> None:
    """A run and other programs take each NPZ file in a folder of episodes for one."""
    for name, episodes in data_sets.items():
        if out.resolve() in {path.resolve().parent for path in episodes.paths if path.suffix.lower() == ".npz"}:
            raise ReverieError(f"{out} holds the episodes of {name}. Give --out another folder.")


def _lines(document: dict[str, Any]) -> Iterator[str]:
    first = next(iter(document["data_sets"].values()))
    kinds = ["root mean squared error in the data's units"] if first["observations"] or first["reward"] else []
    kinds += ["scores of text from 0 to 1"] if first["texts"] else []
    yield f"{' and '.join(kinds).capitalize()}, after a context of {document['context']:,} rows"
    for name, result in document["data_sets"].items():
        horizon = result["horizon"]
        steps = [step for step in (_SHOWN_STEPS if horizon <= 1000 else _FAR_STEPS) if step < horizon] + [horizon]
        scores = [*result["observations"].items(), *([("reward", result["reward"])] if result["reward"] else [])]
        table = [["rows ahead", "", *(f"{step:,}" for step in steps), "all"]]
        for quantity, score in scores:
            for label, key in (("model", "rmse"), ("last value", "last_value_rmse")):
                errors = [*(score[f"{key}_by_horizon"][step - 1] for step in steps), score[key]]
                cells = ["not finite" if error is None else f"{error:.3g}" for error in errors]
                table.append([quantity if key == "rmse" else "", label, *cells])
            shares = [*(score["coverage_by_horizon"][step - 1] for step in steps), score["coverage"]]
            table.append(["", "in 90% interval", *("-" if share is None else f"{share:.0%}" for share in shares)])
        for quantity, score in result["texts"].items():
            for place, (label, key) in enumerate(_TEXT_SCORES.items()):
                values = [*(score[f"{key}_by_horizon"][step - 1] for step in steps), score[key]]
                table.append(
                    ["" if place else quantity, label, *("-" if each is None else f"{each:.3f}" for each in values)]
                )
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        windows, episodes = result["windows"], result["episodes"]
        yield f"\n{name}: {counted(windows, 'window')} from {counted(episodes, 'episode')}"
        for row in table:
            cells = [f"{cell:{'<' if index < 2 else '>'}{widths[index]}}" for index, cell in enumerate(row)]
            yield f"  {'  '.join(cells)}"
        yield from _surprise_lines(result["surprise"]) if result["surprise"] else ()
        yield from (f"  Saved {file}" for file in result["files"])
    if first["surprise"] and not document["calibrated"]:
        yield "\nThe spread is not calibrated, so surprise is judged against the recording itself. See --calibrate."


def _surprise_lines(surprise: dict[str, Any]) -> Iterator[str]:
    count, spans = surprise["count"], surprise["spans"]
    found = f"{count:,} stretch{'es' * (count > 1)}" if count else "nothing"
    margin = f"by over {surprise['threshold']:.3g} standard deviations"
    yield f"  In {surprise['rows']:,} rows, {found} surprised the model {margin}"
    worst = sorted(spans, key=lambda span: -span["peak"])[:_SHOWN_SPANS]
    for span in (span for span in spans if span in worst):
        first, last = span["first_row"], span["last_row"]
        rows = f"rows {first:,} to {last:,}" if last > first else f"row {first:,}"
        yield f"    episode {span['episode']}, {rows}: {span['observation']}, by up to {span['peak']:.3g}"
    if count > len(worst):
        yield f"    and {count - len(worst):,} milder ones"
