"""Policies and values that are learned on top of a model."""

from collections.abc import Callable

from reverie.actor_critic.base import ActorCritic
from reverie.actor_critic.imagination import ImaginedActorCritic
from reverie.actor_critic.replay import ReplayedActorCritic

ACTOR_CRITICS: dict[str, Callable[..., ActorCritic]] = {
    "imagination": ImaginedActorCritic,
    "replay": ReplayedActorCritic,
}

__all__ = ["ACTOR_CRITICS", "ActorCritic"]
