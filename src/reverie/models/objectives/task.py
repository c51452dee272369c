"""Predicting a trial's other rewards from each belief, as VariBAD does (Zintgraf et al., 2020).

The next reward is much like the last, so predicting it teaches a belief little of its task.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from reverie.models.objectives.windows import Windows
from reverie.models.world_model import WorldModel
from reverie.ops.gaussian import tempered_log_loss
from reverie.ops.transforms import masked_mean

# A code that must be read through noise puts like tasks side by side, and so leaves room for new ones between them.
_CODE_NOISE = 0.1


def steps_to_reward(
    model: WorldModel, embeddings: Float[Array, "time batch embedding"], cell_inputs: Float[Array, "time batch input"]
) -> Float[Array, "time-1 batch step"]:
    """What a task's reward may depend on, for each row but the first."""
    seen = model.without_feedback(embeddings)
    return jnp.concatenate([seen[:-1], cell_inputs[1:], seen[1:]], axis=-1)


def task_loss(
    model: WorldModel,
    features: Float[Array, "time batch features"],
    windows: Windows,
    is_first: Bool[Array, "time batch"],
    key: PRNGKeyArray,
) -> Float[Array, ""]:
    """Each step's reward is asked of one belief from anywhere in its window."""
    head, (row_key, noise_key), counts = model.networks.task, jax.random.split(key), windows.counts
    assert head
    rows = jax.random.randint(row_key, counts[1:].shape, 0, jnp.maximum(jnp.sum(counts > 0, axis=0), 1))
    codes = head.code(features)[rows, jnp.arange(counts.shape[1])]
    codes += _CODE_NOISE * jax.random.normal(noise_key, codes.shape)
    mean, std = head.predict(codes, steps_to_reward(model, windows.embeddings, windows.cell_inputs))
    return masked_mean(tempered_log_loss(windows.rewards[1:] - mean, std), (counts * ~is_first)[1:])
