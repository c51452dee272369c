"""All the settings of a run, in a group for each component. Their defaults are those of the preset `fast`.

Names are unique across the groups, so each is one keyword in Python and one flag on the command line.
"""

from dataclasses import dataclass, field
from typing import Literal

from reverie.settings.acting import ActorCriticSettings, PlannerSettings
from reverie.settings.agents import ABILITIES, Abilities, OnPolicySettings, RainbowSettings, TrialSettings
from reverie.settings.env import EnvSettings, RunSettings
from reverie.settings.learning import DataSettings, LearningSettings
from reverie.settings.mesh import MeshPlan
from reverie.settings.model import IdentificationSettings, LossSettings, ModelSettings, TextSettings
from reverie.settings.uncertainty import UncertaintySettings


@dataclass(frozen=True)
class Settings:
    agent: str = "guided"
    learns_from: Literal["environment", "logs"] = "environment"
    env: EnvSettings = field(default=EnvSettings())
    model: ModelSettings = field(default=ModelSettings())
    text: TextSettings = field(default=TextSettings())
    loss: LossSettings = field(default=LossSettings())
    learning: LearningSettings = field(default=LearningSettings())
    planner: PlannerSettings = field(default=PlannerSettings())
    actor_critic: ActorCriticSettings = field(default=ActorCriticSettings())
    uncertainty: UncertaintySettings = field(default=UncertaintySettings())
    trial: TrialSettings = field(default=TrialSettings())
    on_policy: OnPolicySettings = field(default=OnPolicySettings())
    rainbow: RainbowSettings = field(default=RainbowSettings())
    data: DataSettings = field(default=DataSettings())
    run: RunSettings = field(default=RunSettings())
    identification: IdentificationSettings = field(default=IdentificationSettings())
    mesh: MeshPlan = field(default=MeshPlan())
    state_space: str = field(default="", repr=False)
    """An identified model, as JSON. It takes the place of the direct cell's networks."""
    has_first_learner: bool = False
    """The policy and the critics have the form in which format 1 learned from replay (actor_critic/rules.py)."""

    @property
    def is_real(self) -> bool:
        """Unless the user says which it is, an environment that a run holds alone may be hardware."""
        if self.env.hardware is None:
            return self.env.envs == 1 and not self.env.workers and not self.run.test_every
        return self.env.hardware

    @property
    def abilities(self) -> Abilities:
        return ABILITIES[self.agent]

    @property
    def has_model(self) -> bool:
        return self.abilities.has_model

    @property
    def has_policy(self) -> bool:
        return self.abilities.has_policy

    @property
    def built_in_loss_weights(self) -> dict[str, float]:
        """The weight of each term that the world model's loss can have."""
        return {
            "latent": 1.0,
            "observation": self.loss.observation_weight,
            "reward": self.loss.reward_weight,
            "continuation": 10.0,  # Terminations are rare, and a planner must see them coming.
            "rollout": self.loss.rollout_weight,
            "ranking": self.loss.ranking_weight,
            "contrastive": self.loss.contrastive_weight,
            "global_prior": self.loss.global_prior,
            "overshoot_latent": self.loss.overshoot_weight,
            "overshoot_reward": self.loss.overshoot_reward_weight,
            "probes": 1.0,
            "task": self.trial.task_weight,
        }
