"""Dense and recurrent layers. They take any leading axes.

Weights are drawn with NumPy, because JAX would compile a sampler for every shape.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.nn.naming import static, stored

Activation = Literal["relu", "silu", "normed_silu"]


def filled(shape: tuple[int, ...], value: float = 0.0) -> Float[Array, "..."]:
    return jax.device_put(np.full(shape, value, np.float32))


def glorot_uniform(rng: np.random.Generator, shape: tuple[int, ...], scale: float = 1.0) -> Float[Array, "..."]:
    """For weights laid out as [*kernel, inputs, outputs]."""
    bound = scale * math.sqrt(6 / (math.prod(shape[:-2]) * (shape[-2] + shape[-1])))
    return jax.device_put(rng.uniform(-bound, bound, shape).astype(np.float32))


class Linear(eqx.Module):
    weight: Float[Array, "inputs outputs"] = stored("weight")
    bias: Float[Array, " outputs"] = stored("bias")

    def __init__(
        self, rng: np.random.Generator, inputs: int, outputs: int, scale: float = 1.0, bias: float = 0.0
    ) -> None:
        self.weight = glorot_uniform(rng, (inputs, outputs), scale)
        self.bias = filled((outputs,), bias)

    def __call__(self, inputs: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        rows = inputs.reshape(-1, inputs.shape[-1])
        return (rows @ self.weight + self.bias).reshape(*inputs.shape[:-1], -1)

    def absorbing(self, first: int, scale: Float[Array, " rows"], offset: Float[Array, " rows"]) -> "Linear":
        """The layer that does to x what this one does to scale * x + offset, on the inputs from `first` on."""
        rows = self.weight[first : first + len(scale)]
        weight = self.weight.at[first : first + len(scale)].set(scale[:, None] * rows)
        return eqx.tree_at(lambda layer: (layer.weight, layer.bias), self, (weight, self.bias + offset @ rows))


def activate(values: Float[Array, "*batch size"], activation: Activation) -> Float[Array, "*batch size"]:
    if activation == "relu":
        return jax.nn.relu(values)
    if activation == "silu":
        return jax.nn.silu(values)
    return jax.nn.silu(normed(values))


def normed(values: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
    return values * jax.lax.rsqrt(jnp.mean(values**2, axis=-1, keepdims=True) + 1e-4)


class Stack(eqx.Module):
    """Dense layers, each followed by the activation."""

    layers: tuple[Linear, ...] = stored("layers")
    activation: Activation = static()

    def __init__(self, rng: np.random.Generator, sizes: Sequence[int], activation: Activation) -> None:
        self.layers = tuple(Linear(rng, inputs, outputs) for inputs, outputs in itertools.pairwise(sizes))
        self.activation = activation

    def __call__(self, values: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        for layer in self.layers:
            values = activate(layer(values), self.activation)
        return values


class MLP(eqx.Module):
    """A stack with a linear output. `sizes` runs from the input to the output."""

    hidden: Stack = stored("hidden")
    output: Linear = stored("output")

    def __init__(
        self, rng: np.random.Generator, sizes: Sequence[int], activation: Activation, output_scale: float = 1.0
    ) -> None:
        self.hidden = Stack(rng, sizes[:-1], activation)
        self.output = Linear(rng, sizes[-2], sizes[-1], output_scale)

    def __call__(self, inputs: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return self.output(self.hidden(inputs))


def perceptron(rng: np.random.Generator, sizes: Sequence[int], output_scale: float) -> MLP:
    """For raw observations. Without a bias, normalising the first layer would hide how long their vector is."""
    network = MLP(rng, sizes, "normed_silu", output_scale)
    bias = jax.device_put(rng.normal(0, 0.2, sizes[1]).astype(np.float32))
    return eqx.tree_at(lambda each: each.hidden.layers[0].bias, network, bias)


class GRU(eqx.Module):
    """Cho et al. (2014): the reset gate acts before the candidate's matrix product."""

    gates: Linear = stored("gates")
    candidate: Linear = stored("candidate")

    def __init__(self, rng: np.random.Generator, inputs: int, size: int) -> None:
        self.gates = Linear(rng, inputs + size, 2 * size, bias=1.0)
        self.candidate = Linear(rng, inputs + size, size)

    def __call__(
        self, memory: Float[Array, "*batch size"], inputs: Float[Array, "*batch inputs"]
    ) -> Float[Array, "*batch size"]:
        reset, keep = jnp.split(jax.nn.sigmoid(self.gates(jnp.concatenate([inputs, memory], -1))), 2, -1)
        candidate = jnp.tanh(self.candidate(jnp.concatenate([inputs, reset * memory], -1)))
        return keep * memory + (1 - keep) * candidate
