"""Gathering what a run's report shows."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

import jax
import numpy as np

from reverie.core import Batch, Diagnostics
from reverie.datasets.storage.episode_folder import EpisodeFolder, stored_episodes
from reverie.episode import Episode
from reverie.evaluation.backtest import window_starts
from reverie.evaluation.calibration import with_calibration
from reverie.files import write_atomically
from reverie.inference.snapshot import Snapshot
from reverie.replay.windows import pack_steps, pad_windows
from reverie.report.evidence import Examples, History, Predictions, other_actions
from reverie.report.probe import Probe
from reverie.report.verdict import Case, verdict
from reverie.runs.checkpoints import CheckpointFolder
from reverie.runs.metrics import Row, read_metrics
from reverie.runs.progress import say
from reverie.runtime import compiled
from reverie.seeding import key_for

_BATCH, _WINDOW, _CONTEXT = 6, 50, 5
_WINDOWS, _PICTURE_WINDOWS = 48, 12
_FEWEST_EPISODES, _EXAMPLE_NUMBERS = 6, 2**23


def write_report_if_stale(snapshot: Snapshot) -> None:
    folder = snapshot.folder
    sources = (folder.settings, *folder.checkpoints.glob("*.safetensors"))
    if not folder.report.is_file() or any(folder.report.stat().st_mtime <= each.stat().st_mtime for each in sources):
        write_report(snapshot)
    say(f"Report: {folder.report}")


def write_report(snapshot: Snapshot, probe: Probe | None = None) -> None:
    # Matplotlib takes a second or more to import, and only the page needs it.
    from reverie.report.page import render

    final = with_calibration(snapshot)
    snapshot = final.validated
    folder, settings = snapshot.folder, snapshot.config.settings
    rows, predictions = read_metrics(folder.metrics), _predictions(snapshot) if settings.has_model else None
    # The snapshot may be the best checkpoint, which knows nothing of what has happened since.
    latest = CheckpointFolder(folder.checkpoints).latest() or snapshot.checkpoint
    history = None if settings.learns_from == "logs" or not snapshot.knows_rewards else _history(snapshot, rows)
    decisions = latest.steps // snapshot.env_spec.action_repeat
    case = Case(predictions, latest.updates, snapshot.knows_rewards, history, settings.has_model, decisions)
    if found := snapshot.identification:
        is_identified = snapshot.checkpoint.identification is not None
        case = replace(
            case,
            error=found.error if is_identified else found.errors.get("neural"),
            linear_error=found.errors["linear"],
        )
        case = replace(case, updates=case.updates if snapshot.knows_rewards or not is_identified else None)
    page = render(snapshot, final, latest, rows, predictions, verdict(case), probe)
    write_atomically(folder.report, page.encode(errors="replace"))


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
    seen = snapshot.usual_context if snapshot.agent.settings.state_space else _CONTEXT
    window = min(_WINDOW - _CONTEXT + seen, 1 + max(map(len, episodes)))
    batch, context = _windows(snapshot, episodes, window, most), min(seen, window // 2)
    are_held_out = path == folder.test_episodes
    misleading = batch._replace(steps=batch.steps._replace(action=other_actions(batch.steps.action, context)))
    step_rewards = np.concatenate([_step_rewards(episode) for episode in episodes])
    return Predictions(
        spec=replace(env_spec.spec, has_rewards=snapshot.knows_rewards),
        truth=Batch(batch.steps._replace(reward=batch.steps.taught_reward), batch.observed),
        has_arrived=batch.mask,
        model=_diagnose(snapshot, batch, context),
        misled=_diagnose(snapshot, misleading, context),
        context=context,
        are_held_out=are_held_out,
        step_rewards=(float(step_rewards.min()), float(step_rewards.max())),
        any_terminated=any(episode.terminated for episode in episodes),
        examples=decoded_examples(snapshot, window, context, skipped=0 if are_held_out else len(episodes)),
        vocabulary=env_spec.vocabulary,
    )


def decoded_examples(snapshot: Snapshot, window: int = _WINDOW, context: int = _CONTEXT, skipped: int = 0) -> Examples:
    """Of pictures that the model sees coarsely, from the training episodes before the newest `skipped`."""
    sizes = {each.name: math.prod(each.shape) for each in snapshot.env_spec.spec.predicted if each.kind == "image"}
    model = snapshot.agent.settings.model
    if not sizes or model.networks == "planet" or model.frame_detail == 1:
        return {}
    most = int(np.clip(_EXAMPLE_NUMBERS // (window * sum(sizes.values())), 1, _WINDOWS))
    stored = stored_episodes(EpisodeFolder(snapshot.folder.episodes), snapshot.env_spec, newest_first=True)
    episodes = _enough((episode for _, episode in itertools.islice(stored, skipped, None)), 2 * most)
    if not episodes:
        return {}
    batch = _windows(snapshot, episodes, window, most)
    decoded, real = _diagnose(snapshot, batch, context).closed_loop, batch.steps.observation
    return {name: (decoded[name][batch.observed], real[name][batch.observed]) for name in sizes}


def _windows(snapshot: Snapshot, episodes: list[Episode], window: int, most: int) -> Batch:
    """Evenly spaced. An episode that is shorter than a window gives one, padded."""
    starts = window_starts([max(len(episode), window - 1) for episode in episodes], window, most).tolist()
    steps = [snapshot.env_spec.steps_from(episodes[at], start, window) for at, start in starts]
    return pad_windows(list(map(pack_steps, steps)), window)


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
