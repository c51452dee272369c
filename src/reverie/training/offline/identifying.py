"""A fit's identification of a state-space model, and the choice between that and the neural cell."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from reverie.agents import AGENTS, Agent
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.episode import Episode
from reverie.identification.effort import Effort
from reverie.identification.scoring import Forecasts, Scorer
from reverie.identification.search import Search
from reverie.identification.series import Series, Units, Windows
from reverie.identification.signals import MOST_SIGNALS, batch_of, outputs_of, periods_of, series_of
from reverie.identification.state_space import StateSpace, from_json
from reverie.identification.subspace import actions_lead
from reverie.jax_settings import jax_defaults
from reverie.nn.naming import named_arrays
from reverie.runs.checkpoints import Checkpoint, Identification
from reverie.runtime import compiled
from reverie.seeding import generator_for, key_for
from reverie.settings.options import with_values
from reverie.setup.resolve import with_state_space

_FEWEST_ROWS, _MOST_ROWS, _MOST_EPISODES, _SHORTEST_EPISODE = 100, 100_000, 500, 12
# The neural cell must cut the error to this share, as it extrapolates worse than the held-out rows show.
# With rewards, its policy has had more practice.
_NEURAL_BAR, _NEURAL_BAR_WITH_REWARDS = 2 / 3, 1.1


def why_unidentifiable(env_spec: EnvironmentSpec) -> str | None:
    spec = env_spec.spec
    if not env_spec.is_plain or spec.masks_moves:
        return "some observations are not plain numbers"
    outputs, given = (sum(each.shape[0] for each in signals) for signals in (spec.predicted, spec.inputs))
    if max(outputs, spec.action_size + given - outputs) > MOST_SIGNALS:
        return f"there are more than {MOST_SIGNALS} observations or inputs"
    return None


def series_from(env_spec: EnvironmentSpec, episodes: Iterable[Episode]) -> list[Series]:
    """The first rows, up to a limit. It is empty if there are too few."""
    logs, left = [], _MOST_ROWS
    for episode in itertools.islice((each for each in episodes if len(each) >= _SHORTEST_EPISODE), _MOST_EPISODES):
        logs.append(series_of(env_spec.spec, env_spec.steps_from(episode, 0, left)))
        if (left := left - len(episode)) < _SHORTEST_EPISODE:
            break
    return logs


def is_enough(logs: Sequence[Series]) -> bool:
    return sum(len(each.outputs) for each in logs) >= _FEWEST_ROWS


def with_action_timing(env_spec: EnvironmentSpec, episodes: Iterable[Episode]) -> EnvironmentSpec:
    """The plain numbers decide, for all the observations."""
    plain = replace(env_spec, observation_codecs=tuple(each for each in env_spec.observation_codecs if each.is_plain))
    if not plain.spec.predicted or why_unidentifiable(plain) or not is_enough(logs := series_from(plain, episodes)):
        return env_spec
    logs = list(map(Units.of(logs).standardise, logs))
    return replace(env_spec, actions_lead=actions_lead(logs, env_spec.spec.action_size))


class Identifier:
    def __init__(
        self, agent: Agent, seed: int, logs: Sequence[Series], held_out: Sequence[Series], earlier: StateSpace | None
    ) -> None:
        self._agent, self._seed = agent, seed
        self._units = (earlier.units if earlier else Units.of(logs)).over([*logs, *held_out])
        self._earlier = earlier and replace(earlier, units=self._units)
        self._search = Search(logs, held_out, self._units, generator_for(seed, "identification"))

    @property
    def scorer(self) -> Scorer:
        return self._search.scorer

    def identify(self, effort: Effort, basis: str) -> Identification:
        settings = self._agent.settings.identification
        found = self._search.run(
            effort, periods_of(self._agent.spec), settings.order, settings.identify == "linear", self._earlier
        )
        best = found.residual if found.residual and settings.identify == "residual" else found.best
        errors = {"linear": found.linear.error} | ({"residual": found.residual.error} if found.residual else {})
        # A reward head would have to learn again on another model's states.
        final = None if self._agent.spec.has_rewards or best is found.linear else self._search.refitted(best.model)
        model, validated, linear = (each.to_json() for each in (final or best.model, best.model, found.linear.model))
        return Identification(model, validated, linear, best.error, errors, basis, effort.limit)

    def judged(self, found: Identification, neural_state: Any) -> Identification:
        """With the neural cell's error, and the choice."""
        spec, units = self._agent.spec, self._units

        def forecast(windows: Windows) -> Forecasts:
            batch, context = batch_of(spec, windows, units), int(windows.is_seen.sum(axis=0).max())
            model = jax.device_get(compiled.diagnostics(self._agent, neural_state, batch, context, key_for(0, "")))
            outputs = np.concatenate([model.open_loop[each.name] for each in outputs_of(spec)], axis=-1)
            return (outputs - units.output_mean) / units.output_std

        error, bar = self.scorer(forecast), _NEURAL_BAR_WITH_REWARDS if spec.has_rewards else _NEURAL_BAR
        return found._replace(errors=found.errors | {"neural": error}, is_chosen=error > bar * found.error)


def agent_for(found: Identification, agent: Agent) -> Agent:
    """The agent that has the identified model as its cell, and leaves it as it is."""
    changes = {"freeze": ("dynamics",), "rollout_weight": 0.0, "buckets": 1}
    return AGENTS[agent.settings.agent](agent.spec, with_values(with_state_space(agent.settings, found.model), changes))


@jax_defaults()
def untrained_checkpoint(found: Identification, agent: Agent, seed: int, steps: int, episodes: int) -> Checkpoint:
    """Its heads and its policy have learned nothing. Identification counts as one update."""
    arrays = named_arrays(agent_for(found, agent).init(generator_for(seed, "weights")))
    return Checkpoint(arrays, steps, episodes, 0, 1, 0.0, {}, identification=found)


def summary_of(found: Identification) -> str:
    choice = from_json(found.model).describe() if found.is_chosen else "the neural cell"
    return f"Chose {choice}. The error of free simulations, in standard deviations, is {found.errors_in_words}."
