"""Named settings. A preset is an agent with its settings, and has a recipe for each kind of problem."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from reverie.errors import ReverieError
from reverie.settings import Settings
from reverie.settings.declaring import Problem
from reverie.settings.options import with_values

Changes = dict[str, Any]

_LARGEST_DIRECT_STATE = 256


@dataclass(frozen=True)
class Preset:
    agent: str
    changes: Changes = field(default_factory=dict)
    recipes: dict[str, Changes] = field(default_factory=lambda: {"standard": {}})
    choose: Callable[[Problem, Changes], str] = lambda problem, inherited: "standard"
    """The recipe for a problem, and for the cell and the learner of any weights that the run starts from."""
    rule: Callable[[Problem, Changes], Changes] = lambda problem, changes: {}
    """What the problem's shape changes in a recipe."""
    published_repeats: dict[str, int] = field(default_factory=dict)
    """Action repeat by dm_control domain. Only a preset that reproduces a paper has any."""
    without_value: Changes = field(default_factory=dict)
    """Changes for planning against a user's reward, where no learned value sees past the horizon."""

    @cached_property
    def settings(self) -> Settings:
        return with_values(Settings(self.agent), self.changes)


def _choose_cell(problem: Problem, inherited: Changes) -> str:
    is_small = not (problem.has_pictures or problem.has_text) and problem.vector_size <= _LARGEST_DIRECT_STATE
    is_direct = inherited["cell"] == "direct" if "cell" in inherited else is_small
    return "direct" if is_direct else "latent"


def _choose_for_fast(problem: Problem, inherited: Changes) -> str:
    if _choose_cell(problem, inherited) == "latent":
        return "latent-logs" if problem.from_logs else "latent"
    if problem.from_logs:
        return "direct-noisy-logs" if problem.is_noisy else "direct-logs"
    return "direct-imagination" if inherited.get("policy_from") == "imagination" else "direct"


def _for_choices(problem: Problem, changes: Changes) -> Changes:
    """Rollouts of pictures soon go astray, so discrete actions learn from many short ones, and the values at the ends.

    Late rewards must reach those values soon. As the critics see no rollout, only longer returns can carry them back.
    """
    applies = problem.has_pictures and problem.has_discrete_actions and changes.get("policy_from") == "replay"
    return {"imagined_rollouts": 256, "imagined_steps": 4, "return_steps": 5} if applies else {}


def _choose_for_explore(problem: Problem, inherited: Changes) -> str:
    """Novelty fades with every update, and rollouts follow it soonest."""
    return _choose_for_fast(problem, ({"policy_from": "imagination"} if problem.suits_imagination else {}) | inherited)


_DIRECT_CELL = {"cell": "direct", "memory_size": 32, "batch_size": 12, "horizon": 10}
_ONLINE = {
    "policy_from": "replay",
    "envs": 8,
    "lessons": 8,
    # Longer returns count the noise of later actions against the first.
    "return_steps": 1,
    "discount": 0.985,
    "behaviour_learning_rate": 2e-3,
    "rate_halves_after": 2500,
    "updates_per_decision": 0.04,
    "early_updates": 800,
}
_DIRECT = {
    "window": 12,
    "exploration_smoothing": 0.7,
    # A long average of this policy can lie between two good strategies, and follow neither.
    "averaged_share": 0.01,
    "imagined_rollouts": 96,
    "imagined_steps": 6,
}
_LATENT = {
    "see_motion": True,
    "observation_weight": 4.0,
    # Critics go astray where the features miss a speed. Longer windows show more of one.
    "window": 24,
    "batch_size": 8,
    "exploration_smoothing": 0.3,
    "averaged_share": 0.1,
    "eventful_share": 0.25,
    "restart_after": 25,
}
_DIRECT_IMAGINATION = _DIRECT_CELL | {
    "window": 16,
    "discount": 0.985,
    "actor_gradient": "step",
    "imagined_rollouts": 48,
    "imagined_steps": 10,
    "collect_with_planner": True,
}
# Logs give a policy no practice, so the planner searches on its own.
_LOGS = {
    "frame_detail": 1.0,
    "coarse_emphasis": 0.0,
    "balance_colours": False,
    "buckets": 3,
    "plan_around_policy": False,
    "horizon": 10,
    "candidates": 64,
    "elites": 8,
    "iterations": 3,
}
_DIRECT_LOGS = {
    **_DIRECT_IMAGINATION,
    **_LOGS,
    "identify": "auto",
    "optimiser": "adam",
    "learning_rate": 3e-3,
    "rate_halves_after": 500,
    "averaged_share": 0.3,
    "behaviour_learning_rate": 1e-3,
}

