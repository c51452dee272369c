"""A run with the learned state of one of its checkpoints."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx

from reverie.agents import AGENTS, Agent
from reverie.agents.base import NO_MODEL
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.errors import ReverieError
from reverie.identification.scoring import SIMULATION_CONTEXT
from reverie.identification.signals import MOST_SIGNALS
from reverie.identification.state_space import StateSpace, from_json
from reverie.jax_settings import jax_defaults
from reverie.models.assembly import without_offsets
from reverie.models.dynamics.disturbed import Disturbed
from reverie.models.dynamics.state_space import StateSpaceCell
from reverie.models.last_layers import LAST_LAYER, with_sampled_heads
from reverie.nn.heads import SampledHead
from reverie.nn.naming import named_arrays, with_arrays
from reverie.optim.optax_rules import check_rule
from reverie.planners.sampling import SamplingPlanner
from reverie.presets import preset_named
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder, Identification, Which
from reverie.runs.config import RunConfig
from reverie.runs.folder import RunFolder
from reverie.runs.selection import checkpoint_of
from reverie.runtime.averaging import Arrays
from reverie.runtime.code_cache import keep_compiled_code
from reverie.seeding import generator_for
from reverie.settings import PlannerSettings
from reverie.settings.code import Permission
from reverie.settings.options import check_consistent, with_values
from reverie.settings.shares import with_total_batch
from reverie.setup.code import with_code
from reverie.setup.probing import env_spec_of
from reverie.setup.resolve import with_state_space
from reverie.text import Vocabulary

_NEURAL_CONTEXT = 10
_UNSAMPLED = "reward_doubt_weight has no effect, as this checkpoint has no sampled last layers."


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """A run's configuration with the learned state of one checkpoint."""

    folder: RunFolder
    config: RunConfig
    env_spec: EnvironmentSpec
    checkpoint: Checkpoint
    agent: Agent
    state: Any

    @staticmethod
    def load(folder: RunFolder, which: Which | None = None) -> "Snapshot":
        return Snapshot.of(folder, RunConfig.read(folder.settings), checkpoint_of(folder, which))

    @staticmethod
    @jax_defaults()
    def of(folder: RunFolder, config: RunConfig, checkpoint: Checkpoint) -> "Snapshot":
        keep_compiled_code()
        env_spec = replace(env_spec_of(folder, config), vocabulary=Vocabulary(counts=checkpoint.words))
        if checkpoint.identification:
            config = replace(config, settings=with_state_space(config.settings, checkpoint.identification.model))
        if (learning := config.settings.learning).uses_optax:
            check_rule(learning.optimiser, learning.optimiser_kwargs.text)
        # The user's losses are needed only to learn, so they and their part of the optimiser's state are left out.
        settings = with_code(with_values(config.settings, {"losses": {}}), folder.permission)
        agent = AGENTS[settings.agent](env_spec.spec, with_total_batch(settings))
        state, arrays = agent.init(generator_for(config.seed, "weights")), checkpoint.arrays
        if config.settings.loss.losses:
            arrays = arrays | {
                name: each for name, each in named_arrays(state).items() if name.startswith("model_optimiser/")
            }
        state = with_arrays(state, arrays)
        if agent.settings.has_model:
            networks = with_sampled_heads(agent.world_model(state).networks, arrays, settings.uncertainty)
            state = eqx.tree_at(lambda each: agent.world_model(each).networks, state, networks)
        return Snapshot(folder, config, env_spec, checkpoint, agent, state)

    @property
    def knows_rewards(self) -> bool:
        """Not after logs without any, nor while it explores."""
        curiosity = self.agent.settings.has_model and self.agent.world_model(self.state).statistics.curiosity
        return self.env_spec.has_rewards and not (curiosity and curiosity.is_on)

    @property
    def reads_reward(self) -> bool:
        return self.agent.settings.has_model and bool(self.agent.world_model(self.state).statistics.reads_reward)

    @property
    def belief_env_spec(self) -> EnvironmentSpec:
        """What a recording must hold for the belief to follow it."""
        return replace(self.env_spec, has_rewards=self.reads_reward)

    @property
    def has_sampled_heads(self) -> bool:
        return isinstance(self.agent.world_model(self.state).networks.reward, SampledHead)

    @property
    def calibration(self) -> Arrays:
        arrays = self.checkpoint.arrays if self.agent.settings.uncertainty.calibrate else {}
        return {name: arrays[name] for name in arrays if name.startswith("doubt/") and not name.startswith(LAST_LAYER)}

    @property
    def usual_context(self) -> int:
        """The rows that a forecast is given, unless the user says otherwise."""
        text = self.agent.settings.state_space
        return max(SIMULATION_CONTEXT, 2 * from_json(text).starting_rows) if text else _NEURAL_CONTEXT

    def state_space(self, subject: str) -> StateSpace:
        """This checkpoint's identified model, or else the run's."""
        self.check_has_model()
        cell = self.agent.world_model(self.state).dynamics
        if isinstance(cell := cell.cell if isinstance(cell, Disturbed) else cell, StateSpaceCell):
            return cell.identified()
        if not (found := self.identification):
            raise ReverieError(
                f'{subject} needs a state-space model, and this run has none. Fit one with identify="auto". It takes '
                f"at least 100 rows of up to {MOST_SIGNALS} observed numbers, and a run's folder serves as logs."
            )
        return from_json(found.model)

    @property
    def identification(self) -> Identification | None:
        checkpoint = self.checkpoint if self.checkpoint.identification else None
        checkpoint = checkpoint or CheckpointFolder(self.folder.checkpoints).identified()
        return checkpoint.identification if checkpoint else None

    @property
    def validated(self) -> "Snapshot":
        """With a model that has not learned from the held-out rows, for measuring its errors there."""
        found = self.checkpoint.identification
        if not found or found.validated == found.model:
            return self
        checkpoint = replace(self.checkpoint, identification=found._replace(model=found.validated))
        return Snapshot.of(self.folder, self.config, checkpoint)

    def for_acting(self, corrects_any_cell: bool = False) -> "Snapshot":
        """An identified model's filter may all but ignore the observations, so it needs its offsets corrected."""
        if not (self.agent.settings.state_space or corrects_any_cell):
            return self
        model = without_offsets(self.agent.world_model(self.state))
        return replace(self, state=eqx.tree_at(self.agent.world_model, self.state, model))

    def with_planner(self, planner: Any) -> "Snapshot":
        """None keeps the run's choice. True asks for a planner, and False for the learned policy alone."""
        settings = self.agent.settings
        if planner is None or (planner is True and settings.planner.planner != "policy"):
            return self
        if isinstance(planner, bool):
            usual = preset_named(self.config.preset).settings.planner.planner
            planner = (usual if usual != "policy" else PlannerSettings.planner) if planner else "policy"
        return self.with_settings({"planner": planner})

    def without_value(self, aim: str, planner: Any, planning: Mapping[str, Any]) -> "Snapshot":
        """For planning toward the user's own `aim`, of which no learned reward, value or policy knows."""
        self.check_has_model()
        if planner in ("policy", False):
            raise ReverieError(f"The learned policy knows nothing of {aim}. Choose the planner cem or mppi.")
        if "reward_doubt_weight" in planning:
            raise ReverieError(f"reward_doubt_weight has no effect, as {aim} replaces the reward head. Leave it out.")
        values = dict(preset_named(self.config.preset).without_value)
        if text := self.agent.settings.state_space:
            usual = values.get("horizon", self.agent.settings.planner.horizon)
            values["horizon"] = usual + 2 * from_json(text).longest_delay
        values |= planning
        return self.with_planner(planner or True).with_settings(values, planning)

    def with_settings(self, values: Mapping[str, Any], chosen: Collection[str] = ()) -> "Snapshot":
        settings = with_code(with_values(self.agent.settings, values), Permission(may_import=True))
        check_consistent(settings, chosen)
        if "reward_doubt_weight" in chosen and not self.has_sampled_heads:
            raise ReverieError(f"{_UNSAMPLED} Let the run end, or repeat its command.")
        return replace(self, agent=replace(self.agent, settings=settings))

    def check_samples_plans(self, subject: str) -> None:
        if not isinstance(self.agent.planner, SamplingPlanner):
            raise ReverieError(
                f"{subject} needs cem, mppi or another SamplingPlanner, and not {self.agent.settings.planner.planner}."
            )

    def check_has_model(self) -> None:
        if not self.agent.settings.has_model:
            raise ReverieError(NO_MODEL)

    def check_has_a_goal(self, remedy: str) -> None:
        if not self.env_spec.has_rewards:
            raise ReverieError(f"This run was fitted to logs without rewards, so it has no goal of its own. {remedy}")
        if not self.knows_rewards:
            warnings.warn(
                f"This run is still exploring, so it seeks what is new, and no reward. {remedy}", stacklevel=3
            )
        elif self.agent.settings.planner.reward_doubt_weight and not self.has_sampled_heads:
            warnings.warn(f"{_UNSAMPLED} Only the one that a run ends with has them.", stacklevel=3)
