"""Finding legal moves and turns among the observations, and refusing agents that could not keep to them."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from reverie.core import LEGAL_MOVES, PLAYER
from reverie.envs.adapter import Env
from reverie.envs.spaces.actions import ActionCodec
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.observations import ObservationCodec
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.settings import Settings


def with_masks_and_turns(env_spec: EnvironmentSpec, settings: Settings) -> EnvironmentSpec:
    env_spec, player = with_mask(env_spec), _codec_named(env_spec, PLAYER)
    if settings.has_model and player and _codec_named(env_spec, LEGAL_MOVES):
        raise ReverieError("This is a game of turns, which this preset cannot play. Choose the preset rainbow.")
    if player and not settings.has_model:
        if player.shape or not player.categories or player.categories[0][0]:
            raise ReverieError(f"{PLAYER} must count the players from 0. Make it a Discrete, or rename it.")
        if (settings.env.action_repeat or 1) > 1:
            raise ReverieError("A move that is repeated may be another player's. Leave action_repeat out.")
        env_spec = replace(env_spec, players=player.categories[0][1], action_repeat=1)
    if env_spec.masks_moves:
        env_spec = replace(env_spec, action_repeat=settings.env.action_repeat or 1)
    return env_spec


def with_mask(env_spec: EnvironmentSpec) -> EnvironmentSpec:
    """It masks moves if it observes one number for each option of its choices."""
    mask, options = _codec_named(env_spec, LEGAL_MOVES), sum(env_spec.action_codec.controls.choices)
    if not mask or mask.picture or mask.categories or mask.cloud or LEGAL_MOVES in env_spec.disturbances:
        return env_spec
    return replace(env_spec, masks_moves=math.prod(mask.shape) == options)


def with_logged_mask(env_spec: EnvironmentSpec, episodes: Iterable[Episode]) -> EnvironmentSpec:
    """Logs need not show every option, so a mask says how many a lone action of whole numbers has."""
    mask, codec = _codec_named(env_spec, LEGAL_MOVES), env_spec.action_codec
    options = math.prod(mask.shape) if mask else 0
    could_be_places = codec.low.size == 1 and codec.low[0] >= 0 and codec.high[0] < options
    if options > 1 and could_be_places and all(np.all(each.actions % 1 == 0) for each in episodes):
        space = spaces.MultiDiscrete(np.full(codec.shape, options)) if codec.shape else spaces.Discrete(options)
        choices = replace(ActionCodec.of_space(space, codec.max_change), logged_names=codec.logged_names)
        env_spec = replace(env_spec, action_codec=choices)
    env_spec = with_mask(env_spec)
    _check_mask_is_read(env_spec)
    return env_spec


def check_can_keep_to_mask(env_spec: EnvironmentSpec, env: Env) -> None:
    has_mask = isinstance(env.observation_space, spaces.Dict) and LEGAL_MOVES in env.observation_space.spaces
    if env_spec.from_pixels and has_mask and env_spec.action_codec.controls.choices:
        raise ReverieError(
            f"From pixels, the agent would not see {LEGAL_MOVES}. Observe the state, with the picture in it: "
            "gymnasium.wrappers.AddRenderObservation(env, render_only=False) adds one."
        )
    _check_mask_is_read(env_spec)
    if env_spec.masks_moves and env_spec.action_repeat > 1:
        raise ReverieError("A move that is repeated may be illegal. Leave action_repeat out.")


def check_can_play(settings: Settings, env_spec: EnvironmentSpec) -> None:
    controls = env_spec.spec.controls
    if controls.continuous and not settings.abilities.takes_continuous_actions:
        raise ReverieError("Rainbow needs actions that are all discrete. For continuous ones, choose the preset ppo.")
    if settings.on_policy.recurrent and env_spec.players > 1:
        raise ReverieError("One memory would show each player what the others saw. Leave recurrent out.")


def _check_mask_is_read(env_spec: EnvironmentSpec) -> None:
    options = sum(env_spec.action_codec.controls.choices)
    if env_spec.masks_moves or not options:
        return
    if LEGAL_MOVES in env_spec.disturbances:
        raise ReverieError(f"Plans need a forecast of {LEGAL_MOVES}. Leave it out of the disturbances.")
    if any(each.path[:1] == (LEGAL_MOVES,) for each in env_spec.observation_codecs):
        raise ReverieError(
            f"{LEGAL_MOVES} needs a 0 or 1 for each of the {options} options of the actions. "
            "Make it one MultiBinary of that size, or rename it."
        )


def _codec_named(env_spec: EnvironmentSpec, name: str) -> ObservationCodec | None:
    return next((each for each in env_spec.observation_codecs if each.name == name), None)
