import contextlib
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reverie.core import Batch, Controls, DataNeeds, Input, Spec
from reverie.replay.loaders import loader_for
from reverie.replay.windows import bucket_edges
from reverie.settings import DataSettings

SPEC = Spec((Input("image", "image", (8, 8, 3)), Input("a/b", "vector", (2,))), Controls(1))


@contextlib.contextmanager
def replay_of(
    lengths, window, batch, budget=1e9, favour_ends=True, reads=None, rewards=None, explore_steps=0, **settings
):
    """Each row observes its episode and its time."""
    needs, settings = (
        DataNeeds(batch, window, 1, 1, 0, 1, favour_ends, explore_steps=explore_steps, newer_share=0.7),
        DataSettings(replay_megabytes=budget / 2**20, **settings),
    )
    with contextlib.closing(loader_for(needs, settings, Path(tempfile.gettempdir()))) as replay:
        for number, rows in enumerate(lengths):
            steps = SPEC.blank_step(rows)._replace(player=np.arange(rows) % 2)
            steps.observation["a/b"][:] = np.stack([np.full(rows, number), np.arange(rows)], axis=1)
            steps.observation["image"][:] = np.arange(rows).astype(np.uint8)[:, None, None, None]
            steps.reward[:] = 0 if rewards is None else rewards[number]
            replay.add(
                steps, None if reads is None else lambda steps=steps, number=number: reads.append(number) or steps
            )
        yield replay


@given(st.lists(st.integers(2, 12), min_size=1, max_size=5), st.integers(2, 8))
def test_windows_are_consecutive_masked_and_cover_every_row(lengths, window):
    with replay_of(lengths, window, 600) as replay:
        steps, mask = replay.sample(np.random.default_rng(0))
    episodes, times = np.moveaxis(steps.observation["a/b"].astype(int), -1, 0)
    assert np.all(episodes == episodes[0])
    assert np.all(np.diff(times, axis=0)[mask[1:]] == 1)
    assert np.array_equal(mask.sum(axis=0), np.minimum(np.array(lengths)[episodes[0]] - times[0], window))
    assert np.array_equal(steps.observation["image"][..., 0, 0, 0], times)
    assert np.array_equal(steps.player, times % 2)
    assert len(set(zip(episodes[mask], times[mask], strict=True))) == sum(lengths)


def test_an_ending_is_seen_as_often_as_the_middle():
    with replay_of([100], 10, 20_000) as replay:
        _, times, mask, _ = places_in(replay, 1)[0]
    counts = np.bincount(times[mask])
    np.testing.assert_allclose(counts[[0, -3, -1]], counts[50], rtol=0.2)


def test_a_rows_place_in_its_window_does_not_tell_whether_the_episode_ends_there():
    with replay_of([30], 6, 20_000) as replay:
        _, times, mask, _ = places_in(replay, 1)[0]
    endings = np.sum((times == 29) & mask, axis=1)[1:]
    np.testing.assert_allclose(endings, endings.mean(), rtol=0.15)


def test_otherwise_every_start_is_equally_likely():
    with replay_of([20], 10, 11_000, favour_ends=False) as replay:
        starts = replay.sample(np.random.default_rng(0)).steps.observation["a/b"][0, :, 1]
    np.testing.assert_allclose(np.bincount(starts.astype(int)), np.full(11, 1000), rtol=0.15)


@given(st.integers(0, 8000))
def test_the_budget_holds_and_changes_no_sample(budget):
    with replay_of([5, 9, 2, 14], 6, 20, budget) as small, replay_of([5, 9, 2, 14], 6, 20) as large:
        assert small.replay.bytes_in_memory <= budget
        np.testing.assert_equal(*(replay.sample(np.random.default_rng(0)) for replay in (small, large)))


def test_spilled_episodes_really_leave_memory():
    tracemalloc.start()
    with replay_of([250] * 200, 6, 1, budget=500_000):
        held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1_000_000 < 200 * 250 * 8 * 8 * 3


def places_in(replay, batches):
    """The episode and the time of every row, and the mask, for each batch."""
    drawn = (replay.sample(np.random.default_rng(seed)) for seed in range(batches))
    return [(*np.moveaxis(steps.observation["a/b"].astype(int), -1, 0), mask, steps) for steps, mask in drawn]


def test_the_recent_loader_gives_the_newest_fifth_three_fifths_of_the_windows():
    with replay_of([20] * 10, 4, 5000, loader="recent") as replay:
        episodes = places_in(replay, 1)[0][0][0]
    np.testing.assert_allclose(np.bincount(episodes) / 5000, [0.05] * 8 + [0.3] * 2, atol=0.02)


def test_eventful_windows_lead_up_to_each_change_of_reward_in_proportion_to_its_size():
    rows = np.arange(1000)
    rewards = [-5 * (rows > 0), 1 * (rows >= 500), -3 * (rows >= 200), 0]
    with replay_of([1000] * 4, 4, 8000, rewards=rewards, eventful_share=0.5) as replay:
        episodes, times = (each[0] for each in places_in(replay, 1)[0][:2])
    is_rank_zero = [
        np.mean((episodes == number) & (times >= row - 7) & (times < row)) for number, row in [(1, 500), (2, 200)]
    ]
    np.testing.assert_allclose([*is_rank_zero, np.mean(episodes == 0)], [1 / 8, 3 / 8, 1 / 8], atol=0.02)


