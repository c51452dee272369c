"""Last-layer samplers against exact posteriors."""

import numpy as np
import pytest
from scipy.special import expit, log_expit

from reverie import ClassificationMetrics, ReverieError, sample_last_layer

NOISE = 0.5


def linear_case(rows, mixing=0.3):
    rng = np.random.default_rng(rows)
    features = rng.normal(size=(rows, 3)) @ (np.eye(3) + mixing) + 0.3
    return features, features @ [1.0, -2.0, 0.5] + 1 + NOISE * rng.normal(size=rows)


def exact(features, targets, prior_std=1.0):
    inputs = np.column_stack([features, np.ones(len(features))])
    covariance = np.linalg.inv(inputs.T @ inputs / NOISE**2 + np.eye(4) / prior_std**2)
    return covariance @ inputs.T @ targets / NOISE**2, covariance


def assert_matches(layer, mean, covariance, tolerance=0.1):
    """In the posterior's own units, so that its narrowest direction counts like its widest."""
    drawn = np.linalg.solve(np.linalg.cholesky(covariance), (np.column_stack([layer.weights, layer.biases]) - mean).T)
    assert np.abs(drawn.mean(axis=1)).max() < tolerance
    assert np.abs(np.cov(drawn) - np.eye(len(mean))).max() < tolerance


@pytest.mark.parametrize("method", ["sgld", "preconditioned", "variational"])
@pytest.mark.parametrize(("rows", "prior_std"), [(6, 0.3), (5000, 1.0)], ids=["whole batches", "small batches"])
def test_a_linear_gaussian_layer_has_its_exact_posterior(method, rows, prior_std):
    case = linear_case(rows)
    layer = sample_last_layer(*case, method=method, samples=4000, noise_std=NOISE, prior_std=prior_std)
    assert_matches(layer, *exact(*case, prior_std))


def test_preconditioning_copes_with_what_slows_the_plain_chain():
    features, targets = linear_case(1000, mixing=30)
    features[1:, 2] = 0
    start = np.zeros(3), 0.0
    assert_matches(
        sample_last_layer(features, targets, samples=4000, noise_std=NOISE, start=start), *exact(features, targets)
    )
    with pytest.warns(UserWarning, match="preconditioned"):
        sample_last_layer(features, targets, method="sgld", samples=2, start=start)


def test_the_bootstrap_nears_the_posterior_with_many_rows():
    case = linear_case(2000)
    assert_matches(sample_last_layer(*case, method="bootstrap", samples=1000), *exact(*case), tolerance=0.2)


def test_constant_rate_sgd_has_its_stationary_spread():
    features, targets = linear_case(2000)
    layer = sample_last_layer(features, targets, method="sgd", samples=600, noise_std=NOISE, rate=0.004, batch_size=10)
    np.testing.assert_allclose(layer.weights.var(axis=0), 0.004 / (2 * 10), rtol=0.3)
    usual = sample_last_layer(features, targets, method="sgd", samples=300).std(features, noise=False)
    assert np.mean(usual**2) == pytest.approx(4 * NOISE**2 / 2000, rel=0.35)


def test_a_chain_starts_from_the_layer_that_is_given():
    layer = sample_last_layer(*linear_case(50), method="sgd", start=([7, 8, 9], 10), rate=1e-9, keep_every=1)
    np.testing.assert_allclose([*layer.weights[-1], layer.biases[-1]], [7, 8, 9, 10], atol=1e-3)


def test_the_spread_holds_each_outputs_noise_and_grows_away_from_the_data():
    features, targets = linear_case(3000)
    layer = sample_last_layer(features, np.column_stack([targets, targets / 10, 0 * targets]), samples=500)
    np.testing.assert_allclose(layer.noise_std, [NOISE, NOISE / 10, 0], rtol=0.05, atol=1e-5)
    far, (mean, covariance) = np.array([100.0, -100, 0, 1]), exact(features, targets)
    assert layer.std([far[:3]])[0, 0] == pytest.approx(np.sqrt(far @ covariance @ far + NOISE**2), rel=0.1)
    assert layer.predict([far[:3]])[0, 0] == pytest.approx(far @ mean, rel=0.01)
    np.testing.assert_allclose(layer.std(features[:5], noise=False), layer.samples(features[:5]).std(axis=0))


@pytest.mark.parametrize("method", ["sgld", "preconditioned", "variational"])
def test_two_classes_match_the_posterior_on_a_grid(method):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 1))
    labels = rng.random(40) < expit(1.5 * features[:, 0])
    slope, bias = (each.ravel() for each in np.meshgrid(*[np.linspace(-6, 6, 200)] * 2))
    # The difference of two classes' weights has twice the prior's variance.
    logs = log_expit((2 * labels[:, None] - 1) * (features * slope + bias)).sum(axis=0) - (slope**2 + bias**2) / 4
    points = np.array([[-2.0], [0.0], [0.5], [3.0]])
    layer = sample_last_layer(features, labels, kind="classification", method=method, samples=1500)
    expected = np.average(expit(points * slope + bias), axis=1, weights=np.exp(logs))
    np.testing.assert_allclose(layer.predict(points)[:, 1], expected, atol=0.02)


@pytest.mark.parametrize("method", ["sgd", "sgld", "preconditioned", "bootstrap", "variational"])
def test_every_method_classifies_and_repeats_itself(method):
    rng, labels = np.random.default_rng(0), np.arange(150) % 3
    features = 2 * np.eye(3)[labels] + rng.normal(size=(150, 3))
    one, same, other = (
        sample_last_layer(features, labels, kind="classification", method=method, samples=4, seed=seed)
        for seed in (1, 1, 2)
    )
    assert ClassificationMetrics(one.predict(features), labels).accuracy() > 0.8
    assert np.array_equal(one.weights, same.weights) and not np.array_equal(one.weights, other.weights)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"features": [1.0, 2.0]}, "rows, features"),
        ({"features": np.full((6, 3), np.nan)}, "NaN or infinity in features"),
        ({"features": np.zeros((6, 5000))}, "4,096 features"),
        ({"features": np.full((6, 3), 1e200)}, "beyond"),
        ({"kind": "classification", "targets": [0, 1] * 3, "start": (np.zeros(3), 0)}, "a column for each"),
        ({"targets": [1, 2]}, "for 6 rows"),
        ({"kind": "classification"}, "Number the classes"),
        ({"kind": "classification", "targets": [0, 1] * 3, "noise_std": 1}, "no effect"),
        ({"method": "laplace"}, "Choose from"),
        ({"method": "bootstrap", "rate": 0.1}, "no effect"),
        ({"method": "sgld", "rate": 100.0, "keep_every": 50}, "diverged"),
        ({"noise_std": [1, 1]}, "one for each"),
        ({"start": np.zeros(3)}, "weights, biases"),
        ({"start": (np.zeros((3, 2)), np.zeros(2))}, "2 outputs"),
    ],
)
def test_mistakes_are_named(changes, words):
    with pytest.raises(ReverieError, match=words):
        sample_last_layer(**dict(zip(("features", "targets"), linear_case(6), strict=True)) | changes)
