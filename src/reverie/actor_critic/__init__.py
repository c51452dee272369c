"""Policies and values that are learned on top of a model."""

from collections.abc import Callable

from reverie.actor_critic.base import Behaviour
from reverie.actor_critic.imagination import ImaginedActorCritic
from reverie.actor_critic.replay import ReplayedActorCritic

BEHAVIOURS: dict[str, Callable[..., Behaviour]] = {"imagination": ImaginedActorCritic, "replay": ReplayedActorCritic}

__all__ = ["BEHAVIOURS", "Behaviour"]
