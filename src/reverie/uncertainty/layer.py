"""Versions of a last layer as users get them, and the checks on what they are drawn from."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from reverie.arrays import as_floats, as_labels, check_finite
from reverie.errors import ReverieError
from reverie.seeding import generator_for
from reverie.settings import LastLayerMethod
from reverie.settings.options import checked_choice, checked_number
from reverie.uncertainty import samplers
from reverie.uncertainty.posterior import Posterior, Table

Kind = Literal["regression", "classification"]

MOST_FEATURES, MOST_OUTPUTS, MOST_NUMBERS = 4096, 10_000, 2**27
_CHAINS = {"sgd": samplers.sgd, "sgld": samplers.sgld, "preconditioned": samplers.preconditioned_sgld}
_FITS = {"bootstrap": samplers.bootstrap, "variational": samplers.variational}


@dataclass(frozen=True, eq=False, repr=False)
class LastLayer:
    """The outputs' axis is left out throughout where the targets of a regression had none."""

    weights: Float[np.ndarray, "samples features *outputs"]
    biases: Float[np.ndarray, "samples *outputs"]
    noise_std: Float[np.ndarray, "*outputs"] | None
    """None for classification."""

    def samples(self, features: Any) -> Float[np.ndarray, "samples rows *outputs"]:
        """Each version's prediction: values, or the probabilities of the classes."""
        rows = _table(features, self.weights.shape[1])
        return np.stack([self._prediction(rows, index) for index in range(len(self.weights))])

    def predict(self, features: Any) -> Float[np.ndarray, "rows *outputs"]:
        """The mean of the versions' predictions."""
        return self._moments(features)[0]

    def std(self, features: Any, *, noise: bool = True) -> Float[np.ndarray, "rows *outputs"]:
        """The spread of the versions' predictions, together with a regression's noise unless that is left out."""
        has_noise = checked_choice("noise", noise, (True, False))
        return np.sqrt(self._moments(features)[1] + (0 if self.noise_std is None else has_noise * self.noise_std**2))

    def __repr__(self) -> str:
        return f"<{len(self.weights):,} versions of a layer on {self.weights.shape[1]:,} features>"

    def _prediction(self, rows: Table, index: int) -> Float[np.ndarray, "rows *outputs"]:
        outputs = rows @ self.weights[index] + self.biases[index]
        return softmax(outputs, axis=-1) if self.noise_std is None else outputs

    def _moments(self, features: Any) -> tuple[Float[np.ndarray, "rows *outputs"], Float[np.ndarray, "rows *outputs"]]:
        """One version at a time (Welford, 1962), as all of them together may not fit in memory."""
        rows = _table(features, self.weights.shape[1])
        mean = squares = np.zeros((len(rows), *self.biases.shape[1:]))
        for index in range(len(self.weights)):
            gap = self._prediction(rows, index) - mean
            mean, squares = mean + gap / (index + 1), squares + gap**2 * index / (index + 1)
        return mean, squares / len(self.weights)


