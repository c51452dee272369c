"""Scoring one run's planner candidates with its own model, another run's model and the simulator."""

import contextlib
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.stats import rankdata

from reverie.agents import Agent
from reverie.agents.base import Decision
from reverie.core import LEGAL_MOVES, Step
from reverie.envs.spaces.actions import Action
from reverie.envs.spaces.env_spec import EnvironmentSpec, Timestep
from reverie.envs.stepping.env_pool import simulators_of
from reverie.envs.stepping.recorder import Recorder, Replayable, return_of
from reverie.envs.stepping.simulator import Order, Outcome, Simulator
from reverie.errors import ReverieError
from reverie.evaluation.scoring import env_to_play_in
from reverie.inference.snapshot import Snapshot
from reverie.jax_settings import jit
from reverie.models.action_masks import legal_plans
from reverie.models.dynamics import Belief
from reverie.ops.controls import Legal, last_action
from reverie.ops.returns import reach_weights
from reverie.runs.progress import say
from reverie.runtime.compiled import RawKey, typed_key
from reverie.seeding import generator_for, key_for
from reverie.setup.rebuilding import source_of

Scores = Float[np.ndarray, " candidates"]

# Each judge, and the reference that it is compared with.
_PAIRS = (("own", "simulator"), ("rival", "simulator"), ("planner", "simulator"), ("rival", "own"))


class Contestant(NamedTuple):
    snapshot: Snapshot
    simulator: Simulator
    env_spec: EnvironmentSpec


class Candidates(NamedTuple):
    """An even sample of the candidates of all of a decision's iterations."""

    belief: Belief
    legal: Bool[Any, " action"] | None
    plans: Float[np.ndarray, "candidates horizon action"]
    scores: Scores


class PlanScores(NamedTuple):
    episode: int
    row: int
    scores: dict[str, Scores]
    """By judge: the planner's own objective, then the rewards that each model and the simulator give."""


@dataclass(frozen=True)
class RivalScoring:
    episodes: int
    decisions: int
    """In each episode."""
    candidates: int
    seed: int = 0
    simulate: bool = True
    env_id: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)

    def judge(self, own: Snapshot, rival: Snapshot) -> Iterator[PlanScores]:
        _check_comparable(own, rival)
        if own.config.settings.is_real and self.env_id is None:
            raise ReverieError(
                "rival plays many plans in copies of the plant, which may be real. Give --env a simulator."
            )
        with contextlib.ExitStack() as cleanup:
            contestants = [self._contestant(each, own, cleanup) for each in (own.with_planner(True), rival)]
            for episode in range(self.episodes):
                yield from self._episode(episode, *contestants)

    def _contestant(self, snapshot: Snapshot, host: Snapshot, cleanup: contextlib.ExitStack) -> Contestant:
        source = source_of(host.folder, host.config, self.env_id, self.env_kwargs)
        cleanup.callback(source.close)
        env, env_spec = env_to_play_in(source, snapshot.config, snapshot.env_spec)
        simulators = simulators_of([env], env_spec)
        if not isinstance(simulators, list):
            raise ReverieError("A vector environment cannot be stepped alone. Give --env a single one.")
        simulator = _LegalSimulator(simulators[0], env_spec) if env_spec.masks_moves else simulators[0]
        return Contestant(snapshot, simulator, env_spec)

    def _episode(self, episode: int, own: Contestant, rival: Contestant) -> Iterator[PlanScores]:
        script, decisions = self._play(episode, own)
        seen = script if _read_alike(own.env_spec, rival.env_spec) else script.repeat_in(rival.simulator)
        if seen is None:
            raise ReverieError(
                "The runs observe differently, and the environment does not repeat an episode for its seed. "
                "Make reset(seed=...) fix its randomness, or compare runs that observe alike."
            )
        simulates = self.simulate and script.is_repeated_by(own.simulator)
        if self.simulate and not simulates:
            say("The environment does not repeat an episode for its seed, so there are no true returns.")
        # A later plan would run past the end of the episode, which no model foresees.
        last = len(decisions) - (1 if script.outcomes[-1].terminated else own.snapshot.agent.settings.planner.horizon)
        rows = np.unique(np.linspace(0, max(last, 0), self.decisions + 2)[1:-1].round().astype(int)).tolist()
        beliefs = {"own": [each.belief for each in decisions], "rival": _beliefs(rival, seen, rows[-1])}
        for row in rows:
            say(f"Episode {episode + 1} of {self.episodes}: scoring the candidates of decision {row:,}")
            plans = [_execute_plan(own.env_spec, each, script.orders[row].action) for each in decisions[row].plans]
            scores = {"planner": decisions[row].scores}
            for name, (snapshot, _, env_spec) in (("own", own), ("rival", rival)):
                actions = np.stack([env_spec.action_codec.to_agent(np.stack(plan)) for plan in plans], axis=1)
                legal = decisions[row].legal if env_spec.masks_moves else None
                returns = _returns(snapshot.agent, snapshot.state, beliefs[name][row], legal, actions)
                scores[name] = np.asarray(returns, float)
            if simulates:
                scores["simulator"] = np.array([return_of(script, row, plan, *own[1:]) for plan in plans])
            yield PlanScores(episode, row, scores)

    def _play(self, episode: int, contestant: Contestant) -> tuple[Replayable, list[Candidates]]:
        (snapshot, simulator, env_spec), script, decisions = contestant, Replayable(), list[Candidates]()
        agent, recorder = snapshot.agent, Recorder(env_spec)
        belief, warm = agent.world_model(snapshot.state).dynamics.initial(1), agent.planner.initial()
        order = recorder.order_to_reset(int(generator_for(self.seed, "rival", episode).integers(2**31)))
        while not recorder.take(order, script.play(simulator, order)):
            key = key_for(self.seed, f"rival in episode {episode}", len(decisions))
            assert recorder.timestep
            step = env_spec.steps_for([recorder.timestep])
            belief = _track(agent, snapshot.state, belief, step, key)
            legal = None if step.legal_moves is None else step.legal_moves[0]
            action, warm, tried, scores = _decide(agent, snapshot.state, belief, warm, step, legal, key)
            kept = np.unique(np.linspace(0, len(scores) - 1, self.candidates).round().astype(int))
            plans = np.asarray(tried).swapaxes(0, 1)[kept]
            decisions.append(Candidates(belief, legal, plans, np.asarray(scores, float)[kept]))
            order = recorder.order_for(env_spec.action_codec.execute(np.asarray(action), recorder.timestep.action))
        return script, decisions


