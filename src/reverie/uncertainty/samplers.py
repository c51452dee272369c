"""Samplers of a layer's weights.

Chains keep every so many iterates of a noisy descent, whose step is h = rate / rows. The bootstrap and the
variational fit optimise to convergence instead.
"""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reverie.errors import ReverieError
from reverie.uncertainty.posterior import Posterior, Weights, minimise

_CHAINS, _FEWEST_ROWS = 64, 128
# In gaps between two samples.
_BURN_IN = 5
_LONGEST_GAP = 2000
# As a share of 1 / the largest curvature. Finite steps widen the variance along that direction by half of this share.
_LANGEVIN_STEP = 0.05
_NOISE_PAIRS = 4


class Stepping(NamedTuple):
    """What is None is chosen from the data."""

    rate: float | None = None
    batch_size: int | None = None
    keep_every: int | None = None


def sgd(posterior: Posterior, start: Weights, samples: int, rng: np.random.Generator, stepping: Stepping) -> Weights:
    """The default rate makes the predictions' mean variance the posterior's (Mandt et al., 2017), if it is stable."""
    inputs, curvature = posterior.inputs, posterior.curvature
    rows = len(inputs)
    batch = stepping.batch_size or max(1, min(_FEWEST_ROWS, rows // 8))
    if stepping.rate:
        size = stepping.rate / rows
    else:
        longest = np.max(np.sum(inputs**2, axis=1)) * np.max(curvature.sum(axis=0)) / np.sum(inputs**2)
        stable = 1 / (posterior.largest_eigenvalue(np.ones_like(start), rng) + rows / batch * longest)
        size = min(2 * batch / (rows * curvature.mean()), stable)

    def step(weights: Weights) -> Weights:
        drawn = rng.integers(rows, size=batch)
        gradient = inputs[drawn].T @ posterior.loss_gradients(inputs[drawn] @ weights, drawn)
        return weights - size * (rows / batch * gradient + weights / posterior.prior_std**2)

    gap = stepping.keep_every or min(math.ceil(2 / (size * curvature.mean())), _LONGEST_GAP)
    return _run_chains(step, start[None], samples, gap, _burn_in(posterior, start))


def sgld(posterior: Posterior, start: Weights, samples: int, rng: np.random.Generator, stepping: Stepping) -> Weights:
    """Subtract h times the gradient, and add noise of variance 2h (Welling and Teh, 2011)."""
    return _langevin(posterior, start, samples, rng, stepping, np.ones_like(start))


def preconditioned_sgld(
    posterior: Posterior, start: Weights, samples: int, rng: np.random.Generator, stepping: Stepping
) -> Weights:
    """The same on whitened weights, so that correlated features do not slow the chain."""
    return _langevin(posterior, start, samples, rng, stepping, len(posterior.inputs) / posterior.curvature)


def _langevin(
    posterior: Posterior, start: Weights, samples: int, rng: np.random.Generator, stepping: Stepping, metric: Weights
) -> Weights:
    rows = len(posterior.inputs)
    size = metric * (
        stepping.rate / rows if stepping.rate else _LANGEVIN_STEP / posterior.largest_eigenvalue(metric, rng)
    )
    gap = stepping.keep_every or math.ceil(1 / np.min(size * posterior.curvature))
    if not stepping.keep_every and gap > _LONGEST_GAP:
        remedy = "Use the preconditioned method" if np.ptp(metric) == 0 else "Use a higher rate, or another method"
        warnings.warn(
            f"The chain needs {gap:,} steps between samples and takes {_LONGEST_GAP:,}, so they may spread too "
            f"little. {remedy}.",
            stacklevel=4,
        )
        gap = _LONGEST_GAP
    gradient = _gradient_by_batches(posterior, stepping.batch_size or max(_FEWEST_ROWS, len(start)), metric, rng)
    spread = np.sqrt(2 * size)

    def step(weights: Weights) -> Weights:
        return weights - size * gradient(weights) + spread * rng.standard_normal(weights.shape)

    return _run_chains(
        step, np.repeat(start[None], min(samples, _CHAINS), axis=0), samples, gap, _burn_in(posterior, start)
    )


def _gradient_by_batches(
    posterior: Posterior, batch: int, metric: Weights, rng: np.random.Generator
) -> Callable[[Weights], Weights]:
    """Unbiased, and with a variance low enough not to widen the samples.

    A batch estimates only the change from the mode's gradient (Baker et al., 2019), and long rows are drawn more often.
    """
    inputs = posterior.inputs
    at_mode, lengths = posterior.loss_gradients(inputs @ posterior.mode), inputs**2 @ metric.mean(axis=1)
    anchor, edges = inputs.T @ at_mode, np.cumsum(lengths)
    repeats = edges[-1] / (batch * lengths[:, None])

    def gradient(weights: Weights) -> Weights:
        is_whole = batch >= len(inputs)
        drawn = slice(None) if is_whole else np.searchsorted(edges, edges[-1] * rng.random(batch))
        # One product for all the chains is far quicker than one for each.
        outputs = np.tensordot(weights, inputs[drawn], (1, 1)).swapaxes(1, 2)
        changes = (posterior.loss_gradients(outputs, drawn) - at_mode[drawn]) * (1 if is_whole else repeats[drawn])
        return anchor + np.tensordot(changes, inputs[drawn], (1, 0)).swapaxes(1, 2) + weights / posterior.prior_std**2

    return gradient


def _burn_in(posterior: Posterior, start: Weights) -> int:
    """Each gap divides the distance from the mode by e."""
    return _BURN_IN + int(np.log1p(np.max(np.abs(start - posterior.mode) * np.sqrt(posterior.curvature))))


def _run_chains(step: Callable[[Weights], Weights], chains: Weights, samples: int, gap: int, burn_in: int) -> Weights:
    kept = []
    for _ in range(burn_in + math.ceil(samples / len(chains))):
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(gap):
                chains = step(chains)
        if not np.all(np.abs(chains) < 1e30):
            raise ReverieError("The chain diverged. Lower rate, or leave it out.")
        kept.append(chains)
    return np.concatenate(kept[burn_in:])[:samples]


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
        loss_gradients = posterior.loss_gradients(outputs)
        divergence = np.sum(0.5 * prior * (mean**2 + variance) - moments[1])
        by_mean = inputs.T @ loss_gradients.mean(axis=0) + prior * mean
        by_log_std = variance * (squares.T @ (np.mean(loss_gradients * noise, axis=0) / spread) + prior) - 1
        return posterior.losses(outputs).mean(axis=0).sum() + divergence, np.stack([by_mean, by_log_std])

    std = posterior.curvature**-0.5
    mean, log_std = minimise(loss, np.stack([posterior.mode, np.log(std)]), np.stack([std, np.full_like(std, 0.5)]))
    return mean + np.exp(log_std) * rng.standard_normal((samples, *mean.shape))
