"""Heads: from features to a distribution over one number."""

from abc import abstractmethod
from typing import final

import equinox as eqx
import jax
import optax
from jaxtyping import Array, Float

from reverie.nn.layers import MLP
from reverie.nn.naming import stored

Features = Float[Array, "*batch features"]
Numbers = Float[Array, "*batch"]


class Head(eqx.Module):
    @abstractmethod
    def mean(self, features: Features) -> Numbers: ...

    @abstractmethod
    def loss(self, features: Features, targets: Numbers) -> Numbers:
        """The negative log-likelihood, up to a constant."""


@final
class GaussianHead(Head):
    """A Gaussian of unit variance."""

    network: MLP = stored("network")

    def mean(self, features: Features) -> Numbers:
        return self.network(features)[..., 0]

    def loss(self, features: Features, targets: Numbers) -> Numbers:
        return 0.5 * (self.mean(features) - targets) ** 2


@final
class BernoulliHead(Head):
    network: MLP = stored("network")

    def mean(self, features: Features) -> Numbers:
        return jax.nn.sigmoid(self.network(features)[..., 0])

    def loss(self, features: Features, targets: Numbers) -> Numbers:
        return optax.sigmoid_binary_cross_entropy(self.network(features)[..., 0], targets)
