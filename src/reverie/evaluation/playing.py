"""Playing episodes without exploration or learning, and choosing the tasks of a run's trials."""

import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from reverie.agents import Agent
from reverie.envs.stepping.batch import EnvBatch
from reverie.envs.stepping.recorder import Trials
from reverie.envs.tasks import spread_over
from reverie.episode import Episode
from reverie.runs.config import RunConfig
from reverie.runs.metrics import Row
from reverie.runtime.compiled import Driver
from reverie.seeding import generator_for


class Seat(NamedTuple):
    """In a turn-based game, the player that an agent controls, and the partner that controls all the others."""

    player: int
    partner: Agent
    partner_state: Any


def play(
    agent: Agent,
    state: Any,
    batch: EnvBatch,
    episodes: int,
    seed: int,
    purpose: str,
    should_continue: Callable[[], bool] = lambda: True,
    seat: Seat | None = None,
) -> Iterator[Episode]:
    """Exactly this many episodes, or trials, are started; keeping the first to end would favour short ones."""
    driver, others = (Driver(each, seed, purpose, explore=False) for each in (agent, seat.partner if seat else agent))
    try:
        while should_continue():
            starting = batch.idle[:episodes]
            batch.begin(starting)
            episodes -= len(starting)
            if not batch.running:
                return
            actions = driver.decide(state, batch)
            if seat:
                is_ours = np.asarray(batch.timesteps().player) == seat.player
                actions = np.where(is_ours[:, None], actions, others.decide(seat.partner_state, batch))
            yield from batch.advance(actions)
    finally:
        batch.rest()


def deal_training_tasks(batch: EnvBatch, config: RunConfig, episodes_so_far: int, own: slice) -> None:
    """Each pass takes every task once, in a new order. A process plays its `own` part of them."""
    tasks, settings = config.tasks, config.settings.trial

    def deal() -> Iterator[tuple[int, Any]]:
        first_pass, skipped = divmod(episodes_so_far // settings.episodes_per_trial, len(tasks))
        for number in itertools.count(first_pass):
            order = generator_for(config.seed, "tasks", number).permutation(len(tasks)).tolist()
            yield from ((index, tasks[index]) for index in order[skipped if number == first_pass else 0 :])

    if tasks:
        batch.play_trials(Trials(itertools.islice(deal(), own.start, None, own.step), settings))


def deal_test_tasks(batch: EnvBatch, config: RunConfig, trials: int) -> None:
    """The test tasks in order, evenly spaced if there are fewer trials. Without any, the training tasks serve."""
    numbered = list(enumerate([*config.tasks, *config.test_tasks]))
    if numbered:
        chosen = numbered[len(config.tasks) :] or numbered
        batch.play_trials(Trials(itertools.cycle(spread_over(chosen, trials)), config.settings.trial))


def episodes_in_trial(config: RunConfig) -> int:
    return config.settings.trial.episodes_per_trial if config.tasks else 1


def test_metrics(returns: Sequence[float], config: RunConfig) -> Row:
    """A trial's episodes follow each other in `returns`."""
    count = episodes_in_trial(config) if config.tasks else 0
    by_position = {f"test/return_{place + 1}": statistics.fmean(returns[place::count]) for place in range(count)}
    return {"test/return": statistics.fmean(returns)} | by_position
