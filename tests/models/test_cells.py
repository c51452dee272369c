"""The contract that every dynamics cell keeps."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from reverie.models.dynamics import CELLS
from reverie.models.dynamics.disturbed import Disturbed
from reverie.models.dynamics.ensemble import Ensemble
from reverie.models.dynamics.motion import WithMotion
from reverie.settings import ModelSettings

TIME, BATCH, ACTION, EMBEDDING, LATENT = 4, 3, 2, 6, 6
SIZES = ModelSettings(memory_size=10, latent_size=LATENT, hidden_size=8, heads=2, context=3)


def make_cell(name):
    sizes = replace(SIZES, latent_size=2, memory_size=LATENT - 2) if name == "two_layer" else SIZES
    return CELLS[name](np.random.default_rng(0), sizes, ACTION, EMBEDDING, "normed_silu")


def with_motion(name):
    """The last two numbers of an embedding are the frame."""
    return WithMotion(np.random.default_rng(0), make_cell(name), 2, 2)


WRAPPED = ["disturbed rssm", "ensemble rssm", "moving rssm"]
WRAPPED += [pytest.param(f"{each} transformer", marks=pytest.mark.slow) for each in ("disturbed", "ensemble", "moving")]


@pytest.fixture(params=[*CELLS, *WRAPPED])
def cell(request):
    (wrapper, _, name), rng = request.param.rpartition(" "), np.random.default_rng(0)
    if wrapper == "ensemble":
        sizes = replace(SIZES, latent_size=LATENT // 2)
        return Ensemble.of([CELLS[name](rng, sizes, ACTION, EMBEDDING, "relu") for _ in range(2)])
    if wrapper == "disturbed":
        return Disturbed(CELLS[name](rng, SIZES, ACTION + 2, EMBEDDING - 2, "relu"), ACTION, 2)
    return with_motion(name) if wrapper else make_cell(name)


@pytest.fixture
def inputs():
    rng = np.random.default_rng(1)
    return [jnp.array(rng.normal(size=(TIME, BATCH, size))) for size in (EMBEDDING, ACTION, LATENT)]


@jax.jit
def filtered(cell, *inputs):
    return cell.filter(*inputs)


def stepped(cell, belief, embedding, action, noise):
    prior = cell.predict(belief, action, noise)
    return prior, cell.correct(prior, embedding, noise)


def assert_close(found, wanted):
    jax.tree.map(lambda one, other: np.testing.assert_allclose(one, other, atol=1e-5), found, wanted)


def test_filtering_a_sequence_matches_single_steps(cell, inputs):
    priors, posteriors = filtered(cell, *inputs)
    belief, step = cell.initial(BATCH), jax.jit(stepped)
    assert not cell.features(belief).any()
    for t, row in enumerate(zip(*inputs, strict=True)):
        prior, belief = step(cell, belief, *row)
        assert_close((cell.at(priors, t), cell.at(posteriors, t)), (prior, belief))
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
    rest = filtered(cell, *(each[2:] for each in inputs), start := cell.at(whole, 1))[1]
    assert_close(cell.at(rest, slice(None), start), cell.at(whole, slice(2, None)))
    chosen = cell.at(rest, jnp.array([1, 0]), start, jnp.array([0, 2]))
    assert_close(chosen, jax.tree.map(lambda each: each[[3, 2], [0, 2]], cell.at(whole, slice(None))))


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


def test_cached_steps_match_the_parallel_pass_far_past_the_context():
    cell, rng = make_cell("transformer"), np.random.default_rng(0)
    inputs = [jnp.array(rng.normal(size=(300, BATCH, size))) for size in (EMBEDDING, ACTION, LATENT)]
    last, features = jax.lax.scan(
        lambda belief, row: (after := stepped(cell, belief, *row)[1], cell.features(after)), cell.initial(BATCH), inputs
    )
    assert_close(cell.features(filtered(cell, *inputs)[1]), features)
    assert last.cache.shape[:2] == (BATCH, SIZES.context)


def test_each_of_the_transformers_blocks_reaches_back_through_its_context_and_no_further():
    cell, rng = make_cell("transformer"), np.random.default_rng(0)
    embeddings, actions, noise = (jnp.array(rng.normal(size=(9, 1, size))) for size in (EMBEDDING, ACTION, LATENT))
    one, other = (filtered(cell, embeddings, each, noise)[1].memory for each in (actions, actions.at[1].add(1)))
    assert np.flatnonzero(np.any(one != other, axis=-1)).tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("unit", [0.01, 100])
def test_motion_has_the_same_variance_in_any_unit_and_a_first_frame_has_none(unit):
    frames = unit * jnp.broadcast_to(1.0 + jnp.arange(TIME)[:, None, None], (TIME, BATCH, EMBEDDING))
    cell = with_motion("rssm").with_statistics(frames, jnp.ones((TIME, BATCH), bool))
    blank = jnp.zeros((TIME, BATCH, cell.feature_size))
    np.testing.assert_allclose(cell.reconstruction_loss(blank, frames, None)[:, 0], [0, 25, 25, 25], rtol=2e-3)


def test_a_cut_between_scenes_hardly_changes_the_scale_of_motion():
    embeddings = np.cumsum(np.random.default_rng(0).choice([-1.0, 1.0], (12, 16, EMBEDDING)), axis=0)
    embeddings[0, 0] += 1000
    cell = with_motion("rssm").with_statistics(jnp.array(embeddings), jnp.ones((12, 16), bool))
    assert cell.mean_square_change == pytest.approx(2, rel=0.05)
