"""The contract that every dynamics cell keeps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from reverie.models.dynamics import CELLS
from reverie.models.dynamics.disturbed import Disturbed
from reverie.models.dynamics.ensemble import Ensemble
from reverie.settings import ModelSettings

TIME, BATCH, ACTION, EMBEDDING, LATENT = 4, 3, 2, 6, 6


def make_cell(name):
    sizes = ModelSettings(memory_size=7, latent_size=LATENT, hidden_size=8)
    return CELLS[name](np.random.default_rng(0), sizes, ACTION, EMBEDDING, "normed_silu")


@pytest.fixture(params=[*CELLS, "disturbed", "ensemble"])
def cell(request):
    if request.param == "ensemble":
        sizes, rng = ModelSettings(memory_size=7, latent_size=LATENT // 2, hidden_size=8), np.random.default_rng(0)
        return Ensemble.of([CELLS["rssm"](rng, sizes, ACTION, EMBEDDING, "relu") for _ in range(2)])
    if request.param == "disturbed":
        sizes = ModelSettings(memory_size=7, latent_size=LATENT, hidden_size=8)
        return Disturbed(CELLS["rssm"](np.random.default_rng(0), sizes, ACTION + 2, EMBEDDING - 2, "relu"), ACTION, 2)
    return make_cell(request.param)


@pytest.fixture
def inputs():
    rng = np.random.default_rng(1)
    return [jnp.array(rng.normal(size=(TIME, BATCH, size))) for size in (EMBEDDING, ACTION, LATENT)]


@jax.jit
def filtered(cell, *inputs):
    return cell.filter(*inputs)


def test_filtering_a_sequence_matches_single_steps(cell, inputs):
    priors, posteriors = filtered(cell, *inputs)
    belief = cell.initial(BATCH)
    assert not cell.features(belief).any()
    for t, (embedding, action, noise) in enumerate(zip(*inputs, strict=True)):
        prior = cell.predict(belief, action, noise)
        belief = cell.correct(prior, embedding, noise)
        for whole, single in zip((*priors, *posteriors), (*prior, *belief), strict=True):
            np.testing.assert_allclose(whole[t], single, atol=1e-5)
    assert cell.features(belief).shape == (BATCH, cell.feature_size)


def test_a_prior_has_not_seen_its_own_observation(cell, inputs):
    embeddings, actions, noise = inputs
    before, after = filtered(cell, *inputs), filtered(cell, embeddings.at[2, 0].add(1), actions, noise)
    changed = [
        np.any(cell.features(one) != cell.features(other), axis=-1) for one, other in zip(before, after, strict=True)
    ]
    assert np.argwhere(changed[0]).tolist() == [[3, 0]]
    assert np.argwhere(changed[1]).tolist() == [[2, 0], [3, 0]]


def test_filtering_goes_on_from_a_carried_belief(cell, inputs):
    whole = filtered(cell, *inputs)[1]
    rest = filtered(cell, *(each[2:] for each in inputs), jax.tree.map(lambda each: each[1], whole))[1]
    np.testing.assert_allclose(cell.features(rest), cell.features(whole)[2:], atol=1e-5)


def test_a_cell_can_take_actions_in_other_units(cell, inputs):
    (embeddings, actions, noise), scale, offset = inputs, jnp.array([2.0, 0.5]), jnp.array([-0.3, 1.0])
    before = filtered(cell, embeddings, scale * actions + offset, noise)[0]
    np.testing.assert_allclose(filtered(cell.for_actions(scale, offset), *inputs)[0].mean, before.mean, atol=1e-5)


def test_the_loss_teaches_the_prior(cell, inputs):
    gradients = jax.jit(jax.grad(lambda each: each.loss(*each.filter(*inputs), 0.0, 1.0).sum()))(cell)
    gradients = gradients.lead
    assert np.abs(getattr(gradients, "cell", gradients).prior.output.weight).max() > 0


@pytest.mark.parametrize(
    ("name", "samples", "remembers"), [("rssm", 1, 1), ("stochastic", 1, 0), ("deterministic", 0, 1)]
)
def test_each_ablation_lacks_its_path(name, samples, remembers, inputs):
    cell = make_cell(name)
    noisy, still = (filtered(cell, *inputs[:2], noise)[1] for noise in (inputs[2], 0 * inputs[2]))
    assert np.any(cell.features(noisy) != cell.features(still)) == samples
    assert (cell.feature_size > LATENT) == remembers
    assert cell.moments(noisy).std.min() > 0.1


@pytest.mark.parametrize("name", ["direct", "stochastic"])
def test_members_keep_their_own_beliefs(name, inputs):
    sizes, rng = ModelSettings(memory_size=7, latent_size=LATENT, hidden_size=8), np.random.default_rng(0)
    cells, (embeddings, actions, noise) = [CELLS[name](rng, sizes, ACTION, EMBEDDING, "relu") for _ in range(2)], inputs
    ensemble = Ensemble.of(cells)
    priors = filtered(ensemble, embeddings, actions, jnp.concatenate([noise, -noise], axis=-1))[0]
    alone = [
        each.features(filtered(each, embeddings, actions, sign * noise)[0])
        for each, sign in zip(cells, (1, -1), strict=True)
    ]
    np.testing.assert_allclose(ensemble.all_features(priors), alone, atol=1e-5)
    np.testing.assert_allclose(ensemble.features(priors), alone[0], atol=1e-5)
