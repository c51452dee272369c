"""The heads' last layers: the examples that they learn from, and heads with many versions of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from reverie.core import Batch
from reverie.models.forecasting import beliefs_along
from reverie.models.world_model import Networks, WorldModel, merge_time
from reverie.nn.heads import NetworkHead, SampledHead
from reverie.settings import UncertaintySettings

LAST_LAYER = "doubt/last_layer"


class Examples(NamedTuple):
    hidden: Float[Array, "rows hidden"]
    targets: Float[Array, " rows"]
    counts: Bool[Array, " rows"]


def head_examples(model: WorldModel, batch: Batch, key: PRNGKeyArray) -> dict[str, Examples]:
    """From each row but a window's first. The members share the heads, so they take turns to give the features."""
    everyone = model.dynamics.all_features(beliefs_along(model, batch.steps, key))[:, 1:]
    steps, mask = merge_time(jax.tree.map(lambda each: each[1:], batch))
    rows = np.arange(len(mask))
    features = everyone.reshape(len(everyone), len(rows), -1)[rows % len(everyone), rows]
    heads = {
        "reward": (model.networks.reward, model.statistics.reward.scale(steps.taught_reward, key)),
        "continuation": (model.networks.continuation, 1.0 - steps.is_terminal),
    }
    return {
        name: Examples(head.network.hidden(features), targets, mask)
        for name, (head, targets) in heads.items()
        if isinstance(head, NetworkHead)
    }


def with_sampled_heads(
    networks: Networks, arrays: Mapping[str, Shaped[np.ndarray, "..."]], settings: UncertaintySettings
) -> Networks:
    """Those for which a checkpoint holds versions as the settings ask for them."""
    for name in ("reward", "continuation"):
        weights, biases = (
            arrays.get(f"{LAST_LAYER}/{settings.last_layer}/{name}/{key}") for key in ("weights", "biases")
        )
        if biases is not None and len(biases) == settings.last_layer_samples:
            head = SampledHead.of(getattr(networks, name), *jax.device_put((weights, biases)))
            networks = replace(networks, **{name: head})  # type: ignore[arg-type]
    return networks
