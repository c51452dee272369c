import contextlib
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reverie.core import Controls, Input, Spec
from reverie.data.replay import Replay

SPEC = Spec((Input("image", "image", (8, 8, 3)), Input("a/b", "vector", (2,))), Controls(1))


@contextlib.contextmanager
def replay_of(lengths, window, budget=1e9, favour_ends=True):
    """Each row observes its episode and its time."""
    with contextlib.closing(Replay(window, budget, Path(tempfile.gettempdir()), favour_ends)) as replay:
        for number, rows in enumerate(lengths):
            steps = SPEC.blank_step(rows)._replace(player=np.arange(rows) % 2)
            steps.observation["a/b"][:] = np.stack([np.full(rows, number), np.arange(rows)], axis=1)
            steps.observation["image"][:] = np.arange(rows).astype(np.uint8)[:, None, None, None]
            replay.add(steps)
        yield replay


@given(st.lists(st.integers(2, 12), min_size=1, max_size=5), st.integers(2, 8))
def test_windows_are_consecutive_masked_and_cover_every_row(lengths, window):
    with replay_of(lengths, window) as replay:
        steps, mask = replay.sample(np.random.default_rng(0), 600)
    episodes, times = np.moveaxis(steps.observation["a/b"].astype(int), -1, 0)
    assert np.all(episodes == episodes[0])
    assert np.all(np.diff(times, axis=0)[mask[1:]] == 1)
    assert np.array_equal(mask.sum(axis=0), np.minimum(np.array(lengths)[episodes[0]], window))
    assert np.array_equal(steps.observation["image"][..., 0, 0, 0], times)
    assert np.array_equal(steps.player, times % 2)
    assert len(set(zip(episodes[mask], times[mask], strict=True))) == sum(lengths)


def test_an_ending_is_seen_as_often_as_the_middle():
    with replay_of([100], 10) as replay:
        times = replay.sample(np.random.default_rng(0), 20_000).steps.observation["a/b"][..., 1]
    counts = np.bincount(times.astype(int).ravel())
    np.testing.assert_allclose(counts[[0, -1]], counts[50], rtol=0.15)


def test_otherwise_every_start_is_equally_likely():
    with replay_of([20], 10, favour_ends=False) as replay:
        starts = replay.sample(np.random.default_rng(0), 11_000).steps.observation["a/b"][0, :, 1]
    np.testing.assert_allclose(np.bincount(starts.astype(int)), np.full(11, 1000), rtol=0.15)


@given(st.integers(0, 8000))
def test_the_budget_holds_and_changes_no_sample(budget):
    with replay_of([5, 9, 2, 14], 6, budget) as small, replay_of([5, 9, 2, 14], 6) as large:
        assert small.bytes_in_memory <= budget
        np.testing.assert_equal(*(replay.sample(np.random.default_rng(0), 20) for replay in (small, large)))


def test_spilled_episodes_really_leave_memory():
    tracemalloc.start()
    with replay_of([250] * 200, 6, budget=500_000):
        held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1_000_000 < 200 * 250 * 8 * 8 * 3
