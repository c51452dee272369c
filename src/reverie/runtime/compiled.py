"""An agent's functions, compiled once for each agent and shape and shared by everything in the process."""

import contextlib
import ctypes
import sys
from functools import cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt32

from reverie.agents import Agent
from reverie.core import Batch, Diagnostics, Position, Step
from reverie.envs.stepping.batch import EnvBatch
from reverie.jax_settings import Jitted, jax_defaults, jit
from reverie.models import forecasting, last_layers
from reverie.models.diagnostics import diagnose, diagnose_task
from reverie.runtime.sharding import Sharding
from reverie.runtime.trace_cache import call_traced, placement, trace_folder
from reverie.seeding import key_for

RawKey = UInt32[np.ndarray, "2"]

_MANY_CANDIDATES = 1000
_WITHOUT_YNNPACK = {"xla_cpu_experimental_ynn_fusion_type": ""}


def typed_key(key: RawKey) -> jax.Array:
    return jax.random.wrap_key_data(jax.numpy.asarray(key), impl="threefry2x32")


def update(
    agent: Agent, state: Any, batch: Batch, key: RawKey, carry: Any, position: Position
) -> tuple[Any, dict[str, jax.Array], Any]:
    """The memory of the old state and carry is reused, so they must not be read again."""
    jitted = _jitted_update(bool(trace_folder(agent)))
    results: tuple[Any, dict[str, jax.Array], Any] = jitted(agent, state, batch, key, carry, position)
    return results


@cache
def _jitted_update(keeps_traces: bool) -> Jitted:
    return Jitted(_update, static_argnums=0, donate_argnums=(1, 4), **placement(keeps_traces))


def _update(agent: Agent, state: Any, batch: Batch, key: RawKey, carry: Any, position: Position) -> tuple[Any, ...]:
    state, metrics, carry = call_traced(_learn, agent, state, batch, key, carry, position, like=(state, None, carry))
    return agent.layout.pinned(state), agent.layout.whole(metrics), agent.layout.whole(carry)


def _learn(agent: Agent, state: Any, batch: Batch, key: RawKey, carry: Any, position: Position) -> tuple[Any, ...]:
    return agent.update(state, batch, typed_key(key), carry, position)


@jit(static_argnums=(0, 3))
def diagnostics(agent: Agent, state: Any, batch: Batch, context: int, key: RawKey) -> Diagnostics:
    return diagnose(agent.world_model(state), batch, context, typed_key(key))


@jit(static_argnums=(0, 6, 8, 9))
def forecast(
    agent: Agent,
    state: Any,
    context: Step,
    last_row: Any,
    actions: Any,
    disturbances: Any,
    samples: int,
    key: RawKey,
    with_pictures: bool,
    spread_rows: int | None,
) -> forecasting.Futures:
    """Pictures are most of the work, and XLA drops what is not returned."""
    model = agent.world_model(state)
    futures = forecasting.forecast(
        model, context, last_row, actions, disturbances, samples, typed_key(key), spread_rows
    )
    for each in agent.spec.predicted:
        if each.kind == "image" and not with_pictures:
            for outcome in futures[:3]:
                del outcome.observations[each.name]
    return futures


@jit(static_argnums=0)
def next_rows(agent: Agent, state: Any, steps: Step, key: RawKey) -> tuple[forecasting.Outcome, forecasting.Outcome]:
    return forecasting.next_rows(agent.world_model(state), steps, typed_key(key))


@jit(static_argnums=0)
def task_errors(agent: Agent, state: Any, batch: Batch, key: RawKey) -> tuple[jax.Array, jax.Array]:
    return diagnose_task(agent.world_model(state), batch, typed_key(key))


@jit(static_argnums=0)
def head_examples(agent: Agent, state: Any, batch: Batch, key: RawKey) -> dict[str, last_layers.Examples]:
    return last_layers.head_examples(agent.world_model(state), batch, typed_key(key))


@jit(static_argnums=0)
def encode(agent: Agent, state: Any, steps: Step, key: RawKey) -> Float[jax.Array, "time batch features"]:
    model = agent.world_model(state)
    return model.dynamics.features(forecasting.beliefs_along(model, steps, typed_key(key)))


@jit(static_argnums=(0, 2))
def _initial(agent: Agent, state: Any, envs: int) -> Any:
    return agent.layout.whole(agent.initial(state, envs))


