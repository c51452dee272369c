"""Point clouds: voxel sampling, the embedding, and a small reaching task."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import returns_of
from hypothesis import given
from hypothesis import strategies as st
from toys import Dot

import reverie
from reverie import ReverieError
from reverie.envs.spaces.clouds import Cloud
from reverie.envs.spaces.observations import codecs_of_space
from reverie.nn.cloud_autoencoder import CloudAutoencoder
from reverie.settings import EnvSettings

CLOUD = Cloud((0, 0, 0, -1), (2, 2, 2, 1), voxels=2, points_per_voxel=3)


def test_points_go_to_their_voxels_with_zero_padding():
    grid = CLOUD.sample(np.array([[0.5, 0.25, 0, 0], [1.5, 0, 1, 1], [9, -9, 9, -1]]))
    assert grid[0].tolist() == [[128, 64, 0, 128, 255], [0] * 5, [0] * 5]
    assert grid[5].tolist() == [[128, 0, 0, 255, 255], [255, 0, 255, 0, 255], [0] * 5]
    assert np.flatnonzero(grid.any(axis=(1, 2))).tolist() == [0, 5]


@given(st.integers(0, 2**32), st.integers(1, 60))
def test_neither_order_nor_repeats_matter_even_where_a_voxel_overflows(seed, count):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, 2, (count, 4))
    grid, per_voxel = CLOUD.sample(points), np.bincount((points[:, :3] // 1 @ [4, 2, 1]).astype(int), minlength=8)
    np.testing.assert_array_equal(CLOUD.sample(rng.permutation(np.vstack([points, points[:3]]))), grid)
    assert [len(np.unique(slots[slots[:, -1] > 0], axis=0)) for slots in grid] == np.minimum(per_voxel, 3).tolist()


def test_the_embedding_ignores_the_order_of_slots_and_what_empty_ones_hold():
    autoencoder = CloudAutoencoder(np.random.default_rng(0), (2, 3, 5), (1, 1), 2, 8)
    grid = CLOUD.sample(np.random.default_rng(0).uniform(0, 2, (10, 4))).astype(float)
    littered, moved = np.where(grid[..., -1:] > 0, grid, [7, 7, 7, 7, 0]), np.roll(grid, 1, axis=0)
    first, *same, other = jax.jit(CloudAutoencoder.encode)(
        autoencoder, jnp.array([grid, grid[:, ::-1], littered, moved]).reshape(4, -1)
    )
    np.testing.assert_allclose(same, [first, first], atol=1e-5)
    assert np.abs(other - first).max() > 0.01


def test_a_cloud_may_vary_in_size_and_hold_invalid_points():
    space, seen = spaces.Sequence(spaces.Box(-np.inf, np.inf, (3,))), ([0, 0, 0], [2, 1, 0], [np.nan] * 3)
    (codec,) = codecs_of_space(space, EnvSettings(point_clouds=("state",)), seen)
    assert (codec.cloud.low, codec.cloud.high) == ((-1, -1, -1), (3, 2, 1))
    assert np.unique(codec.record(seen, 8), axis=0).tolist() == [[0, 0, 0], [2, 1, 0]]
    assert codec.record((), 8).shape == codec.record(np.random.default_rng(0).random((5000, 3)), 8).shape == (1024, 3)
    views = codec.to_inputs(codec.record([[0, 1.9, -1]], 8)[None], 8)["state"]
    assert np.argwhere(views[0, ..., 0]).tolist() == [[0, 2], [7, 10], [7, 23]]
    with pytest.raises(ReverieError, match="Give the space bounds"):
        codecs_of_space(space, EnvSettings(point_clouds=("state",)), ())
    with pytest.raises(ReverieError, match="rows of 3 values"):
        codec.record(np.zeros((3, 4)), 8)


class Swarm(Dot):
    """The dot is seen only as points around it, in a new order each time."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-1.5, 1.5, (12, 3))

    def observe(self):
        return (self.np_random.uniform(-0.1, 0.1, (12, 3)) + np.array([self.position, 0, 0])).astype(np.float32)


@pytest.mark.slow
@pytest.mark.learns
def test_a_task_is_learned_from_a_cloud(tmp_path):
    sizes = {"memory_size": 32, "hidden_size": 48, "latent_size": 8, "window": 6, "image_size": 16, "voxels": 3}
    update_ratio = {
        "warmup_episodes": 10,
        "updates_per_decision": 2,
        "test_every": 0,
        "planner": "policy",
        "imagined_steps": 4,
    }
    reverie.train(Swarm, steps=240, out=tmp_path, point_clouds="state", **sizes | update_ratio)
    agent, (episode, *_) = reverie.load(tmp_path), reverie.read_episodes(tmp_path)
    assert np.mean(returns_of(agent.policy(), Swarm(), 8)) > -2.5
    assert episode.observations["state"].shape == (13, 12, 3)
    assert agent.predict(episode.observations, episode.actions, [[0.0]]).observations["state"].shape == (1, 16, 48, 1)