def sample_last_layer(
    features: Any,
    targets: Any,
    *,
    kind: Kind = "regression",
    method: LastLayerMethod = "preconditioned",
    samples: int = 100,
    seed: int = 0,
    start: tuple[Any, Any] | None = None,
    prior_std: float = 1.0,
    noise_std: Any = None,
    rate: float | None = None,
    batch_size: int | None = None,
    keep_every: int | None = None,
) -> LastLayer:
    """Draw versions of a linear layer from frozen features to targets.

    Args:
        features: One row for each example.
        targets: For regression, a number or a row for each example. For classification, its class, from 0.
        kind: "regression" or "classification".
        method: "sgd", "sgld", "preconditioned", "bootstrap" or "variational".
        samples: Versions to draw.
        seed: Fixes them.
        start: A trained layer's (weights, biases) for a chain to start from. By default, the best fit.
        prior_std: Of the Gaussian prior on every weight and bias.
        noise_std: Of a regression's targets: one number, or one for each output. By default it is estimated.
        rate: A chain's step on the mean loss. By default it follows from the curvature.
        batch_size: Rows in each step of a chain.
        keep_every: A chain's steps between two samples.
    """
    is_regression = checked_choice("kind", kind, get_args(Kind)) == "regression"
    checked_choice("method", method, get_args(LastLayerMethod))
    samples = checked_number("samples", samples, whole=True, least=2)
    rng = generator_for(checked_number("seed", seed, whole=True, least=0), "last layer")
    stepping = samplers.Stepping(
        None if rate is None else checked_number("rate", rate, whole=False, above=0),
        None if batch_size is None else checked_number("batch_size", batch_size, whole=True, least=1, most=2**20),
        None if keep_every is None else checked_number("keep_every", keep_every, whole=True, least=1),
    )
    for name, value in (stepping._asdict() | {"start": start}).items():
        if value is not None and method in _FITS:
            raise ReverieError(f"{name} has no effect with the {method} method, which runs no chain. Leave it out.")
    rows, given = _table(features), as_floats("targets", targets)
    first = None if start is None else _stack_layer(start, rows.shape[1])
    table = _targets(given, rows, samples, is_regression, None if first is None else first.shape[1])
    noise = None if noise_std is None else _noise(noise_std, table.shape[1], is_regression)
    prior_std = checked_number("prior_std", prior_std, whole=False, least=1e-12, most=1e12)

    posterior = Posterior.of(rows, table, is_regression, noise, prior_std)
    if method in _FITS:
        drawn = _FITS[method](posterior, samples, rng)
    else:
        first = posterior.mode if first is None else posterior.axes.T @ first
        drawn = _CHAINS[method](posterior, first, samples, rng, stepping)
    shape = given.shape[1:] if is_regression else table.shape[1:]
    layers = (posterior.axes @ drawn).reshape(samples, -1, *shape)
    noise = posterior.noise_std
    return LastLayer(layers[:, :-1], layers[:, -1], None if noise is None else noise.reshape(shape))


def _table(features: Any, columns: int | None = None) -> Table:
    rows = as_floats("features", features)
    if rows.ndim != 2 or columns not in (None, rows.shape[1]):
        raise ReverieError(f"features has shape {rows.shape}. Give one of shape (rows, {columns or 'features'}).")
    check_finite("features", rows)
    return rows


def _stack_layer(start: Any, features: int) -> Table:
    try:
        weights, biases = (as_floats("start", each) for each in start)
        layer = np.vstack([weights.reshape(len(weights), -1), biases.reshape(1, -1)])
    except (TypeError, ValueError):
        layer = np.zeros((0, 0))
    if len(layer) != features + 1:
        raise ReverieError(
            f"start is no layer on these features. Give (weights, biases), with {features} rows of weights."
        )
    check_finite("start", layer)
    return layer


def _targets(
    given: Float[np.ndarray, "..."], rows: Table, samples: int, is_regression: bool, known: int | None
) -> Table:
    """`known` is the number of outputs of the layer to start from."""
    if given.shape[:1] != (len(rows),) or given.ndim > 1 + is_regression or not given.size:
        each = "a number or a row" if is_regression else "a class"
        raise ReverieError(f"targets has shape {given.shape}, for {len(rows):,} rows. Give {each} for each of them.")
    check_finite("targets", given)
    labels = None if is_regression else as_labels("targets", given, MOST_OUTPUTS)
    outputs = given[0].size if labels is None else max(known or 0, labels.max() + 1, 2)
    if known not in (None, outputs):
        raise ReverieError(f"start has {known} outputs, and the targets need {outputs}. Give a column for each.")
    sizes = rows.size, len(rows) * outputs, samples * (rows.shape[1] + 1) * outputs
    if rows.shape[1] > MOST_FEATURES or max(sizes) > MOST_NUMBERS:
        raise ReverieError(
            f"The limits are {MOST_FEATURES:,} features, and {MOST_NUMBERS:,} numbers in the features, the targets "
            "or the samples. Give fewer."
        )
    return given.reshape(len(rows), -1) if labels is None else (labels[:, None] == np.arange(outputs)).astype(float)


def _noise(given: Any, outputs: int, is_regression: bool) -> Float[np.ndarray, " outputs"]:
    if not is_regression:
        raise ReverieError("noise_std has no effect in classification. Leave it out.")
    noise = as_floats("noise_std", given)
    if noise.shape not in ((), (outputs,)) or not np.all((noise > 0) & np.isfinite(noise)):
        raise ReverieError(f"noise_std cannot be {given!r}. Give a positive number, or one for each of the outputs.")
    return np.broadcast_to(noise, outputs).copy()
