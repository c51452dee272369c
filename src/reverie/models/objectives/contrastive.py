"""InfoNCE (van den Oord et al., 2018) between predicted latents and the embeddings that followed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from reverie.models.objectives.windows import Windows, in_other_view
from reverie.models.world_model import merge_time
from reverie.nn.layers import filled
from reverie.ops.transforms import masked_mean

_TEMPERATURE = 0.1


class Queue(NamedTuple):
    """The embeddings of earlier batches, newest first, as further wrong answers."""

    keys: Float[Array, "slots embedding"]
    is_filled: Bool[Array, " slots"]

    @staticmethod
    def empty(slots: int, size: int) -> "Queue":
        return Queue(filled((slots, size)), jax.device_put(np.zeros(slots, bool)))

    def with_more(self, embeddings: Float[Array, "time batch embedding"], mask: Bool[Array, "time batch"]) -> "Queue":
        fresh = merge_time((_directions(embeddings), mask))
        return Queue(*(jnp.concatenate([new, old])[: len(old)] for new, old in zip(fresh, self, strict=True)))


def contrastive_loss(
    queries: Float[Array, "time batch embedding"], windows: Windows, queue: Queue, views: int
) -> Float[Array, ""]:
    """Each row but a window's first must pick its own embedding, in the other view, from the batch and the queue."""
    keys = merge_time(_directions(in_other_view(windows.embeddings[1:], views)))
    counts, rows = merge_time(windows.counts[1:]), np.arange(len(keys))
    logits = merge_time(_directions(queries[1:])) @ jnp.concatenate([keys, queue.keys]).T / _TEMPERATURE
    # The same frame in the query's own view is no wrong answer.
    twins = in_other_view(jnp.asarray(rows).reshape(len(queries) - 1, -1), views).ravel()
    competes = ((counts > 0) & (twins[:, None] != rows)) | (rows[:, None] == rows)
    competes = jnp.hstack([competes, jnp.broadcast_to(queue.is_filled, (len(rows), len(queue.keys)))])
    return masked_mean(jax.nn.logsumexp(logits, axis=1, where=competes) - jnp.diagonal(logits), counts)


def _directions(vectors: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=-1, keepdims=True) + 1e-8)