PRESETS = {
    "fast": Preset(
        "guided",
        recipes={
            "direct": _ONLINE | _DIRECT_CELL | _DIRECT,
            "latent": _ONLINE | _LATENT,
            "direct-imagination": _DIRECT_IMAGINATION,
            "direct-logs": _DIRECT_LOGS,
            # Rollouts see through noise. On clean logs, they would teach that a stabilised system is stable.
            "direct-noisy-logs": _DIRECT_LOGS | {"window": 48, "rollout_weight": 1.0},
            "latent-logs": _LOGS,
        },
        choose=_choose_for_fast,
        rule=_for_choices,
        without_value={"horizon": 25, "candidates": 192, "elites": 16, "iterations": 3},
    ),
    "planet": Preset(
        "planet",
        {
            "envs": 1,
            "image_size": 64,
            "cheap_rendering": False,
            "networks": "planet",
            "memory_size": 200,
            "latent_size": 30,
            "hidden_size": 200,
            "continuation_head": False,
            "observation_weight": 1.0,
            "reward_weight": 10.0,
            "free_nats": 3.0,
            "posterior_pull": 1.0,
            "batch_size": 50,
            "window": 50,
            "optimiser": "adam",
            "learning_rate": 1e-3,
            "adam_epsilon": 1e-4,
            "clip_norm": 1000.0,
            "warmup_episodes": 5,
            "warmup_hold": 1.0,
            "updates_per_episode": 100,
            "exploration_noise": 0.3,
            "planner": "cem",
            "horizon": 12,
            "candidates": 1000,
            "elites": 100,
            "iterations": 10,
            "warm_start": False,
            "plan_smoothing": 0.0,
            "test_episodes": 1,
        },
        published_repeats={"cartpole": 8, "reacher": 4, "cheetah": 4, "finger": 2, "ball_in_cup": 4, "walker": 2},
    ),
}
PRESETS["meld"] = Preset(
    "meld",
    {
        "envs": 8,
        "planner": "policy",
        "carry_belief": True,
        "giveaway_shift": 2.0,
        "batch_size": 8,
        "window": 128,
        "updates_per_decision": 0.04,
        "rate_halves_after": 2500,
        "exploration_noise": 0.0,
        "discount": 0.97,
        "lesson_size": 192,
        "behaviour_learning_rate": 1e-3,
        "test_every": 10_000,
    },
    recipes={"direct": {"cell": "direct", "memory_size": 48}, "latent": {}},
    choose=_choose_cell,
    without_value=PRESETS["fast"].without_value,
)
PRESETS["ensemble"] = replace(PRESETS["fast"], changes={"members": 5})
PRESETS["explore"] = replace(
    PRESETS["fast"], changes={"probes": 5, "explore_steps": 10_000}, choose=_choose_for_explore, rule=Preset.rule
)

_MODEL_FREE = {"planner": "policy", "discount": 0.99, "test_every": 20_000, "test_episodes": 4}
_ON_POLICY = _MODEL_FREE | {
    "envs": 32,
    "hidden_size": 64,
    "memory_size": 32,
    "window": 16,
    "return_lambda": 0.95,
    "clip_norm": 1.0,
    "averaged_share": 0.1,
}
_A2C = {
    "unroll": 16,
    "epochs": 1,
    "minibatches": 1,
    "clip_ratio": 0.0,
    "learning_rate": 4e-3,
    "rate_halves_after": 1000,
}
PRESETS |= {
    name: Preset(
        "on_policy",
        _ON_POLICY | changes,
        recipes={"standard": {}, "recurrent": {"recurrent": True}},
        choose=lambda problem, _: "recurrent" if problem.has_pictures else "standard",
    )
    for name, changes in {"a2c": _A2C, "ppo": {"learning_rate": 1.5e-3, "rate_halves_after": 4000}}.items()
}
PRESETS["rainbow"] = Preset(
    "rainbow",
    _MODEL_FREE
    | {
        "envs": 16,
        "hidden_size": 128,
        "return_steps": 3,
        "batch_size": 128,
        "updates_per_decision": 0.04,
        "learning_rate": 2e-3,
        "rate_halves_after": 5000,
        "averaged_share": 0.1,
    },
    recipes={
        "standard": {},
        "turns": {"hold_random": False, "standardise": False, "return_steps": 1, "envs": 64, "hidden_size": 256},
    },
    choose=lambda problem, _: "turns" if problem.players > 1 else "standard",
)
PRESETS["rainbow-hanabi"] = Preset(
    "rainbow",
    _MODEL_FREE
    | {
        "envs": 1,
        "hidden_size": 512,
        "largest_value": 25.0,
        "standardise": False,
        "return_steps": 1,
        "optimiser": "adam",
        "learning_rate": 2.5e-5,
        "adam_epsilon": 3.125e-5,
        "batch_size": 32,
        "warmup_rows": 500,
        "updates_per_decision": 0.25,
        "target_period": 125,
        "epsilon": 0.0,
        "epsilon_updates": 250,
        "hold_random": False,
        "replay_rows": 50_000,
    },
)


MODEL_SIZES: dict[str, Changes] = {
    name: {
        "cell": "transformer",
        "memory_size": width,
        "hidden_size": width,
        "latent_size": latent,
        "layers": layers,
        "heads": width // 64,
        "learning_rate": rate,
        "behaviour_learning_rate": rate,
        "rate_warmup": 100,
        # The average is kept on the host, where it would cost more than the updates.
        "averaged_share": 0.0,
    }
    for name, width, latent, layers, rate in [
        ("3m", 256, 32, 5, 1.5e-3),
        ("25m", 512, 48, 10, 4e-4),
        ("100m", 1024, 64, 11, 2e-4),
    ]
}


def preset_named(name: str) -> Preset:
    if not isinstance(name, str) or name not in PRESETS:
        raise ReverieError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
    return PRESETS[name]