class _LegalSimulator(Simulator):
    """Plays the first legal option in place of an illegal one, as a plan keeps only to a predicted mask."""

    def __init__(self, simulator: Simulator, env_spec: EnvironmentSpec) -> None:
        self._simulator, self._codec = simulator, env_spec.action_codec
        self._mask = np.ones(sum(env_spec.action_codec.controls.choices), bool)

    def send(self, order: Order) -> None:
        action = None if order.action is None else self._made_legal(order.action)
        self._simulator.send(replace(order, action=action, observe=True))

    def receive(self) -> Outcome:
        outcome = self._simulator.receive()
        self._mask = outcome.observation[LEGAL_MOVES].ravel() > 0
        return outcome

    def rest(self) -> None:
        self._simulator.rest()

    def _made_legal(self, action: Action) -> Action:
        action_codec, values = self._codec, action.flatten()
        masks = np.split(self._mask, np.cumsum(action_codec.controls.choices)[:-1])
        for place, legal in zip(np.flatnonzero(action_codec.is_discrete), masks, strict=True):
            if legal.any() and not legal[int(values[place] - action_codec.low[place])]:
                values[place] = action_codec.low[place] + legal.argmax()
        return values.reshape(action.shape)


def _check_comparable(own: Snapshot, rival: Snapshot) -> None:
    for each in (own, rival):
        if not each.knows_rewards:
            raise ReverieError(f"{each.folder.path} has learned no reward, so it cannot score plans. Give another run.")
    if rates := own.env_spec.differing_rates(rival.env_spec):
        raise ReverieError(
            f"A decision lasts {rates[0]:g} {rates[2]} in one run and {rates[1]:g} in the other, so their plans do "
            "not compare. Train them with the same action_repeat."
        )


def _read_alike(one: EnvironmentSpec, other: EnvironmentSpec) -> bool:
    return replace(other, action_codec=one.action_codec) == one


