"""`Policy.act` as one pure function of named arrays, for any agent."""

import zlib
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped, UInt32

from reverie.agents import Agent
from reverie.core import Step
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.export import actions, observations
from reverie.export.ports import Arrays, Graph, Port
from reverie.export.student import StudentAgent
from reverie.nn.convolutions import portable

# A float32 cannot count past 2^24, so the decisions are counted in two digits of this base.
_BASE = 2**16
_POOL = 4
# SeedSequence's constants. Each hash has a first factor, and a multiplier that gives the next.
_MIXING, _DRAWING = (0x43B0D7E5, 0x931E8875), (0x8B51F9DD, 0x58F38DED)
_POOL_WEIGHT, _WORD_WEIGHT = np.uint32(0xCA01F9DD), np.uint32(0x4973F715)


class Carry(NamedTuple):
    """The caller sees this as one float32 vector, in which zeros start an episode."""

    has_started: Bool[Array, ""]
    steps_to_hold: Int[Array, ""]
    decisions: Int[Array, "2"]
    reward: Float[Array, ""]
    continuous: actions.Continuous
    discrete: actions.Discrete
    agent: Any


@dataclass(frozen=True, eq=False)
class PolicyGraph(Graph):
    agent: Agent | StudentAgent
    state: Any
    env_spec: EnvironmentSpec
    seed: int = 0

    @cached_property
    def inputs(self) -> list[Port]:
        reward = Port("reward", (), "float32", "The reward that came with this observation; 0 at the start")
        carry = Port("carry", self._carry_shape, "float32", "Zeros when an episode starts, then the last next_carry")
        in_trials = [
            Port("keep_belief", (), "bool", "True at the start of a trial's later episodes, with the last next_carry"),
            Port("is_last", (), "bool", "True for an episode's last observation, whose action is not used"),
        ]
        others = ([reward] if self._reads_reward else []) + (in_trials if self.env_spec.tasks else [])
        return [*map(observations.port_of, self.env_spec.observation_codecs), *others, carry]

    @cached_property
    def outputs(self) -> list[Port]:
        ok = "False where an input or the decision was not an ordinary number. The action and carry are then unchanged"
        return [
            *actions.ports_of(self.env_spec.action_codec),
            Port("next_carry", self._carry_shape, "float32", "The carry for the next environment step"),
            Port("ok", (), "bool", ok),
        ]

    def step(self, inputs: Arrays) -> dict[str, Shaped[Array, "..."]]:
        """One environment step."""
        first = self._first_carry()
        incoming = ravel_pytree(first)[1](inputs["carry"])
        before, keeps_belief = _choose(incoming.has_started, incoming, first), jnp.array(False)
        if self.env_spec.tasks:
            keeps_belief = inputs["keep_belief"] & incoming.has_started
            before = _choose(keeps_belief, first._replace(agent=incoming.agent, decisions=incoming.decisions), before)
            before = before._replace(steps_to_hold=jnp.where(inputs["is_last"], 0, before.steps_to_hold))
        arrived = before._replace(reward=jnp.where(before.has_started, before.reward + inputs.get("reward", 0.0), 0))
        decide = partial(self._decide, inputs=inputs, keeps_belief=keeps_belief)
        after, ok = jax.lax.cond(before.steps_to_hold > 0, _hold, decide, arrived)
        after = _choose(ok, after, before)
        outputs = actions.outputs(self.env_spec.action_codec, after.continuous, after.discrete)
        return outputs | {"next_carry": jnp.where(ok, ravel_pytree(after)[0], inputs["carry"]), "ok": ok}

    def _decide(self, carry: Carry, inputs: Arrays, keeps_belief: Bool[Array, ""]) -> tuple[Carry, Bool[Array, ""]]:
        env_spec, action_codec = self.env_spec, self.env_spec.action_codec
        raw = {codec: inputs[observations.port_of(codec).name] for codec in env_spec.observation_codecs}
        named = {codec.name: observations.to_input(codec, values, env_spec.image_size) for codec, values in raw.items()}
        arrival = Step(
            observation=env_spec.pack(named, jnp.concatenate),
            action=jnp.where(carry.has_started, actions.to_agent(action_codec, carry.continuous, carry.discrete), 0),
            reward=carry.reward,
            is_first=~carry.has_started,
            is_terminal=jnp.array(False),
            is_trial_start=~(carry.has_started | keeps_belief) if env_spec.tasks else None,
        )
        high, low = carry.decisions
        step = jax.tree.map(lambda each: each[None], env_spec.spec.with_turns(arrival))
        agent_carry, decisions = self._act(carry.agent, step, high.astype(jnp.uint32) * _BASE + low.astype(jnp.uint32))
        wraps = low == _BASE - 1
        after = Carry(
            jnp.array(True),
            jnp.int32(env_spec.action_repeat - 1),
            jnp.stack([jnp.where(wraps, high + 1, high), jnp.where(wraps, 0, low + 1)]),
            jnp.float32(0),
            *actions.execute(action_codec, decisions[0], carry.continuous),
            agent_carry,
        )
        checks = [observations.is_readable(codec, values) for codec, values in raw.items()]
        return after, jnp.all(jnp.stack([*checks, jnp.isfinite(carry.reward), jnp.all(jnp.isfinite(decisions))]))

    def _act(self, carry: Any, step: Step, decisions: Int[Array, ""]) -> tuple[Any, Float[Array, "1 action"]]:
        with portable():
            return self.agent.act(self.state, carry, step, traced_key(self.seed, "policy", decisions), None)

    def _first_carry(self) -> Carry:
        return Carry(
            jnp.array(False),
            jnp.int32(0),
            jnp.zeros(2, jnp.int32),
            jnp.float32(0),
            *actions.at_rest(self.env_spec.action_codec),
            self.agent.initial(self.state, 1),
        )

    @cached_property
    def _reads_reward(self) -> bool:
        """A caller should not have to supply a reward that the agent ignores."""

        def act(reward: Float[Array, "1"], step: Step) -> Any:
            return self._act(self.agent.initial(self.state, 1), step._replace(reward=reward), jnp.uint32(0))

        step = self.agent.spec.blank_step(1)
        jaxpr = jax.make_jaxpr(act)(step.reward, step).jaxpr
        used = [*jaxpr.outvars, *(variable for equation in jaxpr.eqns for variable in equation.invars)]
        return any(variable is jaxpr.invars[0] for variable in used)


