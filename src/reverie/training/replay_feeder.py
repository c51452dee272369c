"""Putting episodes into replay. One that may never end goes in pieces, so that learning need not wait for it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from reverie.core import Step
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.episode import Episode
from reverie.settings import Settings
from reverie.training.counters import Counters
from reverie.training.learner import Learner
from reverie.training.words import WordCounter

_SHORTEST_PIECE, _WINDOWS_PER_PIECE = 100, 4
# Episodes that are sure to end within so many decisions stay whole.
_LONGEST_WAIT = 1000


@dataclass
class ReplayFeeder:
    learner: Learner
    env_spec: EnvironmentSpec
    counters: Counters
    words: WordCounter

    def add_episode(self, episode: Episode, reread: Callable[[], Episode], start: int = 0) -> None:
        """The decisions before `start` are in replay already. `reread` is for loaders that keep nothing in memory."""

        def reread_rows(rows: slice) -> Step:
            return _rows_of(self.env_spec.steps_of(reread()), rows)

        self.words.count(episode, start)
        steps = self.env_spec.steps_of(episode)
        for rows in pieces_of(len(episode), piece_size(self.env_spec, self.learner.agent.settings), start):
            self.learner.loader.add(_rows_of(steps, rows), partial(reread_rows, rows))
            self.learner.loader.note_steps(self.counters.steps)

    def add_piece(self, piece: Episode, is_first: bool) -> None:
        self.words.count(piece if is_first else piece.part(1, len(piece)))
        steps = self.env_spec.steps_of(piece)
        steps.is_first[0] = is_first
        self.learner.loader.add(steps, lambda: steps)
        self.learner.loader.note_steps(self.counters.steps)


def piece_size(env_spec: EnvironmentSpec, settings: Settings) -> int | None:
    """In decisions, or None where episodes enter replay whole: short ones, logs, trials and turn-based games."""
    if _is_indivisible(env_spec) or settings.learns_from == "logs":
        return None
    size = _WINDOWS_PER_PIECE * settings.learning.window
    # A policy climbs its critics' errors until they see where that leads, so they need the latest steps soon.
    is_urgent = settings.actor_critic.policy_from == "replay" and not settings.learning.updates_per_episode
    if is_urgent and not settings.env.hardware and settings.mesh.processes == 1:
        return size
    return max(_SHORTEST_PIECE, size) if is_open_ended(env_spec) else None


def is_open_ended(env_spec: EnvironmentSpec) -> bool:
    """Whether an episode may go on for so long that nothing should wait for its end."""
    ends_soon = env_spec.episode_steps and env_spec.episode_steps <= _LONGEST_WAIT * env_spec.action_repeat
    return not (ends_soon or _is_indivisible(env_spec))


def _is_indivisible(env_spec: EnvironmentSpec) -> bool:
    return bool(env_spec.tasks) or env_spec.players > 1


def has_a_piece(decisions: int, size: int) -> bool:
    """Half a piece stays behind, so that an episode's end never arrives without the steps that led to it."""
    return decisions >= size + size // 2


def pieces_of(decisions: int, size: int | None, start: int = 0) -> list[slice]:
    """The rows of each piece, from the decision `start` on. Neighbouring pieces share one row."""
    starts = [start]
    while size and has_a_piece(decisions - starts[-1], size):
        starts.append(starts[-1] + size)
    return [slice(first, last + 1) for first, last in itertools.pairwise([*starts, decisions])]


def _rows_of(steps: Step, rows: slice) -> Step:
    return steps if rows.start == 0 and rows.stop >= len(steps.reward) else steps.rows(rows)
