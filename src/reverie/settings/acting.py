"""The settings of the planner, and of the policy and the value that guide it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from reverie.settings.code import Code
from reverie.settings.declaring import (
    COLLECTING,
    DIRECT,
    EVERY_AGENT,
    REWARDS,
    Condition,
    Group,
    ProblemCondition,
    setting,
)
from reverie.settings.uncertainty import DISAGREEMENT, SAMPLED_HEADS

if TYPE_CHECKING:
    from reverie.settings.groups import Settings

_WITH_ACTOR = ("guided", "meld")
_PLANNING = Condition(lambda s: s.planner.planner != "policy", "when the policy acts alone", 'planner="cem"')
_TEMPERED = Condition(lambda s: s.planner.planner != "cem", "unless the planner is mppi", 'planner="mppi"')
_AROUND_POLICY = Condition(
    lambda s: s.actor_critic.plan_around_policy, "unless plan_around_policy is set", "plan_around_policy=True"
)
_NOISE = Condition(lambda s: s.learning.exploration_noise, "when exploration_noise is 0")
_IMAGINATION = Condition(
    lambda s: s.actor_critic.policy_from == "imagination",
    "unless policy_from is imagination",
    'policy_from="imagination"',
)
_REPLAY = Condition(
    lambda s: s.actor_critic.policy_from == "replay" or not s.abilities.can_imagine,
    "unless policy_from is replay",
    'policy_from="replay"',
)
_ONE_OR_DISCRETE = ProblemCondition(
    lambda problem: problem.suits_imagination,
    "as replay imagines nothing for several continuous actions",
    unless=_IMAGINATION,
)
_CHOICES = ProblemCondition(
    lambda problem: problem.has_discrete_actions, "under replay, as no action is discrete", unless=_IMAGINATION
)
_ROLLOUTS = (
    _ONE_OR_DISCRETE,
    _CHOICES._replace(
        reason="as replay imagines nothing for a continuous action with a latent cell",
        unless=_IMAGINATION._replace(
            holds=lambda s: (
                _IMAGINATION.holds(s) or DIRECT.holds(s) or s.uncertainty.explore_steps or s.has_first_learner
            )
        ),
    ),
)
_WITHIN_WINDOW = Condition(
    lambda s: s.agent != "guided" or s.actor_critic.return_steps < s.learning.window,
    "where it does not fit in a window",
    "a longer window",
)


@dataclass(frozen=True)
class PlannerSettings(Group):
    planner: Literal["cem", "mppi", "policy"] | Code = setting(
        "cem", "The planner, or your own; 'policy' uses the learned policy alone.", agents=EVERY_AGENT
    )
    horizon: int = setting(6, "Decisions planned ahead.", _PLANNING, usual="planning_horizon", least=1, most=1000)
    candidates: int = setting(
        32, "Action sequences scored in each iteration.", _PLANNING, usual="num_samples", least=2, most=1_000_000
    )
    elites: int = setting(6, "Best candidates that shape the next iteration.", _PLANNING, usual="num_elites", least=1)
    iterations: int = setting(2, "Refinements of the plan for each decision.", _PLANNING, least=1, most=1000)
    warm_start: bool = setting(True, "Start from the last plan, shifted by one decision.", _PLANNING)
    plan_smoothing: float = setting(
        0.6, "Correlation in time of the first iteration's noise.", _PLANNING, least=0, below=1
    )
    temperature: float = setting(
        0.5, "MPPI's softness, relative to the spread of the elites' scores.", _PLANNING, _TEMPERED, above=0
    )
    disagreement_weight: float = setting(
        0.0, "A bonus, or below 0 a penalty, for the root of each planned step's disagreement.", _PLANNING, DISAGREEMENT
    )
    reward_doubt_weight: float = setting(
        0.0, "The same for the spread of the reward head's last layers.", _PLANNING, SAMPLED_HEADS, REWARDS
    )

    def contradictions(self, settings: "Settings") -> Iterator[str]:
        proposed = settings.actor_critic.policy_candidates
        if self.elites > self.candidates:
            yield f"elites ({self.elites}) exceeds candidates ({self.candidates}). Lower elites."
        if self.planner == "policy" and not settings.has_policy:
            yield "The planet preset learns no policy. Choose the planner cem or mppi."
        if settings.has_policy and proposed >= self.candidates:
            yield f"policy_candidates ({proposed}) leaves none of the {self.candidates} candidates. Lower it."
        if self.disagreement_weight and not DISAGREEMENT.holds(settings):
            yield "disagreement_weight has no effect without several members or probes. Use the ensemble preset."


@dataclass(frozen=True)
class ActorCriticSettings(Group):
    agents = ("guided",)
    needs = (REWARDS,)

    policy_from: Literal["imagination", "replay"] = setting(
        "imagination", "Values are learned from the model's rollouts alone, or from replayed transitions.", fixed=True
    )
    policy_candidates: int = setting(
        8,
        "Candidates that the learned policy proposes to the planner.",
        _PLANNING,
        agents=_WITH_ACTOR,
        usual="num_pi_trajs",
        least=1,
    )
    plan_around_policy: bool = setting(
        True, "Search the policy's noise in place of actions, so that plans have feedback.", _PLANNING
    )
    departure_cost: float = setting(
        0.15,
        "What a plan pays for leaving the policy, in standard deviations of the reward.",
        _PLANNING,
        _AROUND_POLICY,
        least=0,
    )
    collect_with_planner: bool = setting(
        False,
        "Plan while collecting too. Giving disagreement_weight turns it on.",
        COLLECTING,
        _PLANNING,
        agents=_WITH_ACTOR,
    )
    exploration_smoothing: float = setting(
        0.0,
        "Correlation in time of the exploration noise, in the noisiest episodes.",
        COLLECTING,
        _NOISE,
        least=0,
        below=1,
    )
    restart_after: int = setting(
        0,
        "If not 0, half of the environments restart after so many equal positive rewards, or 4 times as many others.",
        COLLECTING,
        least=0,
    )
    discount: float = setting(
        0.97, "Discount per decision.", agents=(*_WITH_ACTOR, "on_policy", "rainbow"), usual="gamma", above=0, below=1
    )
    return_lambda: float = setting(
        0.9,
        "Lambda of the imagined returns, or of GAE.",
        _CHOICES,
        agents=("guided", "on_policy"),
        usual="gae_lambda lam",
        least=0,
        most=1,
    )
    actor_gradient: Literal["rollout", "step"] = setting(
        "rollout",
        "The policy's gradient passes through whole rollouts, or through one step and the value.",
        _IMAGINATION,
    )
    imagined_rollouts: int = setting(32, "Rollouts imagined in each update.", *_ROLLOUTS, least=1, most=1_000_000)
    imagined_steps: int = setting(
        8, "Length of an imagined rollout.", *_ROLLOUTS, usual="imag_horizon", least=1, most=1000
    )
    lessons: int = setting(
        4,
        "Gradient steps of the policy and the value in each update. The model reads further windows for each.",
        _REPLAY,
        agents=_WITH_ACTOR,
        usual="gradient_steps",
        least=1,
        most=1000,
    )
    lesson_size: int = setting(
        128, "Transitions in each of those steps.", _REPLAY, agents=_WITH_ACTOR, least=1, most=1_000_000
    )
    return_steps: int = setting(
        2,
        "Rewards that are summed before the value takes over.",
        _REPLAY,
        _WITHIN_WINDOW,
        agents=(*_WITH_ACTOR, "rainbow"),
        usual="n_step nstep",
        least=1,
        most=100,
    )
    behaviour_learning_rate: float = setting(
        1.5e-3, "The rate for the policy and the value.", agents=_WITH_ACTOR, usual="actor_lr critic_lr", above=0
    )
