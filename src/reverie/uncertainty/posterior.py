"""The posterior over a linear layer's weights, under a Gaussian prior.

The features gain a column of ones and are rotated to their principal axes. That changes neither the prior nor any
sampler, and makes (X'X + ridge)^(-1/2) a diagonal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from jaxtyping import Float
from scipy.special import log_softmax, softmax

Weights = Float[np.ndarray, "*chains inputs outputs"]
Outputs = Float[np.ndarray, "*chains rows outputs"]
Table = Float[np.ndarray, "rows columns"]

_NOISE_ROUNDS, _POWER_ROUNDS, _MOST_ITERATIONS = 20, 30, 500
# Relative to the targets' size. Without this floor, a perfect fit would have no finite likelihood.
_LEAST_NOISE = 1e-6


@dataclass(frozen=True, eq=False)
class Posterior:
    inputs: Table
    axes: Float[np.ndarray, "inputs inputs"]
    targets: Table
    """One-hot for classes."""
    noise_std: Float[np.ndarray, " outputs"] | None
    """None for classes."""
    prior_std: float

    @staticmethod
    def of(features: Table, targets: Table, is_regression: bool, noise: Table | None, prior_std: float) -> "Posterior":
        inputs = np.column_stack([features, np.ones(len(features))])
        axes = np.linalg.eigh(inputs.T @ inputs)[1]
        inputs = inputs @ axes
        if is_regression and noise is None:
            noise = _noise_in(inputs, targets, prior_std)
        return Posterior(inputs, axes, targets, noise, prior_std)

    def losses(self, outputs: Outputs) -> Float[np.ndarray, "*chains rows"]:
        """Negative log-likelihoods, up to a constant."""
        if self.noise_std is None:
            return -np.sum(self.targets * log_softmax(outputs, axis=-1), axis=-1)
        return 0.5 * np.sum(((outputs - self.targets) / self.noise_std) ** 2, axis=-1)

    def loss_gradients(self, outputs: Outputs, rows: slice | np.ndarray = slice(None)) -> Outputs:
        """The gradients of the losses with respect to the outputs."""
        if self.noise_std is None:
            return softmax(outputs, axis=-1) - self.targets[rows]
        return (outputs - self.targets[rows]) / self.noise_std**2

    def gradient(self, weights: Weights) -> Weights:
        """The gradient of the negative log posterior."""
        return self.inputs.T @ self.loss_gradients(self.inputs @ weights) + weights / self.prior_std**2

    def curvature_at(self, weights: Weights) -> Weights:
        """The Hessian's diagonal. For regression it is all of the Hessian."""
        if self.noise_std is None:
            probs = softmax(self.inputs @ weights, axis=-1)
            return self.inputs.T**2 @ (probs * (1 - probs)) + self.prior_std**-2
        return np.outer(np.sum(self.inputs**2, axis=0), self.noise_std**-2) + self.prior_std**-2

    @cached_property
    def mode(self) -> Weights:
        return self.fit(np.ones(len(self.inputs)), np.zeros((len(self.axes), self.targets.shape[1])))

    @cached_property
    def curvature(self) -> Weights:
        return self.curvature_at(self.mode)

    def fit(self, counts: Float[np.ndarray, " rows"], start: Weights) -> Weights:
        """The mode where each row is seen so many times."""

        def loss(weights: Weights) -> tuple[float, Weights]:
            outputs, pull = self.inputs @ weights, weights / self.prior_std**2
            total = counts @ self.losses(outputs) + 0.5 * np.vdot(weights, pull)
            return total, self.inputs.T @ (counts[:, None] * self.loss_gradients(outputs)) + pull

        return minimise(loss, start, self.curvature_at(start) ** -0.5)

    def largest_eigenvalue(self, metric: Weights, rng: np.random.Generator) -> float:
        """The largest eigenvalue of the Hessian at the mode times a diagonal metric, by power iteration."""
        root, probe, size = np.sqrt(metric), rng.normal(size=metric.shape), 1.0
        rest = self.gradient(self.mode)
        for _ in range(_POWER_ROUNDS):
            probe /= np.linalg.norm(probe)
            reach = 0.01 / np.sqrt(np.sum(self.curvature * metric * probe**2))
            probe = root * (self.gradient(self.mode + reach * root * probe) - rest) / reach
            size = float(np.linalg.norm(probe))
        return size


def minimise(loss: Callable[[Weights], tuple[float, Weights]], start: Weights, unit: Weights) -> Weights:
    """By L-BFGS, in units that make the curvature about 1."""

    def flat(steps: Float[np.ndarray, " values"]) -> tuple[float, Float[np.ndarray, " values"]]:
        value, gradient = loss(start + unit * steps.reshape(start.shape))
        return value, (unit * gradient).ravel()

    options = {"maxiter": _MOST_ITERATIONS, "gtol": 1e-3, "ftol": 1e-13}
    found = scipy.optimize.minimize(flat, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    return start + unit * found.x.reshape(start.shape)


def _noise_in(inputs: Table, targets: Table, prior_std: float) -> Float[np.ndarray, " outputs"]:
    """The noise with the most evidence (MacKay, 1992): the residuals' squares, over the rows that the fit left free."""
    squares, products = np.sum(inputs**2, axis=0)[:, None], inputs.T @ targets
    size = np.sqrt(np.mean(targets**2, axis=0))
    least = _LEAST_NOISE * np.where(size > 0, size, 1)
    noise = np.maximum(targets.std(axis=0), least)
    for _ in range(_NOISE_ROUNDS):
        damped = squares + (noise / prior_std) ** 2
        residuals = np.sum((inputs @ (products / damped) - targets) ** 2, axis=0)
        noise = np.maximum(np.sqrt(residuals / np.maximum(len(inputs) - np.sum(squares / damped, axis=0), 1)), least)
    return noise
