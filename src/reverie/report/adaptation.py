"""How an agent adapts to a task within a trial: its returns, and its belief narrowing."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from reverie.datasets.storage.episode_folder import EpisodeFolder, stored_episodes
from reverie.envs.tasks import shared_tasks
from reverie.episode import Episode
from reverie.inference.snapshot import Snapshot
from reverie.replay.windows import pack_steps, pad_windows
from reverie.report.charts import BLUE, INK, ORANGE, figure_of, svg_of
from reverie.runtime import compiled
from reverie.seeding import key_for

Curves = Float[np.ndarray, "time trials"]

_MOST_TRIALS, _LONGEST_TRIAL, _MOST_ROWS, _MOST_PICTURES = 100, 1024, 8192, 1536


@dataclass(frozen=True)
class Adaptation:
    """NaN marks the rows that a curve lacks."""

    returns: Float[np.ndarray, "trials episodes"]
    rewards: Curves
    squared_errors: Curves
    variances: Curves
    restarts: Float[np.ndarray, " episodes-1"]
    """The rows at which later episodes usually start."""
    are_held_out: bool
    is_of_whole_trial: bool
    """Whether the errors are in all the trial's rewards, or in the next alone."""

    @property
    def summary(self) -> str:
        tasks = "tasks that it never trained on" if self.are_held_out else "its training tasks, as none is held out"
        means = ", ".join(f"{mean:.4g}" for mean in self.returns.mean(axis=0))
        asked = "all of the trial's rewards" if self.is_of_whole_trial else "the next reward"
        return (
            f"The latest test's trials ({len(self.returns)}), on {tasks}. Mean return by episode: {means}. "
            f"On the right, the belief at each row predicts {asked}. Its error should fall as it learns which task "
            "it has, and its own spread with it. Vertical lines mark where episodes start."
        )


def adaptation_of(snapshot: Snapshot) -> Adaptation | None:
    config, env_spec = snapshot.config, snapshot.env_spec
    if not config.tasks:
        return None
    returns, windows, ends = [], [], []
    are_held_out = not shared_tasks(config.tasks, config.test_tasks)
    room = _MOST_PICTURES if env_spec.has_pictures else _MOST_ROWS
    for trial in itertools.islice(_newest_trials(snapshot), min(config.settings.run.test_episodes, _MOST_TRIALS)):
        returns.append([episode.total_reward for episode in trial])
        are_held_out &= (trial[0].task or 0) >= len(config.tasks)
        if room > 0:
            windows.append(np.concatenate([pack_steps(env_spec.steps_of(each)) for each in trial])[:_LONGEST_TRIAL])
            ends.append(np.cumsum([len(episode) + 1 for episode in trial[:-1]]))
            room -= len(windows[-1])
    if not returns:
        return None
    batch, key = pad_windows(windows, max(map(len, windows))), key_for(config.seed, "report")
    error, spread = map(np.asarray, compiled.task_errors(snapshot.agent, snapshot.state, batch, key))
    return Adaptation(
        returns=np.array(returns),
        rewards=np.where(batch.mask & ~batch.steps.is_first, batch.steps.reward, np.nan),
        squared_errors=error,
        variances=spread,
        restarts=np.median(ends, axis=0),
        are_held_out=are_held_out,
        is_of_whole_trial=config.settings.trial.task_size > 0,
    )


def _newest_trials(snapshot: Snapshot) -> Iterator[list[Episode]]:
    """Only whole ones."""
    trial, count = list[Episode](), snapshot.config.settings.trial.episodes_per_trial
    for _, episode in stored_episodes(EpisodeFolder(snapshot.folder.test_episodes), snapshot.env_spec, True):
        trial.insert(0, episode)
        if episode.starts_trial:
            if len(trial) == count:
                yield trial
            trial = []


def adaptation_chart(trials: Adaptation) -> bytes:
    figure, (returns, rewards, belief) = figure_of(3, columns=3, height=3.0)
    places = np.arange(1, trials.returns.shape[1] + 1)
    returns.plot(places, trials.returns.T, ".-", color=BLUE, alpha=0.25, linewidth=0.8)
    returns.plot(places, trials.returns.mean(axis=0), "D-", color=ORANGE, label="mean")
    returns.set(title="Return of each trial's episodes", xlabel="episode", xticks=places[:: 1 + len(places) // 10])
    returns.legend()
    rewards.plot(_mean(trials.rewards), color=BLUE)
    rewards.set_title("Mean reward")
    belief.plot(np.sqrt(_mean(trials.squared_errors)), color=INK, label="error")
    belief.plot(np.sqrt(_mean(trials.variances)), "--", color=ORANGE, label="its own spread")
    belief.set(title="The belief narrowing", ylim=(0, None))
    belief.legend()
    for axes in (rewards, belief):
        axes.set_xlabel("row of the trial")
        for row in trials.restarts[trials.restarts < len(trials.rewards)]:
            axes.axvline(row, color=INK, linewidth=0.5)
    return svg_of(figure)


def _mean(curves: Curves) -> Float[np.ndarray, " time"]:
    return np.asarray(np.ma.masked_invalid(curves).mean(axis=1).filled(np.nan))
