"""The heads on plain features."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax
from scipy.stats import multivariate_normal

from reverie.fewshot.learners.cross_transformer import _aligned_logits
from reverie.fewshot.learners.mixtures import fit_mixture, log_likelihood
from reverie.fewshot.learners.prototypes import Prototypes, prototypes_of
from reverie.fewshot.settings import FewShotSettings


def test_a_logit_is_minus_the_squared_distance_to_the_class_mean():
    features = np.array([[0.0, 0], [2, 0], [5, 5], [99, 99]], np.float32)
    members = np.array([[1, 1, 0, 0], [0, 0, 1, 0]], bool)
    learner = Prototypes(np.random.default_rng(0), FewShotSettings(), channels=1)
    logits = jax.jit(lambda *given: learner.compare(prototypes_of(*given), jnp.array([[1.0, 2]])))(features, members)
    np.testing.assert_allclose(logits, [[-4, -25]])


def test_em_never_lowers_the_likelihood():
    @jax.jit
    def by_steps(features, members):
        mixtures = [fit_mixture(features, members, 3, steps, 0.05) for steps in range(4)]
        return jnp.stack([members @ log_likelihood(each, features) for each in mixtures])

    rng = np.random.default_rng(0)
    spreads = rng.uniform(0.1, 2, (60, 1, 3))
    totals = np.array([by_steps(np.float32(rng.normal(size=(20, 3)) * each), rng.random(20) < 0.7) for each in spreads])
    assert np.diff(totals).min() > -1e-4
    assert np.all(np.diff(totals).mean(axis=0) > 0.01)


def test_em_finds_two_clusters_among_rows_that_are_no_members():
    rng = np.random.default_rng(0)
    clusters = [rng.normal(-5, 1, (30, 2)), rng.normal(5, 0.01, (10, 2))]
    features = np.float32(np.concatenate([*clusters, np.full((5, 2), 40)]))

    @jax.jit
    def fitted(features, members):
        mixture = fit_mixture(features, members, 2, 5, 0.1)
        return mixture, log_likelihood(mixture, features[:1])

    mixture, (first,) = fitted(features, np.arange(45) < 40)
    wide, narrow = np.argsort(np.asarray(mixture.means)[:, 0])
    weights, means, variances = map(np.asarray, mixture)
    np.testing.assert_allclose(np.exp(weights[[wide, narrow]]), [0.75, 0.25], rtol=1e-4)
    np.testing.assert_allclose(means[[wide, narrow]], [each.mean(axis=0) for each in clusters], rtol=1e-4)
    np.testing.assert_allclose(variances[[wide, narrow]], [clusters[0].var(axis=0), [0.1, 0.1]], rtol=1e-4)
    density = 0.75 * multivariate_normal(means[wide], variances[wide]).pdf(features[0])
    np.testing.assert_allclose(first, np.log(density), rtol=1e-4)


def test_the_cross_transformer_attends_over_all_positions_of_a_class():
    rng = np.random.default_rng(0)
    examples, query = np.float32(rng.normal(size=(4, 3, 8))), np.float32(rng.normal(size=(3, 8)))
    members = np.array([[1, 0, 1, 0], [0, 1, 0, 0]], bool)
    expected = []
    for own in members:
        positions = examples[own].reshape(-1, 8)
        aligned = softmax(query[:, :4] @ positions[:, :4].T / 2, axis=1) @ positions[:, 4:]
        expected.append(-np.mean(np.sum((aligned - query[:, 4:]) ** 2, axis=1)))
    np.testing.assert_allclose(jax.jit(_aligned_logits)(examples, members, query), expected, rtol=1e-4)
