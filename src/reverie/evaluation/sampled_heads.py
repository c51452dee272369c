"""Drawing versions of the last layers of an agent's heads, on the features of what it has learned from."""

from typing import Any

import jax
import numpy as np

from reverie.inference.snapshot import Snapshot
from reverie.models.last_layers import LAST_LAYER
from reverie.replay.loaders import Loader
from reverie.runtime import compiled
from reverie.runtime.averaging import Arrays
from reverie.seeding import generator_for, key_for
from reverie.uncertainty.layer import sample_last_layer

_MOST_ROWS = 8192


def last_layers_of(snapshot: Snapshot, loader: Loader) -> Arrays:
    """The rows are about as many as replay holds, up to a limit, as their number sets how sure the layers are."""
    agent, seed, uncertainty = snapshot.agent, snapshot.config.seed, snapshot.agent.settings.uncertainty
    examples, left = list[Any](), min(sum(loader.lengths), _MOST_ROWS)
    while left > 0:
        with loader.without_eventful_windows():
            batch = loader.sample(generator_for(seed, "last layer", len(examples)))
        examples.append(jax.device_get(compiled.head_examples(agent, snapshot.state, batch, key_for(seed, "heads"))))
        left -= batch.mask[1:].sum()
    arrays = {}
    for name, (hidden, targets, counts) in jax.tree.map(lambda *each: np.concatenate(each), *examples).items():
        is_chance = name == "continuation"
        if is_chance and targets[counts].all():
            continue
        layer = getattr(agent.world_model(snapshot.state).networks, name).network.output
        # Two classes whose logits differ by the head's one.
        start = [np.asarray(each) * ([-0.5, 0.5] if is_chance else 1) for each in (layer.weight, layer.bias)]
        drawn = sample_last_layer(
            hidden[counts],
            targets[counts],
            kind="classification" if is_chance else "regression",
            method=uncertainty.last_layer,  # type: ignore[arg-type]
            samples=uncertainty.last_layer_samples,
            seed=seed,
            start=None if uncertainty.last_layer in ("bootstrap", "variational") else (start[0], start[1]),
        )
        for key, values in (("weights", drawn.weights), ("biases", drawn.biases)):
            values = values[..., 1] - values[..., 0] if is_chance else values
            arrays[f"{LAST_LAYER}/{uncertainty.last_layer}/{name}/{key}"] = np.ascontiguousarray(values.T, np.float32)
    return arrays