def _act(
    agent: Agent, structure: Any, leaves: list[jax.Array], carry: Any, step: Step, key: RawKey, explore: np.float32
) -> tuple[Any, Any]:
    """The state comes flattened, which would otherwise take as long as a small policy's decision."""
    state = jax.tree.unflatten(structure, leaves)
    carry, actions = call_traced(_decide, agent, state, carry, step, key, explore, like=(carry, None))
    return agent.layout.whole((carry, actions))


def _decide(agent: Agent, state: Any, carry: Any, step: Step, key: RawKey, explore: np.float32) -> tuple[Any, ...]:
    return agent.act(state, carry, step, typed_key(key), jax.numpy.asarray(explore))


def _acting(agent: Agent) -> Any:
    planning = agent.settings.planner
    has_many_candidates = planning.planner != "policy" and planning.candidates >= _MANY_CANDIDATES
    return _jitted_act(has_many_candidates, bool(trace_folder(agent)))


@cache
def _jitted_act(has_many_candidates: bool, keeps_traces: bool) -> Any:
    """Eigen multiplies many rows by small weights a fifth sooner than YNNPACK, but it makes updates slower."""
    options = {}
    if has_many_candidates and jax.default_backend() == "cpu":
        # The option is experimental, so another version of XLA may not know it.
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0, compiler_options=_WITHOUT_YNNPACK).lower().compile()
            options = _WITHOUT_YNNPACK
    return Jitted(_act, options, static_argnums=(0, 1), **placement(keeps_traces))


def compile_acting(agent: Agent, state: Any, envs: int) -> None:
    leaves, structure = jax.tree.flatten(state)
    carry, step = _initial(agent, state, envs), agent.spec.blank_step(envs)
    _acting(agent).lower(agent, structure, leaves, carry, step, key_for(0, ""), np.float32(0)).compile()
    _release_freed_memory()


@jax_defaults()
def compile_update(agent: Agent, state: Any, window: int | None = None) -> None:
    if not agent.needs.learns:
        return
    shape = (window or agent.needs.window, agent.needs.batch_size)
    steps = agent.spec.blank_step(*shape)
    steps = steps._replace(importance=steps.reward if agent.settings.data.eventful_share else None)
    batch = Batch(steps._replace(priority=steps.reward if agent.needs.ring_rows else None), np.ones(shape, bool))
    sharding = Sharding(agent)
    key, carry, position = sharding.shared((key_for(0, ""), agent.first_update_carry(state), Position()))
    shapes = sharding.shapes_for_updates(state)
    jitted = _jitted_update(bool(trace_folder(agent)))
    jitted.lower(sharding.learning, shapes, sharding.batch(batch), key, carry, position).compile()
    _release_freed_memory()


def _release_freed_memory() -> None:
    """glibc keeps what the compiler's threads have freed, hundreds of megabytes, unless it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class Actor:
    """Holds an agent's carry for a batch of environments, and its own stream of random keys."""

    def __init__(self, agent: Agent, seed: int, purpose: str, *, explore: bool) -> None:
        self._agent, self._act = agent, _acting(agent)
        self._seed, self._purpose = seed, purpose
        self._explore = np.float32(explore)
        self._carry: Any = None
        self._decisions = 0
        self._state: Any = None

    def act(self, state: Any, step: Step) -> Float[np.ndarray, "envs action"]:
        if self._carry is None:
            self._carry = _initial(self._agent, state, np.size(step.is_first))
        key = key_for(self._seed, self._purpose, self._decisions)
        if state is not self._state:
            self._state, (self._leaves, self._structure) = state, jax.tree.flatten(state)
        self._carry, actions = self._act(
            self._agent, self._structure, self._leaves, self._carry, step, key, self._explore
        )
        self._decisions += 1
        return np.asarray(actions)


class Driver:
    """Makes an agent's decisions for a batch of environments.

    An actor updates the belief of every row at once, so rows that decide at different times get different actors.
    """

    def __init__(self, agent: Agent, seed: int, purpose: str, *, explore: bool) -> None:
        self._agent, self._seed, self._purpose, self._explore = agent, seed, purpose, explore
        self._actors: dict[int, Actor] = {}

    def decide(self, state: Any, batch: EnvBatch) -> Float[np.ndarray, "width action"]:
        timesteps = batch.timesteps()
        if not batch.deciding:
            return timesteps.action
        if batch.phase not in self._actors:
            purpose = f"{self._purpose}, phase {batch.phase}" if batch.phase else self._purpose
            self._actors[batch.phase] = Actor(self._agent, self._seed, purpose, explore=self._explore)
        return self._actors[batch.phase].act(state, timesteps)