@pytest.mark.parametrize(
    "settings", [{}, {"favour_ends": False}, {"loader": "recent"}, {"buckets": 2}, {"explore_steps": 1}], ids=str
)
def test_importance_weights_give_each_window_its_ordinary_share(settings):
    lengths = [12, 3, 3, 9, 3, 7]
    rewards = [2.0 * (np.arange(12) == 10), [0, 0, 1], 0, 1.0 * (np.arange(9) == 2), 0, 0]

    def shares(eventful_share):
        with replay_of(lengths, 5, 2000, rewards=rewards, eventful_share=eventful_share, **settings) as replay:
            replay._explored = 5 * ("explore_steps" in settings)
            batches = places_in(replay, 4)
        found = np.zeros((6, 12))
        for episodes, times, mask, steps in batches:
            np.add.at(found, (episodes[0], times[0]), Batch(steps, mask).weights[0] / 8000)
        return found

    np.testing.assert_allclose(shares(0.7), shares(0), rtol=0.2, atol=0.01)


def test_any_part_of_a_batch_has_its_share_of_eventful_windows():
    rewards = [np.arange(1000) == 500]
    with replay_of([1000], 4, 4000, rewards=rewards, eventful_share=0.25) as replay:
        is_near = np.abs(places_in(replay, 1)[0][1][0] - 500) < 8
    np.testing.assert_allclose(is_near.reshape(4, -1).mean(axis=1), 0.26, atol=0.05)


def test_a_learner_without_weights_gets_no_eventful_windows():
    rewards = [np.arange(100) == 50]
    with replay_of([100], 4, 50, rewards=rewards, eventful_share=0.5) as some, replay_of([100], 4, 50) as plain:
        with some.without_eventful_windows():
            np.testing.assert_array_equal(*(places_in(replay, 1)[0][1] for replay in (some, plain)))
        assert not np.array_equal(*(places_in(replay, 1)[0][1] for replay in (some, plain)))


def test_a_reward_that_always_changes_favours_no_window():
    rewards = [np.arange(50.0), 1000 * np.arange(50.0)]
    with replay_of([50, 50], 4, 4000, rewards=rewards, eventful_share=1.0) as replay:
        np.testing.assert_allclose(np.mean(places_in(replay, 1)[0][0]), 0.5, atol=0.03)


@given(st.lists(st.lists(st.integers(-1, 1), min_size=2, max_size=9), min_size=1, max_size=4), st.integers(2, 6))
def test_eventful_windows_lie_inside_their_episodes(rewards, window):
    lengths = np.array([len(each) for each in rewards])
    with replay_of(lengths.tolist(), window, 40, rewards=rewards, eventful_share=1.0) as replay:
        episodes, times, mask, _ = places_in(replay, 1)[0]
    assert np.all(np.diff(times, axis=0)[mask[1:]] == 1)
    assert np.array_equal(mask.sum(axis=0), np.minimum(lengths[episodes[0]] - times[0], window))


def test_the_reloading_loader_holds_nothing_and_reads_every_file_in_each_pass():
    reads = []
    with replay_of([8] * 16, 4, 16, loader="reload", reads=reads) as replay:
        seen = {episode for episodes, *_ in places_in(replay, 4) for episode in episodes[0]}
        assert replay.replay.bytes_in_memory == 0
    assert sorted(reads[:16]) == sorted(reads[16:]) == sorted(seen) == list(range(16))
    assert reads[:16] != reads[16:]


def test_the_dummy_loader_repeats_one_batch():
    with replay_of([50] * 3, 4, 8, loader="dummy") as replay:
        np.testing.assert_equal(*places_in(replay, 2))


def test_buckets_bound_the_shapes_and_cut_the_padding():
    lengths = [3] * 40 + [10] * 30 + [64] * 10
    with replay_of(lengths, 64, 16, buckets=3) as bucketed, replay_of(lengths, 64, 16) as plain:
        some, one = ([mask for _, _, mask, _ in places_in(replay, 200)] for replay in (bucketed, plain))
    assert ({len(mask) for mask in some}, {len(mask) for mask in one}) == ({3, 10, 64}, {64})
    assert np.concatenate(some).all()
    assert np.mean(one) < 0.75


@given(st.lists(st.integers(2, 100), min_size=1), st.integers(2, 64), st.integers(1, 5))
def test_bucket_edges_rise_to_the_window(lengths, window, most):
    edges = bucket_edges(lengths, window, most)
    assert edges == sorted(set(edges))
    assert len(edges) <= most
    assert edges[-1] == window


def test_a_carried_window_goes_on_from_the_last_or_is_marked_as_fresh():
    with replay_of([23, 9, 3], 4, 5, carry_belief=True) as replay:
        batches = places_in(replay, 60)
    fresh = np.array([steps.is_first[0] for *_, steps in batches])
    episodes, times = (np.array([batch[index] for batch in batches]) for index in (0, 1))
    continuation = (episodes[1:, 0] == episodes[:-1, -1]) & (times[1:, 0] == times[:-1, -1] + 1)
    assert fresh[0].all()
    assert np.array_equal(continuation, ~fresh[1:])
    assert 0.3 < continuation.mean() < 0.9
    assert set(times[episodes == 0].tolist()) == set(range(23))


@pytest.mark.parametrize(("newer", "share"), [(0, 0), (1, 5 / 21), (10, 0.7), (80, 0.8)])
def test_episodes_after_the_exploration_get_up_to_their_share(newer, share):
    with replay_of([6] * 20, 2, 4000, explore_steps=100) as replay:
        replay.note_steps(100)
        for _ in range(newer):
            steps = SPEC.blank_step(6)._replace(player=np.arange(6) % 2)
            steps.observation["a/b"][:] = -1
            replay.add(steps, None)
            replay.note_steps(200)
        drawn = replay.sample(np.random.default_rng(0)).steps.observation["a/b"][0, :, 0]
    assert np.mean(drawn < 0) == pytest.approx(share, abs=0.025)
