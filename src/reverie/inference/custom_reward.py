"""Planning against the user's own reward function.

The function runs between compiled calls, on NumPy arrays. So it may be any Python, and whatever it reads, such as a
setpoint, may change at any time with no compilation.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.agents import Agent
from reverie.core import Step
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.errors import ReverieError
from reverie.jax_settings import jit
from reverie.models.action_masks import legal_plans
from reverie.models.dynamics import Belief
from reverie.models.predictions import predict_steps
from reverie.models.world_model import merge_time
from reverie.ops.controls import Legal, last_action
from reverie.ops.returns import reach_weights
from reverie.planners.sampling import SamplingPlanner
from reverie.runtime.compiled import RawKey, typed_key
from reverie.seeding import key_for

Rows = Float[np.ndarray, "rows ..."]


class UserReward:
    """Called with all imagined rows at once where it can take them, and otherwise row by row."""

    def __init__(self, function: Callable[..., Any], setpoint: Any) -> None:
        if not callable(function):
            raise ReverieError(f"reward_fn is {function!r}. Give a function of the predicted observations.")
        self.setpoint = setpoint
        self._function = function
        self._takes_rows: bool | None = None
        self._arguments = _count_arguments(function, setpoint)

    @property
    def takes_setpoint(self) -> bool:
        return self._arguments == 3

    def __call__(self, observations: Mapping[str, Rows], actions: Rows) -> Float[np.ndarray, " rows"]:
        if self._takes_rows is None:
            self._takes_rows = self._agrees_on_rows(observations, actions)
        try:
            if self._takes_rows:
                return self._call(observations, actions).reshape(len(actions))
            return np.array([self._call_on(row, observations, actions).item() for row in range(len(actions))])
        except Exception as error:
            raise ReverieError(
                f"reward_fn failed: {type(error).__name__}: {str(error).rstrip('.')}. It gets a dict of "
                f"{', '.join(map(repr, observations))} with one row for each imagined step, "
                "and must return one number for each."
            ) from error

    def _agrees_on_rows(self, observations: Mapping[str, Rows], actions: Rows) -> bool:
        """A function for one row may return the right shape by accident, as when it indexes or sums the actions."""
        try:
            together = self._call(observations, actions).reshape(len(actions))
        except Exception:
            return False
        rows = np.linspace(0, len(actions) - 1, 5).astype(int).tolist()
        try:
            alone = [self._call_on(row, observations, actions).item() for row in rows]
        except Exception:
            return True
        return np.allclose(together[rows], alone, rtol=1e-4, equal_nan=True)

    def _call_on(self, row: int, observations: Mapping[str, Rows], actions: Rows) -> Rows:
        return self._call({name: rows[row] for name, rows in observations.items()}, actions[row])

    def _call(self, observations: Mapping[str, Rows], actions: Rows) -> Rows:
        result = self._function(*(dict(observations), actions, self.setpoint)[: self._arguments])
        if result is None:
            raise TypeError("it returned None")
        return np.asarray(result, float)


def _count_arguments(function: Callable[..., Any], setpoint: Any) -> int:
    signature = inspect.signature(function)
    for count in (3,) if setpoint is not None else (1, 2, 3):
        try:
            signature.bind(*[None] * count)
        except TypeError:
            continue
        if count == 3 and setpoint is None:
            raise ReverieError("reward_fn takes a setpoint. Give its first value, as policy(setpoint=...).")
        return count
    wanted = "(observations), (observations, actions) or " * (setpoint is None)
    raise ReverieError(f"reward_fn takes {signature}. Make it take {wanted}(observations, actions, setpoint).")


class CustomRewardActor:
    """Acts in one environment. Its planner has no value beyond the horizon, and no policy to propose actions."""

    def __init__(
        self, agent: Agent, env_spec: EnvironmentSpec, reward: UserReward, seed: int, *, explore: bool
    ) -> None:
        self._agent, self._env_spec, self._reward, self._seed = agent, env_spec, reward, seed
        self._explore = np.float32(explore)
        self._belief: Belief | None = None
        self._plan: Any = None
        self._decisions = 0

    def act(self, state: Any, step: Step) -> Float[np.ndarray, "1 action"]:
        agent, key = self._agent, key_for(self._seed, "policy", self._decisions)
        if self._belief is None or step.is_first[0]:
            blank, self._plan = _start(agent, state)
            self._belief = self._belief or blank
        self._belief, last, noises = _track(agent, state, self._belief, step, key)
        mean, std = self._plan, np.ones(self._plan.shape, np.float32)
        legal = None if step.legal_moves is None else step.legal_moves[0]
        for noise in np.asarray(noises):
            candidates, observations, weights, bonus = _imagine(
                agent, state, self._belief, mean, std, noise, last, legal
            )
            for_members = np.tile(candidates, (len(weights), 1, 1))
            rewards = self._rewards(step, jax.device_get(observations), for_members).reshape(weights.shape)
            scores = np.sum(np.asarray(weights) * (rewards + np.asarray(bonus)), axis=1).mean(axis=0)
            if not np.isfinite(scores).any():
                raise ReverieError("reward_fn gave NaN or infinity for every plan, so none was chosen. Keep it finite.")
            mean, std = _refit(
                agent, candidates, (scores - scores[np.isfinite(scores)].max()).astype(np.float32), mean, std
            )
        self._plan, action = _finish(agent, mean, last, legal, key, self._explore)
        self._decisions += 1
        return np.asarray(action)

    def _rewards(self, step: Step, predicted: dict[str, Rows], candidates: Rows) -> Float[np.ndarray, " rows"]:
        actions = self._env_spec.action_codec.from_agent(candidates.reshape(-1, candidates.shape[-1]))
        observations, present, predicted = {}, *map(self._env_spec.unpack, (step.observation, predicted))
        for codec in self._env_spec.observation_codecs:
            rows = predicted.get(codec.name)
            rows = np.repeat(present[codec.name], len(actions), axis=0) if rows is None else np.array(rows)
            rows = self._env_spec.vocabulary.spelled(rows) if codec.words else rows
            observations[codec.name] = rows.reshape(-1, *codec.shape) if codec.is_plain else rows
        return self._reward(observations, actions)


def _sampler(agent: Agent) -> SamplingPlanner:
    assert isinstance(agent.planner, SamplingPlanner)
    return agent.planner


@jit(static_argnums=0)
def _start(agent: Agent, state: Any) -> tuple[Belief, Array]:
    return agent.world_model(state).dynamics.initial(1), agent.planner.initial()


@jit(static_argnums=0)
def _track(agent: Agent, state: Any, belief: Belief, step: Step, key: RawKey) -> tuple[Belief, Array, Array]:
    model, (scale_key, noise_key) = agent.world_model(state), jax.random.split(typed_key(key))
    belief = model.track(belief, step, scale_key, jnp.zeros((1, model.dynamics.latent_size)))
    last = last_action(agent.spec.controls, step.action, step.is_first)[0]
    noise = _sampler(agent).noise(noise_key, count := agent.settings.planner.candidates)
    if agent.settings.state_space and not agent.spec.controls.choices:
        # A plant is mostly held near a setpoint, which takes finer changes of a plan than a few iterations reach.
        noise *= np.minimum(np.geomspace(0.01, 10, count, dtype=np.float32), 1)[:, None]
    return belief, last, noise


@jit(static_argnums=0)
def _imagine(
    agent: Agent, state: Any, belief: Belief, mean: Array, std: Array, noise: Array, last: Array, legal: Legal
) -> tuple[Array, dict[str, Array], Array, Array]:
    """Candidates; for each member, the observations that they lead to and the chance of reaching each; and a bonus."""
    model, start = agent.world_model(state), jax.tree.map(lambda each: each[0], belief)
    candidates = _sampler(agent).sample(mean, std, noise, last, as_preferences=legal is not None)
    if legal is not None:
        candidates = legal_plans(model, agent.spec.controls, start, legal, candidates)
    next_features = model.dynamics.next_features(start, candidates)
    before = model.dynamics.features_before(start, next_features)
    bonus = predict_steps(
        model, before, candidates, next_features, replace(agent.settings.planner, reward_doubt_weight=0)
    ).bonus
    weights = jax.vmap(reach_weights)(model.continuation(next_features))
    rows = merge_time(merge_time(next_features))
    return candidates, model.observations(rows) | model.texts(rows), weights, bonus


@jit(static_argnums=0)
def _refit(agent: Agent, candidates: Array, scores: Array, mean: Array, std: Array) -> tuple[Array, Array]:
    return _sampler(agent).refit(candidates, scores, mean, std)


@jit(static_argnums=0)
def _finish(agent: Agent, mean: Array, last: Array, legal: Legal, key: RawKey, explore: Array) -> tuple[Array, Array]:
    noise_key = jax.random.fold_in(typed_key(key), 2)
    noises = jax.random.normal(noise_key, (2, 1, len(last)))
    return agent.planner.carried(mean), agent.execute(mean[:1], last[None], legal, noises, explore)
