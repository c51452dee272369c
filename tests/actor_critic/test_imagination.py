from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import VECTOR_SPEC, random_batch
from jax import tree

from reverie.actor_critic.rollouts import outcomes
from reverie.models.assembly import build_world_model
from reverie.nn.heads import GaussianHead
from reverie.nn.layers import MLP
from reverie.ops.returns import discounted_return
from reverie.settings import ModelSettings, Settings


def model_after(batch):
    rng = np.random.default_rng(0)
    model = build_world_model(
        rng, VECTOR_SPEC, Settings(model=ModelSettings(memory_size=4, latent_size=2, hidden_size=8))
    )
    networks = replace(model.networks, reward=GaussianHead(MLP(rng, [6, 8, 1], "relu")))
    return replace(model, networks=networks, statistics=model.statistics.updated(tree.map(jnp.array, batch)))


@pytest.mark.parametrize("offset", [-30.0, 30.0])
def test_centred_returns_rank_futures_as_true_returns_do(offset):
    batch = random_batch(VECTOR_SPEC, [6, 6])
    batch.steps.reward[:] += offset
    model, features = model_after(batch), jnp.array(np.random.default_rng(1).normal(size=(60, 20, 6)))
    true = discounted_return(model.reward(features), 0.9 * model.continuation(features), jnp.zeros(20))
    centred = discounted_return(*outcomes(model, features, features[..., :2], features, 0.9), jnp.zeros(20))
    assert np.corrcoef(true, centred)[0, 1] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("terminated", [True, False])
def test_only_termination_stops_value(terminated):
    batch = random_batch(VECTOR_SPEC, [6, 4])
    batch.steps.is_terminal[:] &= terminated
    _, discounts = outcomes(model_after(batch), jnp.ones((3, 6)), jnp.ones((3, 2)), jnp.ones((3, 6)), 0.9)
    assert np.allclose(discounts, 0.9) != terminated
