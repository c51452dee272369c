"""Each last-layer method on a layer whose posterior is known, and on classes with too few examples."""

from functools import partial
from typing import Any, get_args

import numpy as np
from scipy.special import softmax

import reverie
from benchmarks.common.results import Jobs, Result
from reverie.settings import LastLayerMethod


def jobs(seeds: tuple[int, ...] = (20, 21, 22)) -> Jobs:
    return {
        f"{name}, seed {seed}": partial(measure, name, seed) for seed in seeds for name in get_args(LastLayerMethod)
    }


def measure(method: Any, seed: int) -> Result:
    return linear_gaussian(method, seed) | classes(method, seed)


def linear_gaussian(method: Any, seed: int, rows: int = 1000, size: int = 5) -> Result:
    """The mean's largest error is in the posterior's standard deviations, and the covariance's is relative."""
    rng = np.random.default_rng(seed)
    inputs = np.column_stack([rng.normal(size=(rows, size)) @ (np.eye(size) + 0.3), np.ones(rows)])
    targets = inputs @ rng.normal(size=size + 1) + rng.normal(size=rows)
    covariance = np.linalg.inv(inputs.T @ inputs + np.eye(size + 1))
    layer = reverie.sample_last_layer(inputs[:, :-1], targets, method=method, samples=4000, noise_std=1, seed=seed)
    drawn = np.column_stack([layer.weights, layer.biases])
    gaps = (drawn.mean(axis=0) - covariance @ inputs.T @ targets) / np.sqrt(np.diag(covariance))
    return {
        "mean_error": round(np.abs(gaps).max(), 3),
        "covariance_error": round(np.linalg.norm(np.cov(drawn.T) - covariance) / np.linalg.norm(covariance), 3),
    }


def classes(method: Any, seed: int, known: int = 60, size: int = 20) -> Result:
    """Three classes from a layer that is drawn from the prior, so that no method can beat the posterior."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(known + 5000, size))
    labels = np.argmax(features @ rng.normal(size=(size, 3)) + rng.gumbel(size=(len(features), 3)), axis=1)
    layer = reverie.sample_last_layer(features[:known], labels[:known], kind="classification", method=method, seed=seed)
    mean_layer = softmax(features[known:] @ layer.weights.mean(axis=0) + layer.biases.mean(axis=0), axis=1)
    averaged, single = (
        reverie.ClassificationMetrics(each, labels[known:]) for each in (layer.predict(features[known:]), mean_layer)
    )
    return {
        "log_likelihood": round(averaged.log_likelihood(), 3),
        "calibration_error": round(averaged.calibration_error(), 3),
        "log_likelihood_of_the_mean_layer": round(single.log_likelihood(), 3),
    }
