"""Keeping part of the logs out of a fit, and scoring the model's forecasts on that part."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from reverie.agents import Agent
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.replay.windows import spread_over
from reverie.runtime import compiled
from reverie.seeding import generator_for, key_for
from reverie.settings import Settings
from reverie.text import is_text, wrong_words

_MOST_EPISODES, _FEWEST_ROWS = 20, 2
_LARGEST_SHARE, _LONG_WINDOW = 0.35, 128
_WINDOWS, _PICTURE_WINDOWS = 128, 24
_STILL_SPREAD, _ROWS_TO_TELL = 0.05, 50


def choose_held_out(episodes: Sequence[Episode], share: float, seed: int) -> list[Episode]:
    """Whole episodes, or the end of the longest where those would be over a third of the data."""
    if not share:
        return []
    lengths = np.array(getattr(episodes, "lengths", None) or list(map(len, episodes)))
    if len(episodes) > 1:
        count = min(max(1, round(share * len(episodes))), _MOST_EPISODES, len(episodes) - 1)
        chosen = generator_for(seed, "held out").choice(len(episodes), count, replace=False)
        if lengths[chosen].sum() <= max(share, _LARGEST_SHARE) * lengths.sum():
            return [episodes[index] for index in sorted(chosen.tolist())]
    episode = episodes[int(np.argmax(lengths))]
    rows = max(_FEWEST_ROWS, round(share * len(episode)))
    if len(episode) - rows < _FEWEST_ROWS:
        raise ReverieError(f"{len(episode)} steps are too few to hold some out. Give a longer log, or holdout=0.")
    # A log often ends at rest, where any forecast is right. Then the latest stretch that moves is taken.
    parts = (episode.part(stop - rows, stop) for stop in range(len(episode), rows, -max(1, rows // 2)))
    last = episode.part(len(episode) - rows, len(episode))
    return [next((part for part in parts if not _is_still(part, episode)), last)]


def _is_still(part: Episode, whole: Episode) -> bool:
    """Whether all the observations that vary in the whole hardly do in the part. Only numbers are judged."""
    if len(part) < _ROWS_TO_TELL or any(rows.ndim > 2 or is_text(rows) for rows in whole.observations.values()):
        return False
    within, overall = (
        np.hstack([each.observations[name].std(axis=0, dtype=float) for name in whole.observations])
        for each in (part, whole)
    )
    return bool(overall.any() and (within <= _STILL_SPREAD * overall).all())


def remove_held_out(held_out: Sequence[Episode], episode: Episode) -> list[Episode]:
    """What is left for training. Matching by content keeps the same rows out when a fit resumes with more data."""
    for index, held in enumerate(held_out):
        may_start = (episode.actions == held.actions[0]).reshape(len(episode), -1).all(axis=1)
        for start in np.flatnonzero(may_start).tolist():
            if start + len(held) <= len(episode) and _is_at(held, episode, start):
                spans = (0, start), (start + len(held), len(episode))
                parts = [episode.part(first, last) for first, last in spans if first < last]
                return [left for part in parts for left in remove_held_out(held_out[index + 1 :], part)]
    return [episode]


def _is_at(part: Episode, episode: Episode, start: int) -> bool:
    pairs = [(rows, episode.observations[name]) for name, rows in part.observations.items()]
    return all(
        np.array_equal(rows[:count], whole[start : start + count])
        for rows, whole in [*pairs, (part.actions, episode.actions)]
        for count in (1, len(rows))
    )


class Validator:
    """Forecasts held-out windows from a quarter of a training window.

    A model that trains on rollouts is judged on longer ones, as a slow drift hardly shows within a window.
    """

    def __init__(self, held_out: Sequence[Episode], env_spec: EnvironmentSpec, settings: Settings, basis: str) -> None:
        self.basis = basis
        longest, trained = 1 + max(map(len, held_out)), settings.learning.window
        window = min(max(trained, _LONG_WINDOW if settings.loss.rollout_weight else 0), longest)
        most = _PICTURE_WINDOWS if env_spec.has_pictures else _WINDOWS
        self._batch = spread_over([env_spec.steps_of(episode) for episode in held_out], window, most)
        self._context, self._has_rewards = max(min(trained, longest) // 4, 1), env_spec.has_rewards

    def error_ratio(self, agent: Agent, state: Any) -> float:
        """The model's error over that of repeating the last value, as a geometric mean of all that is predicted."""
        steps, context = self._batch.steps, self._context
        model = jax.device_get(compiled.diagnostics(agent, state, self._batch, context, key_for(0, "")))
        pairs = [(steps.observation[name], values, self._batch.observed) for name, values in model.open_loop.items()]
        if self._has_rewards:
            pairs.append((steps.reward, model.open_loop_reward, self._batch.mask))
        errors, trivial = [], []
        for truth, predicted, mask in (each for each in pairs if each[2][context:].any()):
            truth, axes = truth.astype(np.float32), None if truth.ndim > 3 else 0
            errors += np.ravel(np.mean((predicted - truth)[context:][mask[context:]] ** 2, axes)).tolist()
            trivial += np.ravel(np.mean((truth[context - 1] - truth)[context:][mask[context:]] ** 2, axes)).tolist()
        for name, words in model.open_loop_texts.items():
            truth, counts = steps.observation[name], self._batch.observed[context:]
            errors.append(wrong_words(words, truth)[context:][counts].sum() / max(counts.sum(), 1))
            trivial.append(wrong_words(truth[context - 1], truth)[context:][counts].sum() / max(counts.sum(), 1))
        # Where nothing moves there is nothing to compare with.
        ratios = [error / base for error, base in zip(errors, trivial, strict=True) if base > 0] or errors
        return math.exp(0.5 * np.mean(np.log(np.maximum(ratios, 1e-12))))
