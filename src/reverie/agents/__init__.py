"""Agents, one to a file. Each composes behaviours with a model, or with none, and none imports another."""

from collections.abc import Callable

from reverie.agents.base import Agent
from reverie.agents.guided import GuidedAgent
from reverie.agents.meld import MeldAgent
from reverie.agents.on_policy import OnPolicyAgent
from reverie.agents.planet import PlanetAgent
from reverie.agents.rainbow import RainbowAgent
from reverie.core import Spec
from reverie.settings import Settings

AGENTS: dict[str, Callable[[Spec, Settings], Agent]] = {
    "guided": GuidedAgent,
    "planet": PlanetAgent,
    "meld": MeldAgent,
    "on_policy": OnPolicyAgent,
    "rainbow": RainbowAgent,
}

__all__ = ["AGENTS", "Agent"]
