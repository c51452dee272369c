"""A game as each of its players lives it."""

import numpy as np

from reverie.replay.windows import Rows


def own_turns(rows: Rows) -> list[Rows]:
    """For each player who moved: their turns, each arriving with their last move and all that was earned since.

    The end of the game is everyone's last row. A game that was cut off ends for each at their last turn.
    """
    if "player" not in (rows.dtype.names or ()):
        return [rows]
    earned, games = np.cumsum(rows["reward"], dtype=float), []
    for player in np.unique(rows["player"][:-1]):
        places = np.flatnonzero((rows["player"] == player) | rows["is_terminal"])
        own = rows[places]
        own["reward"] = np.diff(earned[places], prepend=earned[places[0]])
        own["action"][0], own["action"][1:] = 0, rows["action"][places[:-1] + 1]
        own["is_first"] = places == places[0]
        games += [own] * (len(own) > 1)
    return games
