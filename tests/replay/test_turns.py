"""Prioritised replay, each player's own transitions, and Hanabi."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import reverie
from reverie.core import Controls, DataNeeds, Input, Spec
from reverie.replay.prioritised import Prioritised, SumTree, own_turns
from reverie.replay.windows import pack_steps
from reverie.settings import DataSettings

SPEC = Spec((Input("state", "vector", (1,)),), Controls(1))


def counting(first, decisions, terminated=True):
    """Each row observes its own number, and arrives with the number of the row before as its action."""
    steps = SPEC.blank_step(decisions + 1)
    steps.observation["state"][:, 0] = first + np.arange(decisions + 1)
    steps.action[1:, 0] = first + np.arange(decisions)
    steps.is_first[0], steps.is_terminal[-1] = True, terminated
    return steps


def replay(tmp_path, rows=1000, batch=4000):
    return Prioritised(replace(DataNeeds(batch, 3, 0, 1.0, 0, 1.0), ring_rows=rows), DataSettings(), tmp_path)


def starts_of(batch):
    return batch.steps.observation["state"][0, :, 0].astype(int)


@pytest.mark.parametrize("seed", range(3))
def test_draws_follow_the_priorities(seed):
    rng, priorities = np.random.default_rng(seed), SumTree(150)
    priorities.set(np.arange(150), rng.random(150))
    wanted = rng.exponential(size=150) * (rng.random(150) < 0.7)
    wanted[64:128] = 0
    priorities.set(np.arange(150), wanted)
    counts, expected = np.bincount(priorities.draw(rng, 50_000), minlength=150), 50_000 * wanted / wanted.sum()
    assert np.all(np.abs(counts - expected) <= 5 * np.sqrt(expected))


def test_priorities_that_come_back_shape_the_next_batches_and_new_rows_get_the_highest(tmp_path):
    loader, rng = replay(tmp_path), np.random.default_rng(0)
    loader.add(counting(0, 3), None)
    loader.update_priorities([np.array([1.0, 2.0, 5.0])[starts_of(loader.sample(rng))]])
    loader.add(counting(4, 1), None)
    batch = loader.sample(rng)
    np.testing.assert_allclose(np.bincount(starts_of(batch)) / 4000, np.array([1, 2, 5, 0, 5]) / 13, atol=0.03)
    np.testing.assert_array_equal(batch.steps.priority[0], np.array([1, 2, 5, 0, 5])[starts_of(batch)])


def test_the_ring_keeps_the_newest_rows_and_no_window_leaves_its_episode(tmp_path):
    loader, rng = replay(tmp_path, rows=10), np.random.default_rng(0)
    loader.add(counting(0, 5), None)
    stale = loader.sample(rng)
    loader.add(counting(6, 6), None)
    loader.update_priorities([np.where(starts_of(stale) < 3, 1e-3, 1.0)])
    batch = loader.sample(rng)
    assert set(starts_of(batch)) == {3, 4, 6, 7, 8, 9, 10, 11}
    assert np.all(batch.steps.priority == 1), "an old row's priority went to the one that replaced it"
    wanted, ends = starts_of(batch) + np.arange(3)[:, None], np.where(starts_of(batch) < 6, 5, 12)
    np.testing.assert_array_equal(batch.steps.observation["state"][..., 0], np.minimum(wanted, ends))
    np.testing.assert_array_equal(batch.mask, wanted <= ends)


def scripted(terminated):
    """Three players make five moves, which pay 1, 10, 100, 1,000 and 10,000."""
    steps = counting(0, 5, terminated)
    steps.reward[1:] = 10 ** np.arange(5)
    games = own_turns(pack_steps(steps._replace(player=np.arange(6, dtype=np.int32) % 3)))
    assert all(game["is_first"].tolist() == [True] + [False] * (len(game) - 1) for game in games)
    return [
        {
            "saw": game["observation/state"].ravel().tolist(),
            "did": game["action"][1:].ravel().tolist(),
            "got": game["reward"][1:].tolist(),
            "ended": game["is_terminal"][-1],
        }
        for game in games
    ]


def test_each_player_gets_all_that_was_earned_until_their_next_turn_or_the_end():
    assert scripted(terminated=True) == [
        {"saw": [0, 3, 5], "did": [0, 3], "got": [111, 11_000], "ended": True},
        {"saw": [1, 4, 5], "did": [1, 4], "got": [1110, 10_000], "ended": True},
        {"saw": [2, 5], "did": [2], "got": [11_100], "ended": True},
    ]


def test_a_game_that_is_cut_off_ends_for_each_player_at_their_last_turn():
    assert scripted(terminated=False) == [
        {"saw": [0, 3], "did": [0], "got": [111], "ended": False},
        {"saw": [1, 4], "did": [1], "got": [1110], "ended": False},
        {"saw": [2, 5], "did": [2], "got": [11_100], "ended": False},
    ]


def random_game(env, seed):
    (seen, _), rng, rows, ended = env.reset(seed=seed), np.random.default_rng(seed), [], False
    while not ended:
        assert env.observation_space.contains(seen)
        player = int(seen["current_player"])
        seen, reward, ended, _, info = env.step(rng.choice(np.flatnonzero(seen["action_mask"])))
        rows.append((player, reward, seen["observation"].tolist()))
    assert sum(row[1] for row in rows) == info["score"]
    return rows


@pytest.mark.parametrize("players", [2, 3, 4, 5])
@pytest.mark.parametrize("name", ["Hanabi", "HanabiSmall", "HanabiVerySmall"])
def test_hanabi_takes_turns_and_repeats_for_a_seed(name, players):
    env = gymnasium.make(f"reverie.families:reverie/{name}-v0", players=players)
    games = [random_game(env, seed) for seed in range(30)]
    assert all([row[0] for row in game] == [turn % players for turn in range(len(game))] for game in games)
    assert random_game(env, 3) == games[3] != games[4]


def test_an_illegal_move_in_hanabi_is_refused():
    env = gymnasium.make("reverie.families:reverie/Hanabi-v0")
    seen, _ = env.reset(seed=0)
    assert (seen["observation"].size, env.action_space.n) == (658, 20)
    with pytest.raises(reverie.ReverieError, match="illegal"):
        env.step(np.argmin(seen["action_mask"]))
