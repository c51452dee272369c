"""Samplers that optimise to convergence."""

import numpy as np

from reverie.uncertainty.posterior import Posterior, Weights, minimise

_NOISE_PAIRS = 4


def bootstrap(posterior: Posterior, samples: int, rng: np.random.Generator) -> Weights:
    """One layer for each resample of the rows."""
    rows = len(posterior.inputs)
    resamples = (np.bincount(rng.integers(rows, size=rows), minlength=rows) for _ in range(samples))
    return np.stack([posterior.fit(counts, posterior.mode) for counts in resamples])


def variational(posterior: Posterior, samples: int, rng: np.random.Generator) -> Weights:
    """The Gaussian with the best evidence bound among those that are independent along the features' principal axes.

    Each row's outputs get fixed noise of exactly zero mean and unit variance, so for regression the result is exact.
    """
    inputs, squares, prior = posterior.inputs, posterior.inputs**2, posterior.prior_std**-2
    noise = rng.standard_normal((_NOISE_PAIRS, *posterior.targets.shape))
    noise = np.concatenate([noise, -noise]) / np.sqrt(np.mean(noise**2, axis=0))

    def loss(moments: Weights) -> tuple[float, Weights]:
        mean, variance = moments[0], np.exp(2 * moments[1])
        spread = np.sqrt(squares @ variance)
        outputs = inputs @ mean + spread * noise
        slopes = posterior.slopes(outputs)
        divergence = np.sum(0.5 * prior * (mean**2 + variance) - moments[1])
        by_mean = inputs.T @ slopes.mean(axis=0) + prior * mean
        by_log_std = variance * (squares.T @ (np.mean(slopes * noise, axis=0) / spread) + prior) - 1
        return posterior.losses(outputs).mean(axis=0).sum() + divergence, np.stack([by_mean, by_log_std])

    std = posterior.curvature**-0.5
    mean, log_std = minimise(loss, np.stack([posterior.mode, np.log(std)]), np.stack([std, np.full_like(std, 0.5)]))
    return mean + np.exp(log_std) * rng.standard_normal((samples, *mean.shape))
