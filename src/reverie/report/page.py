"""The page of one run."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from reverie.control.signals import Signals, why_not_a_plant
from reverie.evaluation.backtest import Backtest
from reverie.evaluation.calibration import held_out_backtest, held_out_episodes
from reverie.evaluation.texts import as_references
from reverie.identification.state_space import from_json
from reverie.inference.snapshot import Snapshot
from reverie.metrics import TextMetrics
from reverie.names import counted
from reverie.report import charts, evidence, markup, pictures
from reverie.report.adaptation import adaptation_chart, adaptation_of
from reverie.report.evidence import Predictions
from reverie.report.plant import FreeRun, Responses, default_controller
from reverie.report.probe import Probe
from reverie.report.sharpening import sharpened
from reverie.report.verdict import Finding
from reverie.runs.checkpoints import Checkpoint
from reverie.runs.metrics import Row, read_rows
from reverie.runs.progress import clock, short_number

_SHEET_COLUMNS, _MOST_SCORES, _FEWEST_SIMULATED_ROWS = 12, 30, 12
_CONDITIONS = ("seed", "planner", "env", "env_kwargs", "tasks", "goal", "partner")
_SHOWN_ELSEWHERE = ("train/", "test/", "held_out/")


def render(
    snapshot: Snapshot,
    final: Snapshot,
    latest: Checkpoint,
    rows: list[Row],
    predictions: Predictions | None,
    findings: Mapping[str, Finding],
    probe: Probe | None,
) -> str:
    """`final` is what users get. It differs from the snapshot where it has been fitted to the held-out rows too."""
    config, is_fit = snapshot.config, snapshot.config.settings.learns_from == "logs"
    title = f"Model of {config.env_name}" if is_fit else f"{config.env_name} from {config.observe}"
    facts = _fit_results(snapshot, latest, rows) if is_fit else _training_results(snapshot, latest, rows)
    if final.agent.settings.state_space != snapshot.agent.settings.state_space:
        facts["short logs"] = "It was then fitted again, to all rows. The forecasts here are from before that."
    facts |= {"time": clock(sum(latest.seconds.values())), "preset": f"{config.preset}, seed {config.seed}"}
    facts |= snapshot.env_spec.describe(has_env=not is_fit) | config.facts
    backtest, adaptation = held_out_backtest(snapshot), adaptation_of(snapshot)

    def body() -> Iterator[str]:
        clip = "" if is_fit else _clip(snapshot.folder.clip)
        yield f'<h1>{escape(title)}</h1><div class="top">{markup.table(facts)}{clip}</div>'
        yield f'<h2>Verdict</h2><table class="verdict">{"".join(map(_finding, findings, findings.values()))}</table>'
        yield from _plant(snapshot, final) if is_fit else ()
        yield from (
            _held_out_curve(rows, None if snapshot.checkpoint.identification else snapshot.checkpoint.updates)
            if is_fit
            else _learning_curve(rows)
        )
        if adaptation:
            yield f"<h2>Adapting to a task</h2><p>{adaptation.summary}</p>"
            yield markup.chart(adaptation_chart(adaptation), "Return by episode, and the belief narrowing")
        if scores := read_rows(snapshot.folder.scores):
            yield f"<h2>Scores from reverie eval</h2>{_scores(scores)}"
        if predictions:
            yield from _predictions(predictions, snapshot.env_spec.seconds_per_row)
        if predictions and predictions.spec.has_rewards:
            yield f"<h2>Predicted against true reward</h2><p>{_reward_summary(predictions)}</p>"
            yield markup.chart(charts.rewards(predictions), "Predicted against true reward")
        if backtest:
            yield from _calibration(backtest, bool(snapshot.calibration))
        if probe:
            yield f"<h2>What the belief has captured</h2>{_probe(probe)}"
        yield from _losses(rows) if latest.updates or not snapshot.checkpoint.identification else ()
        yield "<h2>Where the time went</h2>"
        yield markup.chart(charts.time_spent(latest.seconds), "Seconds by activity")
        yield "<p>Learning that ran beside collecting counts only where it was waited for.</p>"
        yield f"<details><summary>Settings</summary>{markup.table(config.shown_settings)}</details>"

    with charts.report_style():
        return markup.document(title, body())


def _training_results(snapshot: Snapshot, latest: Checkpoint, rows: list[Row]) -> dict[str, str]:
    shown, config, facts = snapshot.checkpoint.updates, snapshot.config, {}
    if tests := [row for row in rows if "test/return" in row]:
        facts["latest test return"] = f"{short_number(tests[-1]['test/return'])} at step {tests[-1]['step']:,}"
    if returns := [row["train/return"] for row in rows if "train/return" in row]:
        few = max(1, min(config.settings.learning.warmup_episodes, len(returns) // 2))
        first, last = (short_number(sum(part) / len(part)) for part in (returns[:few], returns[-4:]))
        facts["training return"] = f"{first} at first, {last} lately"
    elif rates := [row["train/reward"] for row in rows if "train/reward" in row]:
        facts["reward per step"] = f"{short_number(rates[0])} at first, {short_number(rates[-1])} lately"
    facts["experience"] = f"{latest.steps:,} steps in {counted(latest.episodes, 'episode')}"
    facts["updates"] = f"{latest.updates:,}"
    if shown != latest.updates:
        facts["updates"] += f"; the checkpoint shown here is that of update {shown:,}"
    return facts


def _fit_results(snapshot: Snapshot, latest: Checkpoint, rows: list[Row]) -> dict[str, str]:
    shown, facts = None if snapshot.checkpoint.identification else snapshot.checkpoint.updates, {}
    for row in (row for row in rows if row.get("updates") == shown and "held_out/error_ratio" in row):
        facts["held-out error"] = f"{row['held_out/error_ratio']:.3g} times that of repeating the last value"
    updates = f"{latest.updates:,}" + (f"; the checkpoint shown here is that of update {shown:,}" if facts else "")
    if found := snapshot.identification:
        facts["model"] = from_json(found.model).describe() if shown is None else "the neural cell"
        facts["error of free simulations"] = f"{found.errors_in_words}, in standard deviations"
    return facts | {"data": f"{latest.steps:,} steps in {counted(latest.episodes, 'episode')}", "updates": updates}


def _plant(snapshot: Snapshot, final: Snapshot) -> Iterator[str]:
    env_spec = snapshot.env_spec
    if why_not_a_plant(env_spec):
        return
    from reverie.report import plant_page

    signals, held_out = Signals(env_spec, "report"), held_out_episodes(snapshot)
    if held_out and len(longest := max(held_out, key=len)) >= _FEWEST_SIMULATED_ROWS:
        yield from plant_page.free_run_section(FreeRun.of(snapshot, signals, longest))
    if final.identification:
        model = signals.adopt(final.state_space("report"))
        yield from plant_page.responses_section(Responses.of(model, signals))
        if controller := default_controller(model, signals):
            yield "<h2>A controller with default settings</h2>"
            yield from plant_page.loop_section(controller)


def _losses(rows: list[Row]) -> Iterator[str]:
    yield "<h2>Losses</h2>"
    names = {name for row in rows for name in row if "/" in name and not name.startswith(_SHOWN_ELSEWHERE)}
    if names:
        ordered = sorted(names, key=lambda name: (not name.startswith("loss/"), name))
        yield markup.chart(charts.losses(rows, ordered), "Losses against updates")
    else:
        yield "<p>The agent has not been updated yet. Train for longer.</p>"


def _finding(question: str, finding: Finding) -> str:
    style = {"Yes": "yes", "No": "no"}.get(finding.answer, "open")
    advice = f"<p>What to try: {escape(finding.advice)}</p>" if finding.advice else ""
    return (
        f'<tr><th>{escape(question)}</th><td class="{style}">{finding.answer}</td>'
        f"<td>{escape(finding.reason)}{advice}</td></tr>"
    )


def _learning_curve(rows: list[Row]) -> Iterator[str]:
    yield "<h2>Learning curve</h2>"
    if any("train/return" in row for row in rows):
        yield markup.chart(charts.learning_curve(rows), "Return against steps and against time")
    else:
        yield "<p>No episode has ended yet.</p>"


def _held_out_curve(rows: list[Row], updates: int | None) -> Iterator[str]:
    if any("held_out/error_ratio" in row for row in rows):
        yield "<h2>The neural cell's error on held-out data</h2>"
        yield "<p>If the curve turns upwards, the logs are being memorised.</p>"
        yield markup.chart(charts.held_out_curve(rows, updates), "Held-out error against updates")


def _calibration(result: Backtest, is_calibrated: bool) -> Iterator[str]:
    if not any(each.spread_metrics().count for _, each in result.labelled()):
        return
    uncalibrated = "are the model's own: set calibrate to fit them"
    state = "were calibrated on these same episodes" if is_calibrated else uncalibrated
    yield (
        "<h2>Is the spread of forecasts honest?</h2>"
        f"<p>Over {len(result.starts):,} windows that the model never trained on. An honest spread follows the black "
        f"lines, and one below them is too narrow. The spreads {state}.</p>"
    )
    yield markup.chart(charts.calibration(result), "Coverage of forecast intervals")


def _scores(scores: Sequence[Mapping[str, Any]]) -> str:
    whole = []
    for score in scores:
        # A line that was edited by hand must not cost the whole report.
        with contextlib.suppress(LookupError, TypeError, ValueError, OverflowError):
            whole.append(((int(score["step"]), int(score["updates"])), _score_line(score)))
    lines = [line for _, line in sorted(whole[-_MOST_SCORES:], key=lambda pair: pair[0])]
    left_out = f"<p>{len(whole) - len(lines)} earlier scores are not shown.</p>" if len(whole) > len(lines) else ""
    if damaged := len(scores) - len(whole):
        left_out += f"<p>Damaged scores are not shown ({damaged}). Run reverie eval again to replace them.</p>"
    return markup.grid(["step", "updates", "episodes", "mean return (95% interval)", "played with"], lines) + left_out


def _score_line(score: Mapping[str, Any]) -> list[object]:
    def estimate(mean: float, interval: Sequence[float] | None) -> str:
        return f"{mean:.4g} ({interval[0]:.4g} to {interval[1]:.4g})" if interval else f"{mean:.4g}"

    result = estimate(score["mean_return"], score.get("confidence_interval"))
    if means := score.get("mean_by_episode"):
        result += f"; by episode {', '.join(f'{mean:.4g}' for mean in means)}"
    if info := score.get("info"):
        result += f"; {info['key']} {estimate(info['mean'], info['confidence_interval'])}"
    conditions = [f"{key} {score[key]}" for key in _CONDITIONS if score.get(key)]
    return [f"{score['step']:,}", f"{score['updates']:,}", len(score["returns"]), result, ", ".join(conditions)]


def _probe(probe: Probe) -> str:
    def judge(score: float | None) -> list[str]:
        if score is None:
            return ["", "constant in the held-out rows"]
        return [f"{score:.2f}", "captured" if score >= 0.8 else "partly captured" if score >= 0.3 else "not captured"]

    lines = [[name, each.size, *judge(each.r_squared)] for name, each in probe.quantities.items()]
    return (
        f"<p>The agent never gets these quantities of {escape(probe.source)}. Ridge regression from its belief was "
        f"fitted on {probe.fitted_rows:,} rows and scored on {probe.held_out_rows:,} others. An R² of 1 is exact, "
        f"and 0 is no better than a constant.</p>{markup.grid(['quantity', 'dimensions', 'R²', ''], lines)}"
    )


def _clip(file: Path) -> str:
    if not file.is_file():
        return "<figure><p>There is no clip: no test has ended yet, or the environment does not render.</p></figure>"
    image = markup.image(file.read_bytes(), "gif", "A clip of the agent", "clip")
    return f"<figure>{image}<figcaption>The agent in its latest test.</figcaption></figure>"


def _predictions(predictions: Predictions, seconds_per_row: float | None) -> Iterator[str]:
    source = "data that it never trained on" if predictions.are_held_out else "a training episode"
    given = "actions and the recorded disturbances" if predictions.spec.disturbances else "actions"
    yield (
        "<h2>Open-loop predictions beside the truth</h2>"
        f"<p>The model sees the first {predictions.context} observations (shaded) of a window of {source}. "
        f"After that it gets only the {given}.</p>"
    )
    for name in (each.name for each in predictions.spec.predicted if each.kind == "image"):
        if len(predictions.spec.predicted) > 1:
            yield f"<h3>{escape(name)}</h3>"
        truth, _, _, imagined = predictions.shown(name)
        sharp = sharpened(imagined, *predictions.examples[name]) if name in predictions.examples else None
        yield _sheet(predictions, name, sharp)
        if sharp is not None:
            yield "<p>The model sees frames coarsely. Sharpening adds the detail of similar training frames.</p>"
        clip = pictures.gif(list(pictures.side_by_side(truth, imagined if sharp is None else sharp)), seconds_per_row)
        image = markup.image(clip, "gif", "Truth beside the open-loop prediction", "clip")
        caption = "<figcaption>Truth on the left, open loop on the right.</figcaption>"
        yield f'<figure class="pair">{image}{caption}</figure>'
    if vectors := [each.name for each in predictions.spec.predicted if each.kind == "vector"]:
        chart, left_out = charts.vector_predictions(predictions, vectors)
        yield markup.chart(chart, "Open-loop predictions of each dimension")
        if left_out:
            yield f"<p>{left_out} more dimensions are not shown.</p>"
    for each in predictions.spec.texts:
        yield f"<h3>{escape(each.name)}</h3>{_texts(predictions, each.name)}"


def _texts(predictions: Predictions, name: str) -> str:
    (steps, mask), context, spelled = predictions.truth, predictions.context, predictions.vocabulary.spelled
    truth, written = spelled(steps.observation[name]), spelled(predictions.model.open_loop_texts[name])
    window, later = predictions.longest(1)[0], mask & (np.arange(len(mask)) >= context)[:, None]
    lines = [
        [time, truth[time, window], written[time, window] if time >= context else "(seen)"]
        for time in np.flatnonzero(mask[:, window])[context - 1 :][:_SHEET_COLUMNS]
    ]
    summary = ""
    if later.any():
        accuracy = TextMetrics(written[later].tolist(), as_references(truth[later]).tolist()).token_accuracy()
        summary = f"<p>Up to {predictions.horizon} decisions ahead, {accuracy:.0%} of the words are right.</p>"
    return markup.grid(["decision", "truth", "open loop"], lines) + summary


def _sheet(predictions: Predictions, name: str, sharp: pictures.Frames | None) -> str:
    truth, seen, closed, imagined = predictions.shown(name)
    context = predictions.context
    later = np.geomspace(1, max(len(truth) - context, 1), _SHEET_COLUMNS - 2).round().astype(int) + context - 1
    times = sorted({0, context - 1, *later.tolist()} & set(range(len(truth))))
    lines = {"truth": truth} | ({} if np.array_equal(truth, seen) else {"as seen": seen})
    lines |= {"closed loop": closed, "open loop": imagined, "its error": pictures.error_frames(seen, imagined)}
    lines |= {} if sharp is None else {"open loop, sharpened": sharp}
    heads = "".join(f'<th class="seen">{time}</th>' if time < context else f"<th>{time}</th>" for time in times)
    html = [f"<tr><th>decision</th>{heads}{'<th></th>' * (_SHEET_COLUMNS - len(times))}</tr>"]
    for label, frames in lines.items():
        cells = (markup.image(pictures.png(frames[time]), "png", f"{label} at decision {time}") for time in times)
        html.append(f"<tr><th>{label}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
    return f'<table class="sheet">{"".join(html)}</table>'


def _reward_summary(predictions: Predictions) -> str:
    truth = np.asarray(predictions.truth.steps.reward, float)[predictions.rewarded]
    error, spread = evidence.reward_errors(predictions)
    summary = f"Over the windows examined, the root mean squared error is {error:.3g}"
    if np.ptp(truth) == 0:
        return f"{summary}. The true reward was {truth[0]:.3g} throughout."
    return f"{summary}. The best constant guess would give {spread:.3g}."
