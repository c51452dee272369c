"""Gathering what a run's report shows."""

from collections.abc import Iterable
from dataclasses import replace

import jax
import numpy as np

from reverie.core import Batch, Diagnostics, Episode
from reverie.datasets.storage.episode_folder import EpisodeFolder, stored_episodes
from reverie.evaluation.backtest import window_starts
from reverie.evaluation.calibration import held_out, held_out_backtest, with_calibration
from reverie.files import write_atomically
from reverie.inference.snapshot import Snapshot
from reverie.replay.windows import pack_steps, pad_windows
from reverie.report.contents import Contents, Predictions
from reverie.report.evidence import History, other_actions
from reverie.report.probe import Probe
from reverie.report.verdict import Case, verdict
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder
from reverie.runs.metrics import Row, read_metrics, read_rows
from reverie.runs.progress import clock, say, short_number
from reverie.runtime import compiled
from reverie.seeding import key_for

_BATCH, _WINDOW, _CONTEXT = 6, 50, 5
_WINDOWS, _PICTURE_WINDOWS = 48, 12
_FEWEST_EPISODES = 6


def write_report_if_stale(snapshot: Snapshot) -> None:
    folder = snapshot.folder
    sources = (folder.settings, CheckpointFolder(folder.checkpoints).files()[-1].path)
    if not folder.report.is_file() or any(folder.report.stat().st_mtime <= each.stat().st_mtime for each in sources):
        write_report(snapshot)
    say(f"Report: {folder.report}")


def write_report(snapshot: Snapshot, probe: Probe | None = None) -> None:
    # Matplotlib takes a second or more to import, and only these need it.
    from reverie.report.adaptation import adaptation_of
    from reverie.report.page import render

    snapshot = with_calibration(snapshot)
    folder, config, env_spec = snapshot.folder, snapshot.config, snapshot.env_spec
    has_model = config.settings.has_model
    rows, predictions = read_metrics(folder.metrics), _predictions(snapshot) if has_model else None
    is_fit = config.settings.learns_from == "logs"
    # The snapshot may be the best checkpoint, which knows nothing of what has happened since.
    latest = CheckpointFolder(folder.checkpoints).latest() or snapshot.checkpoint
    results = _fit_results(snapshot, latest, rows) if is_fit else _training_results(snapshot, latest, rows)
    results |= {"time": clock(sum(latest.seconds.values())), "preset": f"{config.preset}, seed {config.seed}"}
    history = None if is_fit or not snapshot.knows_rewards else _history(snapshot, rows)
    contents = Contents(
        title=f"Model of {config.env_name}" if is_fit else f"{config.env_name} from {config.observe}",
        facts=results | env_spec.describe(has_env=not is_fit) | config.facts,
        settings=config.shown_settings,
        rows=rows,
        seconds=latest.seconds,
        seconds_per_row=env_spec.seconds_per_row,
        clip=folder.clip.read_bytes() if folder.clip.is_file() else None,
        predictions=predictions,
        is_fit=is_fit,
        updates=snapshot.checkpoint.updates,
        scores=read_rows(folder.scores),
        probe=probe,
        held_out=held_out_backtest(snapshot, held_out(snapshot)) if has_model and snapshot.checkpoint.updates else None,
        is_calibrated=bool(snapshot.calibration),
        adaptation=adaptation_of(snapshot),
    )
    decisions = latest.steps // env_spec.action_repeat
    findings = verdict(Case(predictions, latest.updates, snapshot.knows_rewards, history, has_model, decisions))
    write_atomically(folder.report, render(contents, findings).encode(errors="replace"))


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
    facts["experience"] = f"{latest.steps:,} steps in {latest.episodes:,} episodes"
    facts["updates"] = f"{latest.updates:,}"
    if shown != latest.updates:
        facts["updates"] += f"; the checkpoint shown here is that of update {shown:,}"
    return facts


def _fit_results(snapshot: Snapshot, latest: Checkpoint, rows: list[Row]) -> dict[str, str]:
    shown, facts = snapshot.checkpoint.updates, {}
    for row in (row for row in rows if row.get("updates") == shown and "held_out/error_ratio" in row):
        facts["held-out error"] = f"{row['held_out/error_ratio']:.3g} times that of repeating the last value"
    updates = f"{latest.updates:,}" + (f"; the checkpoint shown here is that of update {shown:,}" if facts else "")
    episodes = "1 episode" if latest.episodes == 1 else f"{latest.episodes:,} episodes"
    return facts | {"data": f"{latest.steps:,} steps in {episodes}", "updates": updates}


