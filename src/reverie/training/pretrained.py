"""Starting a new run from another run's weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from reverie.agents import Agent
from reverie.datasets.conforming.actions import check_same_order
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.errors import ReverieError
from reverie.inference.snapshot import Snapshot
from reverie.jax_settings import jax_defaults
from reverie.nn.naming import named_arrays, with_arrays
from reverie.nn.parts import part_of
from reverie.presets import preset_named
from reverie.settings import Settings
from reverie.settings.options import OPTIONS, values_of, with_values
from reverie.setup.opening import refuse_differences
from reverie.setup.resolve import with_state_space
from reverie.training.learner import Learner

_INHERITED = [name for name, option in OPTIONS.items() if option.group == "model"] + [
    "image_size",
    "text_length",
    "vocabulary_size",
    "word_size",
    "point_clouds",
    "voxels",
    "points_per_voxel",
    "reads_reward",
    "task_size",
    "actor_input",
    "critic_input",
    "recurrent",
    "atoms",
    "largest_value",
    "standardise",
]
_POLICY_PARTS = {"policy", "value"}


@dataclass
class Pretrained:
    snapshot: Snapshot

    @property
    def name(self) -> str:
        return self.snapshot.folder.path.name

    def settings_of_policy(self, asked: Settings) -> dict[str, Any]:
        """What a run needs to go on with the policy, if it takes that. Without rewards, none was learned."""
        is_taken = self.snapshot.knows_rewards and _POLICY_PARTS & set(asked.learning.init_parts or _POLICY_PARTS)
        return {"policy_from": self.snapshot.config.settings.actor_critic.policy_from} if is_taken else {}

    def settings(self, preset: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that fix the shapes of the weights or the data. An option or preset that differs is refused."""
        theirs, ours = self.snapshot.config, preset_named(preset).settings
        asked = with_values(
            theirs.settings, ({"members": ours.model.members} if ours.model.members > 1 else {}) | {**options}
        )
        before, now = values_of(theirs.settings), values_of(asked)
        takes_dynamics = "dynamics" in (asked.learning.init_parts if "init_parts" in options else ["dynamics"])
        inherited = {name: before[name] for name in _INHERITED if takes_dynamics or name != "members"}
        _refuse(inherited, {name: now[name] for name in inherited})
        if ours.abilities != theirs.settings.abilities:
            _refuse({"preset": theirs.preset}, {"preset": preset})
        camera = {"camera": before["camera"]} if theirs.observe == "pixels" else {}
        return inherited | camera | {"action_repeat": before["action_repeat"]}

    def words_for(self, settings: Settings) -> dict[str, int]:
        """The vocabulary comes with the words' vectors, which are part of the encoder."""
        return self.snapshot.checkpoint.words if "encoder" in self._parts_for(settings) else {}

    def with_forms(self, settings: Settings, options: Mapping[str, Any]) -> Settings:
        """What comes with the weights and is no option: an identified cell, and the form of a policy that is taken."""
        theirs = self.snapshot.agent.settings
        if self._takes_policy(with_values(settings, options)):
            settings = replace(settings, has_first_learner=theirs.has_first_learner)
        return with_state_space(settings, theirs.state_space) if theirs.state_space else settings

    def _takes_policy(self, settings: Settings) -> bool:
        return self.settings_of_policy(settings).get("policy_from") == settings.actor_critic.policy_from

    def adopted_by(self, found: EnvironmentSpec) -> EnvironmentSpec:
        """The new run's spec, with observations named as the weights know them."""
        theirs = self.snapshot.env_spec
        adopted = found.named_like(theirs)
        if self.snapshot.agent.settings.trial.critic_input == "state":
            _refuse({"the number of tasks": theirs.tasks}, {"the number of tasks": found.tasks})
        if rates := theirs.differing_rates(found):
            subject = f"{rates[2]} per row (action_repeat)"
            _refuse({subject: rates[0]}, {subject: rates[1]})
        if found.disturbances and found.disturbances != theirs.disturbances:
            _refuse({"disturbances": theirs.disturbances}, {"disturbances": found.disturbances})
        check_same_order(theirs.action_codec, found.action_codec)
        ours, wanted = adopted.spec, theirs.spec
        kinds = [(each.controls.continuous, each.controls.choices) for each in (ours, wanted)]
        if set(ours.inputs) != set(wanted.inputs) or kinds[0] != kinds[1]:
            before, now = (
                {key: each.describe()[key] for key in ("observations", "actions")} for each in (theirs, found)
            )
            _refuse(before, now, theirs.action_codec.hint_for(found.action_codec))
        return adopted

    @jax_defaults()
    def start(self, learner: Learner, env_spec: EnvironmentSpec, *, is_resumed: bool) -> None:
        parts = self._parts_for(learner.agent.settings)
        learner.knows_the_task = {"encoder", "dynamics", "reward"} <= parts and (
            "policy" in parts or (not learner.agent.settings.has_policy and self.snapshot.knows_rewards)
        )
        if not is_resumed:
            learner.state = self._state_for(learner.agent, learner.state, env_spec, parts)

    def _parts_for(self, settings: Settings) -> set[str]:
        offered = {part for name in self.snapshot.checkpoint.arrays if (part := part_of(name))}
        if not self._takes_policy(settings):
            offered -= _POLICY_PARTS
        if settings.uncertainty.probes != self.snapshot.agent.settings.uncertainty.probes:
            offered -= {"probes"}
        return offered & set(settings.learning.init_parts or offered)

    def check_offers(self, settings: Settings) -> None:
        learning = settings.learning
        if missing := sorted({*learning.init_parts, *learning.freeze} - self._parts_for(settings)):
            raise ReverieError(
                f"The run in init_from has no {missing[0]} for this one. Leave it out of init_parts and freeze."
            )

    def _state_for(self, agent: Agent, template: Any, env_spec: EnvironmentSpec, parts: set[str]) -> Any:
        """The weights and statistics, with a fresh optimiser. The model is adjusted where the action bounds differ."""
        learned = {name: array for name, array in self.snapshot.checkpoint.arrays.items() if part_of(name) in parts}
        learned.pop("model/statistics/curiosity/is_on", None)
        state = with_arrays(template, named_arrays(template) | learned)
        if "dynamics" not in parts or self.snapshot.env_spec.action_codec.is_relative:
            return state
        ours, theirs = env_spec.action_codec, self.snapshot.env_spec.action_codec
        size, continuous = ours.controls.size, np.arange(ours.controls.size) < ours.controls.continuous
        offset, one = theirs.to_agent(ours.from_agent(np.stack([np.zeros(size), np.ones(size)])))
        scale, offset = jnp.asarray(np.where(continuous, one - offset, 1)), jnp.asarray(np.where(continuous, offset, 0))
        if np.allclose(scale, 1) and np.allclose(offset, 0, atol=1e-6):
            return state
        dynamics = agent.world_model(state).dynamics.for_actions(scale, offset)
        return eqx.tree_at(lambda each: agent.world_model(each).dynamics, state, dynamics)


def pretrained_of(pretrained: Pretrained | None) -> dict[str, str]:
    """The `init_from` to compare with a stored run's. A resume may leave it out."""
    return {"init_from": pretrained.name} if pretrained else {}


def _refuse(before: Mapping[str, Any], now: Mapping[str, Any], hint: str = "") -> None:
    refuse_differences(before, now, "the run in init_from", f"Make them agree, or leave init_from out.{hint}")
