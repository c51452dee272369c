"""Distilling a planner into a network, on the states that the network itself reaches (DAgger; Ross et al., 2011).

Everything happens in the world model, from beliefs in the run's own episodes. No environment is needed.
"""

import itertools
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.agents import Agent
from reverie.core import Spec, Step
from reverie.datasets.storage.episode_folder import EpisodeFolder, stored_episodes
from reverie.inference.snapshot import Snapshot
from reverie.jax_settings import jit
from reverie.models.dynamics import Belief
from reverie.models.dynamics.offset_free import offset_places
from reverie.models.forecasting import beliefs_along
from reverie.models.world_model import WorldModel
from reverie.nn.layers import MLP
from reverie.ops.controls import Actions, by_kind, last_action, likeliest, within_reach
from reverie.ops.returns import reach_weights
from reverie.replay.windows import pack_steps, pad_windows
from reverie.seeding import generator_for

_MOST_EPISODES, _LONGEST_ROLLOUT, _MOST_ROUNDS = 40, 120, 8
# Rollouts side by side, and the imagined steps that planning may take in each of their decisions.
_FEWEST_ROLLOUTS, _MOST_ROLLOUTS, _PLANNED_STEPS = 4, 32, 80_000
_WIDTH, _BATCH, _STEPS, _RATE, _DECAY = 128, 256, 1500, 3e-3, 0.01
# The unmeasured loads that an identified model is given, as errors one row ahead in standard deviations of its outputs.
_LEAST_LOAD, _MOST_LOAD = 0.03, 1.0
_GOOD_ENOUGH = 0.98
_TEACHER, _STUDENT, _LEARNED, _REST = range(4)


class Student(eqx.Module):
    network: MLP
    mean: Float[Array, " inputs"]
    std: Float[Array, " inputs"]

    def __call__(self, inputs: Float[Array, "*batch inputs"]) -> Actions:
        return self.network((inputs - self.mean) / self.std)


class Scores(NamedTuple):
    """The model's mean reward for a decision, in each of the same rollouts."""

    teacher: Float[np.ndarray, " rollouts"]
    student: Float[np.ndarray, " rollouts"]
    no_control: Float[np.ndarray, " rollouts"]

    @property
    def kept(self) -> float | None:
        """The student's share of the teacher's gain over no control. None where chance could explain that gain."""
        gains = self.teacher - self.no_control
        is_clear = gains.mean() > 3 * gains.std(ddof=1) / np.sqrt(len(gains)) and gains.mean() > 0
        return float((self.student - self.no_control).mean() / gains.mean()) if is_clear else None


@dataclass(frozen=True)
class StudentAgent:
    """Acts as an agent does. Its state is a world model and a student."""

    spec: Spec

    def initial(self, state: tuple[WorldModel, Student], envs: int) -> Belief:
        return state[0].dynamics.initial(envs)

    def act(
        self, state: tuple[WorldModel, Student], belief: Belief, step: Step, key: PRNGKeyArray, explore: None
    ) -> tuple[Belief, Actions]:
        (model, student), last = state, last_action(self.spec.controls, step.action, step.is_first)
        belief = model.track(belief, step, key, jnp.zeros(belief.mean.shape))
        return belief, _executed(self.spec, student(_inputs(self.spec, model, belief, last)), last)


