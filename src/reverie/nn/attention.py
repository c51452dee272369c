"""A causal transformer (Vaswani et al., 2017) whose blocks each see a bounded number of rows."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from reverie.nn.layers import MLP, Linear, normed
from reverie.nn.naming import static, stored

Tokens = Float[Array, "*batch width"]
Sequences = Float[Array, "batch time width"]

_UNSEEN = -1e9
_LEAST_STRETCH = 128


class Block(eqx.Module):
    projections: Linear = stored("projections")
    distances: Float[Array, "context heads"] = stored("distances")
    """Added to the scores, for the oldest row first. Some heads start near-sighted (Press et al., 2022)."""
    output: Linear = stored("output")
    network: MLP = stored("network")

    def __init__(self, rng: np.random.Generator, width: int, heads: int, context: int, scale: float) -> None:
        self.projections, self.output = Linear(rng, width, 3 * width), Linear(rng, width, width, scale)
        slopes = 2 * np.linspace(0, 1, heads) ** 4
        self.distances = jax.device_put(np.outer(np.arange(1 - context, 1), slopes).astype(np.float32))
        self.network = MLP(rng, [width, 2 * width, width], "silu", scale)

    def step(
        self, tokens: Tokens, earlier: Float[Array, "*batch rows pair"], is_seen: Bool[Array, "*batch context"]
    ) -> tuple[Tokens, Float[Array, "*batch pair"]]:
        """The next tokens, and this row's key and value. Sums of products are quicker here than tiny matrices."""
        query, pair = self._projected(tokens)
        keys, values = self._by_head(jnp.concatenate([earlier, pair[..., None, :]], axis=-2))
        scores = jnp.sum(query[..., None, :, :] * keys, axis=-1) + self.distances
        weights = jax.nn.softmax(jnp.where(is_seen[..., None], scores, _UNSEEN), axis=-2)
        return self._mixed(tokens, jnp.sum(weights[..., None] * values, axis=-3)), pair

    def sweep(
        self, tokens: Sequences, earlier: Float[Array, "batch rows pair"], is_seen: Bool[Array, "batch both"]
    ) -> tuple[Sequences, Float[Array, "batch time pair"]]:
        """The same for all the rows of a sequence at once."""
        queries, pairs = self._projected(tokens)
        keys, values = self._by_head(jnp.concatenate([earlier, pairs], axis=1))
        context, (time, both) = len(self.distances), (tokens.shape[1], keys.shape[1])
        ages = np.arange(both - time, both)[:, None] - np.arange(both)
        scores = jnp.einsum("bthc,bshc->bhts", queries, keys)
        scores += jnp.moveaxis(self.distances[np.clip(context - 1 - ages, 0, context - 1)], -1, 0)
        weights = jax.nn.softmax(jnp.where(is_seen[:, None, None] & (ages >= 0) & (ages < context), scores, _UNSEEN))
        return self._mixed(tokens, jnp.einsum("bhts,bshc->bthc", weights, values)), pairs

    def _projected(self, tokens: Tokens) -> tuple[Float[Array, "*batch heads size"], Float[Array, "*batch pair"]]:
        query, pair = jnp.split(self.projections(normed(tokens)), [tokens.shape[-1]], axis=-1)
        query = query.reshape(*query.shape[:-1], self.distances.shape[1], -1)
        return query * query.shape[-1] ** -0.5, pair

    def _by_head(self, pairs: Float[Array, "*batch pair"]) -> list[Float[Array, "*batch heads size"]]:
        return jnp.split(pairs.reshape(*pairs.shape[:-1], 2 * self.distances.shape[1], -1), 2, axis=-2)

    def _mixed(self, tokens: Tokens, attended: Float[Array, "*batch heads size"]) -> Tokens:
        tokens += self.output(attended.reshape(tokens.shape))
        return tokens + self.network(normed(tokens))


class Transformer(eqx.Module):
    """A row's entry in the cache is each block's key and value, and then a 1."""

    blocks: tuple[Block, ...] = stored("blocks")
    cache_shape: tuple[int, int] = static()

    def __init__(self, rng: np.random.Generator, width: int, layers: int, heads: int, context: int) -> None:
        self.blocks = tuple(Block(rng, width, heads, context, (2 * layers) ** -0.5) for _ in range(layers))
        self.cache_shape = context, 2 * width * layers + 1

    def step(
        self, tokens: Tokens, cache: Float[Array, "*batch rows entry"]
    ) -> tuple[Tokens, Float[Array, "*batch rows entry"]]:
        tokens, entry = self._through(Block.step, tokens, cache[..., 1:, :], 1)
        return tokens, jnp.concatenate([cache[..., 1:, :], entry[..., None, :]], axis=-2)

    def sweep(
        self, tokens: Sequences, cache: Float[Array, "batch rows entry"] | None
    ) -> tuple[Sequences, Float[Array, "batch time entry"]]:
        """With each row's own entry. A long sequence goes in stretches, so memory grows only with its length."""
        (batch, time, _), (context, entry) = tokens.shape, self.cache_shape
        if time <= (length := max(context, _LEAST_STRETCH)):
            return self._through(Block.sweep, tokens, jnp.zeros((batch, 0, entry)) if cache is None else cache, time)

        def advance(cache: Array, stretch: Array) -> tuple[Array, tuple[Array, Array]]:
            outputs, entries = self._through(Block.sweep, stretch, cache, length)
            return entries[:, -context:], (outputs, entries)

        padded = jnp.pad(tokens, [(0, 0), (0, -time % length), (0, 0)])
        stretches = padded.reshape(batch, -1, length, padded.shape[-1]).swapaxes(0, 1)
        both = jax.lax.scan(advance, jnp.zeros((batch, context, entry)) if cache is None else cache, stretches)[1]
        outputs, entries = (each.swapaxes(0, 1).reshape(batch, -1, each.shape[-1])[:, :time] for each in both)
        return outputs, entries

    def _through(self, method: Any, tokens: Tokens, earlier: Array, new_rows: int) -> tuple[Tokens, Array]:
        is_seen = jnp.concatenate([earlier[..., -1] > 0, jnp.ones((*earlier.shape[:-2], new_rows), bool)], axis=-1)
        pairs, size = [], 2 * tokens.shape[-1]
        for index, block in enumerate(self.blocks):
            tokens, pair = method(block, tokens, earlier[..., index * size : (index + 1) * size], is_seen)
            pairs.append(pair)
        return normed(tokens), jnp.concatenate([*pairs, jnp.ones_like(tokens[..., :1])], axis=-1)
