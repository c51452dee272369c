"""Heads: from features to a distribution over one number."""

from abc import abstractmethod
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from reverie.nn.layers import MLP
from reverie.nn.naming import static, stored

Features = Float[Array, "*batch features"]
Numbers = Float[Array, "*batch"]


class Head(eqx.Module):
    @abstractmethod
    def mean(self, features: Features) -> Numbers: ...

    def loss(self, features: Features, targets: Numbers) -> Numbers:
        """The negative log-likelihood, up to a constant. By default, that of a Gaussian of unit variance."""
        return 0.5 * (self.mean(features) - targets) ** 2

    def std(self, features: Features) -> Numbers:
        """The standard deviation of the mean over the weights that the data allows."""
        return jnp.zeros(features.shape[:-1])


class NetworkHead(Head):
    network: MLP = stored("network")


@final
class GaussianHead(NetworkHead):
    """A Gaussian of unit variance."""

    def mean(self, features: Features) -> Numbers:
        return self.network(features)[..., 0]


@final
class BernoulliHead(NetworkHead):
    def mean(self, features: Features) -> Numbers:
        return jax.nn.sigmoid(self.network(features)[..., 0])

    def loss(self, features: Features, targets: Numbers) -> Numbers:
        return optax.sigmoid_binary_cross_entropy(self.network(features)[..., 0], targets)


@final
class SampledHead(NetworkHead):
    """A head with many versions of its last layer, one for each of the network's outputs."""

    is_chance: bool = static()

    @staticmethod
    def of(
        head: NetworkHead, weights: Float[Array, "hidden samples"], biases: Float[Array, " samples"]
    ) -> "SampledHead":
        network = eqx.tree_at(lambda each: (each.output.weight, each.output.bias), head.network, (weights, biases))
        return SampledHead(network, isinstance(head, BernoulliHead))

    def mean(self, features: Features) -> Numbers:
        return self._predictions(features).mean(axis=-1)

    def std(self, features: Features) -> Numbers:
        return self._predictions(features).std(axis=-1)

    def loss(self, features: Features, targets: Numbers) -> Numbers:
        mean = self.mean(features)
        return -jnp.log(jnp.where(targets > 0, mean, 1 - mean)) if self.is_chance else 0.5 * (mean - targets) ** 2

    def _predictions(self, features: Features) -> Float[Array, "*batch samples"]:
        return jax.nn.sigmoid(self.network(features)) if self.is_chance else self.network(features)


Code = Float[Array, "*batch code"]

# In standard deviations of the reward.
_SMALLEST_STD = 0.05


class TaskHead(eqx.Module):
    """Sums a belief up in a few numbers, from which it predicts the reward of any step on that task."""

    summary: MLP = stored("summary")
    reward: MLP = stored("reward")

    def __init__(self, rng: np.random.Generator, features: int, size: int, step: int, width: int) -> None:
        self.summary = MLP(rng, [features, width, size], "normed_silu", output_scale=0.3)
        self.reward = MLP(rng, [size + step, width, width, 2], "silu", output_scale=0.3)

    def code(self, features: Features) -> Code:
        return jnp.tanh(self.summary(features))

    def predict(self, code: Code, step: Float[Array, "*batch step"]) -> tuple[Numbers, Numbers]:
        """The mean and the standard deviation of the step's scaled reward."""
        outputs = self.reward(jnp.concatenate([code, step], axis=-1))
        return outputs[..., 0], jax.nn.softplus(outputs[..., 1]) + _SMALLEST_STD
