"""OpenSpiel's Hanabi as one environment, whose observation is always that of the player to move."""

import bisect
import itertools
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from reverie.core import LEGAL_MOVES, PLAYER
from reverie.errors import ReverieError
from reverie.settings.options import checked_choice, checked_number

_SMALL = {"ranks": 5, "hand_size": 2, "max_information_tokens": 3, "max_life_tokens": 1}
_GAMES = {"full": {}, "small": _SMALL | {"colors": 2}, "very small": _SMALL | {"colors": 1}}


class Hanabi(gymnasium.Env[Any, Any]):
    """The reward is the change in the score, which losing the last life sets to 0. An illegal move is refused."""

    def __init__(self, game: str = "full", players: int = 2) -> None:
        try:
            import pyspiel
        except ImportError:
            raise ReverieError("Hanabi needs OpenSpiel. In Reverie's folder: pip install '.[hanabi]'") from None
        players = checked_number("players", players, whole=True, least=2, most=5)
        rules = _GAMES[checked_choice("game", game, tuple(_GAMES))]
        self._game = pyspiel.load_game("hanabi", rules | {"players": players})
        moves, size = self._game.num_distinct_actions(), self._game.observation_tensor_size()
        self.action_space = spaces.Discrete(moves)
        binary = {"observation": spaces.MultiBinary(size), LEGAL_MOVES: spaces.MultiBinary(moves)}
        self.observation_space = spaces.Dict({**binary, PLAYER: spaces.Discrete(players)})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._player, self._score = self._game.new_initial_state(), 0, 0.0
        return self._deal(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        # OpenSpiel would end the process.
        if int(action) not in self._legal:
            raise ReverieError(f"Move {action} is illegal here. Choose one that {LEGAL_MOVES} allows.")
        self._state.apply_action(int(action))
        self._player = (self._player + 1) % self._game.num_players()
        observation, before, self._score = self._deal(), self._score, self._state.returns()[0]
        info = {"score": self._score, "perfect": self._score == self._game.max_utility()}
        return observation, self._score - before, self._state.is_terminal(), False, info

    def _deal(self) -> dict[str, Any]:
        state = self._state
        while state.is_chance_node():
            cards, chances = zip(*state.chance_outcomes(), strict=True)
            place = bisect.bisect(list(itertools.accumulate(chances)), self.np_random.random())
            state.apply_action(cards[min(place, len(cards) - 1)])
        self._legal, mask = state.legal_actions(), np.zeros(self._game.num_distinct_actions(), np.int8)
        mask[self._legal] = 1
        seen = np.array(state.observation_tensor(self._player), np.int8)
        return {"observation": seen, LEGAL_MOVES: mask, PLAYER: np.int64(self._player)}