def _hold(carry: Carry) -> tuple[Carry, Bool[Array, ""]]:
    return carry._replace(steps_to_hold=carry.steps_to_hold - 1), jnp.isfinite(carry.reward)


def _choose(condition: Bool[Array, ""], this: Carry, other: Carry) -> Carry:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), this, other)


def traced_key(seed: int, purpose: str, counter: UInt32[Array, ""]) -> PRNGKeyArray:
    """`seeding.key_for` with the counter as an array, so that an exported planner draws what Reverie's own does.

    NumPy's SeedSequence mixes one word at a time into a pool of four, and the counter is the last word. So the pool
    before it is a constant, and only the last mixing and the drawing are written out here.
    """
    pool = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()),)).pool
    words_so_far = max(_POOL, -(-seed.bit_length() // 32)) + 1
    mixed = _fold(_POOL_WEIGHT * pool[:2] - _WORD_WEIGHT * _hash(counter, *_MIXING, _POOL * words_so_far))
    return jax.random.wrap_key_data(_hash(mixed, *_DRAWING, 0), impl="threefry2x32")


def _hash(words: UInt32[Array, "..."], first: int, multiplier: int, uses: int) -> UInt32[Array, "2"]:
    """The hash's next two results, after it has been used this often."""
    factors = jnp.array([first * multiplier ** (uses + ahead) % 2**32 for ahead in range(3)], jnp.uint32)
    return _fold((words ^ factors[:2]) * factors[1:])


def _fold(words: UInt32[Array, "2"]) -> UInt32[Array, "2"]:
    return words ^ (words >> 16)