def distil(snapshot: Snapshot, seconds: float) -> tuple[Student | None, Scores] | None:
    """The best student, or None in its place where the learned policy is as good. None if no episode is stored."""
    agent, state, rng = snapshot.agent, snapshot.state, generator_for(snapshot.config.seed, "student")
    paths = (snapshot.folder.test_episodes, snapshot.folder.episodes)
    stored = (stored_episodes(EpisodeFolder(path), snapshot.env_spec, newest_first=True) for path in paths)
    if not (episodes := [each for _, each in itertools.islice(itertools.chain(*stored), _MOST_EPISODES)]):
        return None
    planning, deadline = agent.settings.planner, time.monotonic() + seconds
    work = planning.candidates * planning.iterations * planning.horizon * agent.settings.model.members
    count = int(np.clip(_PLANNED_STEPS // work, _FEWEST_ROLLOUTS, _MOST_ROLLOUTS))
    rows = min(_LONGEST_ROLLOUT, max(map(len, episodes)))

    def draw() -> tuple[Step, Array, Array, Array]:
        """Rollouts start after a few rows from anywhere in an episode. A third start with it."""
        context, windows = min(snapshot.usual_context, min(map(len, episodes))), []
        for index in rng.integers(len(episodes), size=count):
            start = int(rng.integers(len(episodes[index]) + 1 - context)) * (rng.uniform() > 1 / 3)
            windows.append(pack_steps(snapshot.env_spec.steps_from(episodes[index], start, context)))
        steps = pad_windows(windows, context).steps
        ends = np.where(steps.is_first[0], 0, context - 1)
        return steps, jnp.asarray(ends), jnp.arange(rows), jnp.asarray(rng.integers(2**31))

    rest = snapshot.env_spec.action_codec.to_agent(snapshot.env_spec.action_codec.rest[None])
    test, size = draw(), jax.eval_shape(lambda: _first_inputs(agent, state)).shape[-1]
    network = MLP(rng, [size, _WIDTH, _WIDTH, agent.spec.action_size], "silu", output_scale=0.1)
    student = Student(network, jnp.zeros(size), jnp.ones(size))
    *examples, teacher = _roll_out(agent, state, student, test, rest, _TEACHER, True)

    def scored(who: int) -> Scores:
        rewards = (_roll_out(agent, state, student, test, rest, each, False)[2] for each in (who, _REST))
        return Scores(np.asarray(teacher), *map(np.asarray, rewards))

    best: tuple[Student | None, Scores] | None = (None, scored(_LEARNED)) if agent.settings.has_policy else None
    inputs, targets = (np.asarray(each) for each in examples)
    student = Student(network, jnp.asarray(inputs.mean(axis=0)), jnp.asarray(inputs.std(axis=0) + 0.01))
    for number in range(_MOST_ROUNDS):
        if best and ((best[1].kept or 1) >= _GOOD_ENOUGH or (number and time.monotonic() > deadline)):
            break
        if number:
            more = _roll_out(agent, state, student, draw(), rest, _STUDENT, True)
            inputs, targets = np.concatenate([inputs, more[0]]), np.concatenate([targets, more[1]])
        # Padded to one size, so that it compiles once.
        table = (np.resize(each, (_MOST_ROUNDS * rows * count, each.shape[1])) for each in (inputs, targets))
        student = _fitted(agent.spec, student, *table, rng.integers(len(inputs), size=(_STEPS, _BATCH)))
        if (scores := scored(_STUDENT)).student.mean() > (best[1].student.mean() if best else -np.inf) or not best:
            best = student, scores
    return best


def _inputs(spec: Spec, model: WorldModel, belief: Belief, last: Actions) -> Float[Array, "*batch inputs"]:
    offset = belief.memory[..., offset_places(model.dynamics)]
    return jnp.concatenate([model.dynamics.features(belief), offset, *([last] if spec.controls.max_change else [])], -1)


def _first_inputs(agent: Agent, state: Any) -> Array:
    model = agent.world_model(state)
    return _inputs(agent.spec, model, model.dynamics.initial(1), jnp.zeros((1, agent.spec.action_size)))


def _executed(spec: Spec, outputs: Actions, last: Actions) -> Actions:
    wanted = by_kind(spec.controls, lambda each: jnp.clip(each, -1, 1), likeliest, outputs)
    return within_reach(spec.controls, wanted, last)


@jit(static_argnums=(0, 6))
def _roll_out(
    agent: Agent,
    state: Any,
    student: Student,
    starts: tuple[Step, Array, Array, Array],
    rest: Array,
    who: int,
    asks_teacher: bool,
) -> tuple[Array, Array, Array]:
    """What the student reads at each decision and what the teacher does there; and each rollout's mean reward."""
    model, spec, (steps, ends, rows, seed) = agent.world_model(state), agent.spec, starts
    cell, columns, (key, load_key) = model.dynamics, jnp.arange(len(ends)), jax.random.split(jax.random.key(seed))
    belief = cell.at(beliefs_along(model, steps, key), ends, columns=columns)
    loads = belief.memory[:, offset_places(cell)]
    sizes = np.geomspace(_LEAST_LOAD, _MOST_LOAD, len(ends), dtype=np.float32)
    loads += sizes[:, None] * jax.random.normal(load_key, loads.shape)
    belief = belief._replace(memory=belief.memory.at[:, offset_places(cell)].set(loads))

    def advance(carry: tuple[Belief, Array, Array], row: Array) -> tuple[Any, Any]:
        (belief, plan, last), keys = carry, jax.random.split(jax.random.fold_in(key, row), 1 + len(ends))
        inputs, taught = _inputs(spec, model, belief, last), last
        if asks_teacher:
            taught, plan, _, _ = jax.vmap(agent.decide, (None, 0, 0, 0, None, 0))(
                state, belief, plan, last, None, keys[1:]
            )
        learned = state.actor_critic.action(cell.features(belief)) if agent.settings.has_policy else last
        action = _executed(spec, jnp.stack([taught, student(inputs), learned, 0 * last + rest])[who], last)
        belief = cell.predict(belief, action, jax.random.normal(keys[0], belief.mean.shape))
        features = cell.features(belief)
        return (belief, plan, action), (inputs, taught, model.reward(features), model.continuation(features))

    last = last_action(spec.controls, steps.action[ends, columns], steps.is_first[ends, columns])
    plan = jnp.zeros((len(ends), agent.settings.planner.horizon, spec.action_size))
    inputs, taught, rewards, continuation = jax.lax.scan(advance, (belief, plan, last), rows)[1]
    return (
        inputs.reshape(-1, inputs.shape[-1]),
        taught.reshape(-1, spec.action_size),
        jnp.mean(reach_weights(continuation) * rewards, axis=0),
    )


@jit(static_argnums=0)
def _fitted(spec: Spec, student: Student, inputs: Array, targets: Array, batches: Array) -> Student:
    optimiser = optax.adamw(optax.cosine_decay_schedule(_RATE, _STEPS), weight_decay=_DECAY)

    def loss(network: MLP, rows: Array) -> Array:
        outputs = Student(network, student.mean, student.std)(inputs[rows])
        wanted = targets[rows]
        count = spec.controls.continuous
        # Past a bound that the teacher is at, the student is as good as on it.
        errors = (outputs - wanted)[:, :count]
        errors = jnp.where((jnp.abs(wanted[:, :count]) > 0.99) & (errors * wanted[:, :count] > 0), 0, errors)
        choices = (
            optax.softmax_cross_entropy(outputs[:, group], likeliest(wanted[:, group]))
            for group in spec.controls.groups
        )
        return jnp.mean(optax.huber_loss(errors, delta=0.3).sum(axis=1) + sum(choices))

    def step(carry: tuple[MLP, Any], rows: Array) -> tuple[Any, None]:
        updates, moments = optimiser.update(jax.grad(loss)(carry[0], rows), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), moments), None

    network, _ = jax.lax.scan(step, (student.network, optimiser.init(student.network)), batches)[0]
    return Student(network, student.mean, student.std)
