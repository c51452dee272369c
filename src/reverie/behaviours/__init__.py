"""Policies and values that are learned on top of a model."""

from collections.abc import Callable

from reverie.behaviours.base import Behaviour
from reverie.behaviours.imagination import ImaginedActorCritic
from reverie.behaviours.replay import ReplayedActorCritic

BEHAVIOURS: dict[str, Callable[..., Behaviour]] = {"imagination": ImaginedActorCritic, "replay": ReplayedActorCritic}

__all__ = ["BEHAVIOURS", "Behaviour"]
