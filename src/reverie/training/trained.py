"""An agent as users get it: what a run has learned, ready to act."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reverie.agents import AGENTS, Agent
from reverie.envs.interface import Interface
from reverie.presets import preset_named
from reverie.runs.checkpoints import Checkpoint, CheckpointFolder, Which
from reverie.runs.description import Description
from reverie.runs.folder import RunFolder
from reverie.settings.consistency import check_consistent
from reverie.settings.options import checked_choice, checked_number, with_values
from reverie.training.compiled import Actor
from reverie.training.learner import restored_state
from reverie.training.policy import Policy
from reverie.training.problem import interface_of


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """A run's description with the learned state of one checkpoint."""

    folder: RunFolder
    description: Description
    interface: Interface
    checkpoint: Checkpoint
    agent: Agent
    state: Any

    @staticmethod
    def load(folder: RunFolder, which: Which = "latest") -> "Snapshot":
        """The latest checkpoint, the one with the best score, or the one nearest to a step."""
        description = Description.read(folder.settings)
        return Snapshot.of(folder, description, CheckpointFolder(folder.checkpoints).chosen(which))

    @staticmethod
    def of(folder: RunFolder, description: Description, checkpoint: Checkpoint) -> "Snapshot":
        interface = interface_of(folder, description)
        agent = AGENTS[description.settings.agent](interface.spec, description.settings)
        state = restored_state(agent, description.seed, checkpoint)
        return Snapshot(folder, description, interface, checkpoint, agent, state)

    def with_planner(self, planner: str | bool | None) -> "Snapshot":
        """None keeps the run's choice. True asks for a planner, and False for the learned policy alone."""
        settings = self.agent.settings
        if planner is None or (planner is True and settings.planner.planner != "policy"):
            return self
        if isinstance(planner, bool):
            planner = preset_named(self.description.preset).settings.planner.planner if planner else "policy"
        settings = with_values(settings, {"planner": planner})
        check_consistent(settings)
        return replace(self, agent=replace(self.agent, settings=settings))


class TrainedAgent:
    """What `train` and `load` return."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    @property
    def run(self) -> Path:
        """The run's folder."""
        return self._snapshot.folder.path

    @property
    def steps(self) -> int:
        """Environment steps collected when these weights were saved."""
        return self._snapshot.checkpoint.steps

    def policy(self, seed: int = 0, *, deterministic: bool = True, planner: str | bool | None = None) -> Policy:
        """A policy for one environment.

        The seed fixes the planner's samples. A policy that is not deterministic adds training's exploration
        noise. `planner` is "cem", "mppi" or "policy"; None follows the run.
        """
        seed = checked_number("seed", seed, whole=True, least=0)
        explore = not checked_choice("deterministic", deterministic, (True, False))
        snapshot = self._snapshot.with_planner(planner)
        return Policy(Actor(snapshot.agent, seed, "policy", explore=explore), snapshot.state, snapshot.interface)

    def __repr__(self) -> str:
        return f"<Reverie agent for {self._snapshot.description.env_name} after {self.steps:,} steps, in {self.run}>"
