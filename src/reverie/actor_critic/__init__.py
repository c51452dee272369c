"""Policies and values that are learned on top of a model."""

from reverie.actor_critic.base import ActorCritic

__all__ = ["ActorCritic"]
