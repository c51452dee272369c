"""Finding legal moves and turns among the observations, and refusing agents that could not keep to them."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from reverie.core import LEGAL_MOVES, PLAYER, Episode
from reverie.envs.spaces.actions import Actuator
from reverie.envs.adapter import Env
from reverie.envs.spaces.env_spec import Interface
from reverie.envs.spaces.observations import Sensor
from reverie.errors import ReverieError
from reverie.settings import Settings


def with_rules(interface: Interface, settings: Settings) -> Interface:
    interface, player = with_mask(interface), _sensor(interface, PLAYER)
    if settings.has_model and player and _sensor(interface, LEGAL_MOVES):
        raise ReverieError("This is a game of turns, which this preset cannot play. Choose the preset rainbow.")
    if player and not settings.has_model:
        if player.shape or not player.categories or player.categories[0][0]:
            raise ReverieError(f"{PLAYER} must count the players from 0. Make it a Discrete, or rename it.")
        if (settings.env.action_repeat or 1) > 1:
            raise ReverieError("A move that is repeated may be another player's. Leave action_repeat out.")
        interface = replace(interface, players=player.categories[0][1], action_repeat=1)
    if interface.masks_moves:
        interface = replace(interface, action_repeat=settings.env.action_repeat or 1)
    return interface


def with_mask(interface: Interface) -> Interface:
    """It masks moves if it observes one number for each option of its choices."""
    mask, options = _sensor(interface, LEGAL_MOVES), sum(interface.actuator.controls.choices)
    if not mask or mask.picture or mask.categories or mask.cloud or LEGAL_MOVES in interface.disturbances:
        return interface
    return replace(interface, masks_moves=math.prod(mask.shape) == options)


def with_logged_mask(interface: Interface, episodes: Iterable[Episode]) -> Interface:
    """Logs need not show every option, so a mask says how many a lone action of whole numbers has."""
    mask, actuator = _sensor(interface, LEGAL_MOVES), interface.actuator
    options = math.prod(mask.shape) if mask else 0
    could_be_places = actuator.low.size == 1 and actuator.low[0] >= 0 and actuator.high[0] < options
    if options > 1 and could_be_places and all(np.all(each.actions % 1 == 0) for each in episodes):
        space = spaces.MultiDiscrete(np.full(actuator.shape, options)) if actuator.shape else spaces.Discrete(options)
        choices = replace(Actuator.of_space(space, actuator.max_change), logged_names=actuator.logged_names)
        interface = replace(interface, actuator=choices)
    interface = with_mask(interface)
    _check_mask_is_read(interface)
    return interface


def check_can_keep_to_mask(interface: Interface, env: Env) -> None:
    has_mask = isinstance(env.observation_space, spaces.Dict) and LEGAL_MOVES in env.observation_space.spaces
    if interface.from_pixels and has_mask and interface.actuator.controls.choices:
        raise ReverieError(
            f"From pixels, the agent would not see {LEGAL_MOVES}. Observe the state, with the picture in it: "
            "gymnasium.wrappers.AddRenderObservation(env, render_only=False) adds one."
        )
    _check_mask_is_read(interface)
    if interface.masks_moves and interface.action_repeat > 1:
        raise ReverieError("A move that is repeated may be illegal. Leave action_repeat out.")


def check_can_play(settings: Settings, interface: Interface, chosen: Collection[str]) -> None:
    controls = interface.spec.controls
    if settings.agent == "rainbow" and controls.continuous:
        raise ReverieError("Rainbow needs actions that are all choices. For continuous ones, choose the preset ppo.")
    if settings.agent == "on_policy" and settings.on_policy.recurrent and interface.players > 1:
        raise ReverieError("One memory would show each player what the others saw. Leave recurrent out.")
    if "entropy_weight" in chosen and not controls.choices:
        raise ReverieError("entropy_weight has no effect, as no action is a choice. Leave it out.")


def _check_mask_is_read(interface: Interface) -> None:
    options = sum(interface.actuator.controls.choices)
    if interface.masks_moves or not options:
        return
    if LEGAL_MOVES in interface.disturbances:
        raise ReverieError(f"Plans need a forecast of {LEGAL_MOVES}. Leave it out of the disturbances.")
    if any(each.path[:1] == (LEGAL_MOVES,) for each in interface.sensors):
        raise ReverieError(
            f"{LEGAL_MOVES} needs a 0 or 1 for each of the {options} options of the actions. "
            "Make it one MultiBinary of that size, or rename it."
        )


def _sensor(interface: Interface, name: str) -> Sensor | None:
    return next((each for each in interface.sensors if each.name == name), None)