def _history(snapshot: Snapshot, rows: list[Row]) -> History:
    played = [row for row in rows if "train/return" in row and "train/steps" in row]
    tests = [row["test/return"] for row in rows if "test/return" in row]
    if len(rates := [row["train/reward"] for row in rows if "train/reward" in row]) > 2 * len(played):
        # A process that shows no end is judged by its reward per step.
        played, tests = [{"train/return": rate, "train/steps": 1} for rate in rates], []
    return History(
        returns=np.array([row["train/return"] for row in played], float),
        steps=np.array([row["train/steps"] for row in played], float),
        test_returns=np.array(tests, float),
        warmup_episodes=snapshot.config.settings.learning.warmup_episodes,
        action_repeat=snapshot.env_spec.action_repeat,
        episode_steps=snapshot.env_spec.episode_steps,
    )


def _predictions(snapshot: Snapshot) -> Predictions | None:
    """On the newest test episodes, or on training episodes until there is a test."""
    folder, env_spec = snapshot.folder, snapshot.env_spec
    most = _PICTURE_WINDOWS if env_spec.has_pictures else _WINDOWS
    for path in (folder.test_episodes, folder.episodes):
        newest = (episode for _, episode in stored_episodes(EpisodeFolder(path), env_spec, newest_first=True))
        if episodes := _enough(newest, most):
            break
    else:
        return None
    window = min(_WINDOW, 1 + max(map(len, episodes)))
    # An episode that is shorter than a window gives one, padded.
    starts = window_starts([max(len(episode), window - 1) for episode in episodes], window, most).tolist()
    # From a row earlier, as a row arrives with the action and reward that led to it.
    parts = [(episodes[index].part(max(start - 1, 0), start + window - 1), start > 0) for index, start in starts]
    batch = pad_windows([pack_steps(env_spec.steps_of(part))[skipped:] for part, skipped in parts], window)
    context = min(_CONTEXT, window // 2)
    misleading = batch._replace(steps=batch.steps._replace(action=other_actions(batch.steps.action, context)))
    step_rewards = np.concatenate([_step_rewards(episode) for episode in episodes])
    return Predictions(
        spec=replace(env_spec.spec, has_rewards=snapshot.knows_rewards),
        truth=Batch(batch.steps._replace(reward=batch.steps.taught_reward), batch.observed),
        has_arrived=batch.mask,
        model=_diagnose(snapshot, batch, context),
        misled=_diagnose(snapshot, misleading, context),
        context=context,
        are_held_out=path == folder.test_episodes,
        step_rewards=(float(step_rewards.min()), float(step_rewards.max())),
        any_terminated=any(episode.terminated for episode in episodes),
    )


def _enough(episodes: Iterable[Episode], windows: int) -> list[Episode]:
    """A few, or more where they are short."""
    taken: list[Episode] = []
    for episode in episodes:
        taken.append(episode)
        if len(taken) >= windows or (len(taken) >= _FEWEST_EPISODES and sum(map(len, taken)) >= windows * _WINDOW / 2):
            break
    return taken


def _step_rewards(episode: Episode) -> np.ndarray:
    """For each environment step. The last decision may have been held for fewer than the rest."""
    held = np.diff(np.minimum(np.arange(len(episode) + 1) * (episode.action_repeat or 1), episode.steps))
    return np.zeros(1) if episode.rewards is None else episode.rewards / np.maximum(held, 1)


def _diagnose(snapshot: Snapshot, batch: Batch, context: int) -> Diagnostics:
    """A few windows at a time and always in one shape, which compiles once."""
    count, key, parts = batch.mask.shape[1], key_for(snapshot.config.seed, "report"), []
    for first in range(0, count, _BATCH):
        columns = np.arange(first, first + _BATCH) % count
        part = jax.tree.map(lambda each, columns=columns: each[:, columns], batch)
        parts.append(jax.device_get(compiled.diagnostics(snapshot.agent, snapshot.state, part, context, key)))
    return jax.tree.map(lambda *each: np.concatenate(each, axis=1)[:, :count], *parts)