def _execute_plan(
    env_spec: EnvironmentSpec, plan: Float[Any, "horizon action"], previous: Action | None
) -> list[Action]:
    return [previous := env_spec.action_codec.execute(decision, previous) for decision in plan]


def _beliefs(contestant: Contestant, script: Replayable, last_row: int) -> list[Belief]:
    snapshot, _, env_spec = contestant
    beliefs = [snapshot.agent.world_model(snapshot.state).dynamics.initial(1)]
    for row, (order, outcome) in enumerate(zip(script.orders[: last_row + 1], script.outcomes, strict=False)):
        step = env_spec.steps_for([Timestep(outcome.observation, order.action, outcome.reward)])
        beliefs.append(_track(snapshot.agent, snapshot.state, beliefs[-1], step, key_for(0, "rival", row)))
    return beliefs[1:]


@jit(static_argnums=0)
def _track(agent: Agent, state: Any, belief: Belief, step: Step, key: RawKey) -> Belief:
    model = agent.world_model(state)
    return model.track(belief, step, typed_key(key), jnp.zeros((1, model.dynamics.latent_size)))


@jit(static_argnums=0)
def _decide(agent: Agent, state: Any, belief: Belief, warm: Array, step: Step, legal: Legal, key: RawKey) -> Decision:
    last = last_action(agent.spec.controls, step.action, step.is_first)
    decision = agent.decide(state, jax.tree.map(lambda each: each[0], belief), warm, last[0], legal, typed_key(key))
    action = agent.execute(decision.action[None], last, legal, jnp.zeros((2, *last.shape)), None)
    return decision._replace(action=action[0])


@jit(static_argnums=0)
def _returns(agent: Agent, state: Any, belief: Belief, legal: Legal, actions: Array) -> Float[Array, " candidates"]:
    """Along the latent means, undiscounted, in the data's units, and as a mean over the members."""
    model, start = agent.world_model(state), jax.tree.map(lambda each: each[0], belief)
    if legal is not None:
        actions = legal_plans(model, agent.spec.controls, start, legal, actions)
    next_features = model.dynamics.next_features(start, actions)
    return jnp.sum(
        jax.vmap(reach_weights)(model.continuation(next_features)) * model.reward(next_features), axis=1
    ).mean(axis=0)


class Agreement(NamedTuple):
    """How well one set of scores stands in for another when the best are chosen."""

    rank_correlation: float
    """Spearman's. Scores that are all equal give 0."""
    elite_overlap: float
    """The share of the judge's elites that are as good as the reference's."""
    regret: float
    """What the reference gives its own best, less what it gives the judge's."""


def agreement(judge: Scores, reference: Scores, elites: int) -> Agreement | None:
    """None where the reference has no preference. A score that is not finite is the worst, as it is to a planner."""
    if not np.isfinite(reference).all() or np.ptp(reference) <= 1e-6 * np.abs(reference).max():
        return None
    judge = np.where(np.isfinite(judge), judge, -np.inf)
    ranks, order = rankdata([judge, reference], axis=1), np.argsort(-judge, kind="stable")
    return Agreement(
        float(np.corrcoef(ranks)[0, 1]) if np.ptp(ranks[0]) else 0.0,
        float(np.mean(reference[order[:elites]] >= np.sort(reference)[-elites])),
        float(reference.max() - reference[judge == judge.max()].mean()),
    )


def summarise(judged: Sequence[PlanScores], elite_share: float) -> dict[str, Any]:
    count, comparisons = len(judged[0].scores["own"]), []
    elites = max(1, round(elite_share * count))
    for judge, reference in _PAIRS:
        if pairs := [(each.scores[judge], each.scores[reference]) for each in judged if reference in each.scores]:
            found = [each for pair in pairs if (each := agreement(*pair, elites))]
            means = {
                name: statistics.fmean(getattr(each, name) for each in found) if found else None
                for name in Agreement._fields
            }
            comparisons.append({"judge": judge, "reference": reference, "decisions": len(found)} | means)
    decisions = [
        {"episode": episode, "row": row}
        | {name: [value if math.isfinite(value) else None for value in each.tolist()] for name, each in scores.items()}
        for episode, row, scores in judged
    ]
    return {"candidates": count, "elites": elites, "comparisons": comparisons, "decisions": decisions}
