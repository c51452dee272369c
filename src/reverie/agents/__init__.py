"""Agents, one to a file. Each composes a model with behaviours, and none imports another."""

from collections.abc import Callable

from reverie.agents.base import Agent
from reverie.agents.guided import GuidedAgent
from reverie.agents.meld import MeldAgent
from reverie.agents.planet import PlanetAgent
from reverie.core import Spec
from reverie.settings import Settings

AGENTS: dict[str, Callable[[Spec, Settings], Agent]] = {"guided": GuidedAgent, "planet": PlanetAgent, "meld": MeldAgent}

__all__ = ["AGENTS", "Agent"]
