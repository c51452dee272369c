"""Finding legal moves and turns among the observations, and refusing agents that could not keep to them."""

import math
from collections.abc import Collection
from dataclasses import replace

from reverie.core import LEGAL_MOVES, PLAYER
from reverie.envs.adapter import Env
from reverie.envs.interface import Interface
from reverie.errors import ReverieError
from reverie.settings import Settings


def with_rules(interface: Interface, env: Env, settings: Settings) -> Interface:
    """To an agent with a model, a mask alone is one more observation."""
    sensors, controls = {each.name: each for each in interface.sensors}, interface.spec.controls
    mask, player = sensors.get(LEGAL_MOVES), sensors.get(PLAYER)
    if settings.has_model:
        if mask and player:
            raise ReverieError("This is a game of turns, which this preset cannot play. Choose the preset rainbow.")
        return interface
    if interface.from_pixels and LEGAL_MOVES in getattr(env.observation_space, "keys", tuple)():
        raise ReverieError(f"From pixels, the agent would not see {LEGAL_MOVES}. Observe the state.")
    if mask and (mask.picture or mask.categories or math.prod(mask.shape) != controls.size or controls.continuous):
        raise ReverieError(
            f"{LEGAL_MOVES} needs actions that are all choices, and a 0 or 1 for each of their "
            f"{sum(controls.choices)} options. Make it a MultiBinary of that size, or rename it."
        )
    if player and (player.shape or not player.categories or player.categories[0][0]):
        raise ReverieError(f"{PLAYER} must count the players from 0. Make it a Discrete, or rename it.")
    if mask or player:
        if (settings.env.action_repeat or 1) > 1:
            raise ReverieError("A move that is repeated may be illegal, or another player's. Leave action_repeat out.")
        players = player.categories[0][1] if player else 1
        return replace(interface, masks_moves=bool(mask), players=players, action_repeat=1)
    return interface


def check_can_play(settings: Settings, interface: Interface, chosen: Collection[str]) -> None:
    controls = interface.spec.controls
    if settings.agent == "rainbow" and controls.continuous:
        raise ReverieError("Rainbow needs actions that are all choices. For continuous ones, choose the preset ppo.")
    if settings.agent == "on_policy" and settings.on_policy.recurrent and interface.players > 1:
        raise ReverieError("One memory would show each player what the others saw. Leave recurrent out.")
    if "entropy_weight" in chosen and not controls.choices:
        raise ReverieError("entropy_weight has no effect, as no action is a choice. Leave it out.")
