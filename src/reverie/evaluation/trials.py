"""Which tasks a run's trials are on, and how their episodes are summed up."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from reverie.envs.stepping.batch import EnvBatch
from reverie.envs.stepping.trials import Trials
from reverie.envs.tasks import spread_over
from reverie.runs.config import RunConfig
from reverie.runs.metrics import Row
from reverie.seeding import generator_for


def deal_training_tasks(batch: EnvBatch, config: RunConfig, episodes_so_far: int, own: slice) -> None:
    """Each pass takes every task once, in a new order. A process plays its `own` part of them."""
    tasks, settings = config.tasks, config.settings.trial

    def dealt() -> Iterator[tuple[int, Any]]:
        first_pass, skipped = divmod(episodes_so_far // settings.episodes_per_trial, len(tasks))
        for number in itertools.count(first_pass):
            order = generator_for(config.seed, "tasks", number).permutation(len(tasks)).tolist()
            yield from ((index, tasks[index]) for index in order[skipped * (number == first_pass) :])

    if tasks:
        batch.play_trials(Trials(itertools.islice(dealt(), own.start, None, own.step), settings))


def deal_test_tasks(batch: EnvBatch, config: RunConfig, trials: int) -> None:
    """In their order, and spread over all where there are fewer trials. Without any, the training tasks stand in."""
    numbered = list(enumerate([*config.tasks, *config.test_tasks]))
    if numbered:
        chosen = numbered[len(config.tasks) :] or numbered
        batch.play_trials(Trials(itertools.cycle(spread_over(chosen, trials)), config.settings.trial))


def episodes_in_trial(config: RunConfig) -> int:
    return config.settings.trial.episodes_per_trial if config.tasks else 1


def test_metrics(returns: Sequence[float], config: RunConfig) -> Row:
    """A trial's episodes follow each other in `returns`."""
    count = episodes_in_trial(config) * bool(config.tasks)
    by_position = {f"test/return_{place + 1}": statistics.fmean(returns[place::count]) for place in range(count)}
    return {"test/return": statistics.fmean(returns)} | by_position
