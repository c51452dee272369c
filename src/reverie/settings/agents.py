"""What each agent can do, and the settings that only MELD, the on-policy agents or Rainbow have."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from reverie.settings.declaring import Condition, Group, ProblemCondition, setting

if TYPE_CHECKING:
    from reverie.settings.groups import Settings

View = Literal["mean", "moments", "sample", "state"]


class Abilities(NamedTuple):
    """Other packages ask for these, and never for an agent's name."""

    preset: str
    """One that has this agent."""
    in_words: str
    has_model: bool = True
    has_policy: bool = True
    can_imagine: bool = False
    infers_tasks: bool = False
    is_on_policy: bool = False
    takes_continuous_actions: bool = True


ABILITIES = {
    "guided": Abilities("fast", "the fast preset", can_imagine=True),
    "planet": Abilities("planet", "the planet preset, which learns no policy", has_policy=False),
    "meld": Abilities("meld", "the meld preset, which runs SAC on whole trials", infers_tasks=True),
    "on_policy": Abilities("ppo", "the a2c and ppo presets, which learn no model", has_model=False, is_on_policy=True),
    "rainbow": Abilities(
        "rainbow", "the rainbow presets, which learn no model", has_model=False, takes_continuous_actions=False
    ),
}

ONE_TASK = ("guided", "planet")
RECURRENT = Condition(lambda s: s.has_model or s.on_policy.recurrent, "unless recurrent is set", "recurrent=True")
_TASK_HEAD = Condition(lambda s: s.trial.task_size, "when task_size is 0")
_DISCRETE = ProblemCondition(lambda problem: problem.has_discrete_actions, "as no action is discrete")


@dataclass(frozen=True)
class TrialSettings(Group):
    agents = ("meld",)

    episodes_per_trial: int = setting(
        2, "Episodes on one task, through which the belief lasts.", least=1, most=100, fixed=True
    )
    reads_reward: bool = setting(True, "The reward is an input to the filter.", fixed=True)
    dense_reward: str = setting(
        "dense_reward", "The key in a step's info of a reward to learn from, in place of a sparse one; '' for none."
    )
    task_size: int = setting(
        16, "Size of the task embedding that is read from the belief; 0 for none.", least=0, most=1024, fixed=True
    )
    task_weight: float = setting(10.0, "Weight of predicting the trial's other rewards from it.", _TASK_HEAD, above=0)
    actor_input: View = setting("mean", "What SAC's actor reads of the belief; 'state' is the observation.", fixed=True)
    critic_input: View = setting("mean", "The same for its critics, whose state includes the task.", fixed=True)
    target_rate: float = setting(
        0.02, "How far the target critics follow in each gradient step.", usual="tau", above=0, most=1
    )
    pretrain_updates: int = setting(200, "Updates of the model alone, after the random trials.", least=0, most=2**30)
    model_period: int = setting(1, "After those, the model learns in one of so many updates.", least=1, most=2**30)
    policy_period: int = setting(1, "SAC learns in one of so many updates.", least=1, most=2**30)
    freeze_model_after: int = setting(
        0, "If not 0, the environment step at which the model stops learning.", least=0, most=2**30
    )
    giveaway_shift: float = setting(
        0.0, "Replay shifts numbers whose first values tell the task, by up to so many times their spread.", least=0
    )
    offline_share: float = setting(
        0.3, "Share of each batch that is relabelled logs, where there are any.", least=0, below=1
    )

    def contradictions(self, settings: "Settings") -> Iterator[str]:
        yield from settings.actor_critic.contradictions(settings)
        if settings.learns_from == "logs":
            yield "The meld preset needs an environment to try its tasks in. Use train, and give it the logs as data."
        if settings.planner.planner != "policy" and "state" in (self.actor_input, self.critic_input):
            yield "A planner imagines beliefs, and this actor or critic reads the state. Choose the planner policy."


class _ModelFree(Group):
    def contradictions(self, settings: "Settings") -> Iterator[str]:
        if settings.learns_from == "logs":
            yield "fit learns a model, and this preset has none. Choose the preset fast, or use train."
        if settings.planner.planner != "policy":
            yield "This agent learns no model to plan in. Leave the planner out, or train with the preset fast."


@dataclass(frozen=True)
class OnPolicySettings(_ModelFree):
    agents = ("on_policy",)

    unroll: int = setting(
        64, "Decisions in each environment between updates.", usual="n_steps num_steps", least=2, most=65_536
    )
    final_step: Literal["redo", "skip"] = setting(
        "redo", "An unroll's last step is decided after the update, or else before it and is never trained on."
    )
    epochs: int = setting(
        4, "Passes over each unroll; 0 collects without training.", usual="n_epochs", least=0, most=1000
    )
    minibatches: int = setting(4, "Gradient steps in each pass.", least=1, most=65_536)
    clip_ratio: float = setting(
        0.2, "PPO's bound on the change of an action's probability; 0 for none.", usual="clip_range", least=0
    )
    entropy_weight: float = setting(
        0.05,
        "Weight of the entropy of discrete actions, beside advantages of unit size.",
        _DISCRETE,
        usual="ent_coef",
        least=0,
    )
    recurrent: bool = setting(False, "Give the policy and the value a memory.", fixed=True)


@dataclass(frozen=True)
class RainbowSettings(_ModelFree):
    agents = ("rainbow",)

    atoms: int = setting(51, "Values that a return's distribution is spread over.", least=2, most=1024, fixed=True)
    largest_value: float = setting(
        0.0,
        "If not 0, the atoms span from minus this to this; otherwise they follow the values.",
        usual="v_max",
        least=0,
        fixed=True,
    )
    standardise: bool = setting(True, "Give each number observed a mean of 0 and a variance of 1.", fixed=True)
    target_period: int = setting(50, "Updates between copies to the target network.", least=1, most=2**30)
    warmup_rows: int = setting(
        1000, "Random decisions before the first update.", usual="learning_starts", least=0, most=2**30
    )
    epsilon: float = setting(0.03, "The share of random decisions in the end.", least=0, most=1)
    epsilon_updates: int = setting(5000, "Updates over which that share falls from 1.", least=1, most=2**30)
    hold_random: bool = setting(True, "Keep a random action for n or more decisions with chance 1 / 4n.")
    replay_rows: int = setting(
        200_000, "The newest decisions that replay keeps.", usual="buffer_size", least=100, most=2**30
    )
    importance_power: float = setting(0.5, "How far the loss undoes prioritised sampling.", least=0, most=1)
