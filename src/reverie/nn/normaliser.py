"""All observations as one scaled vector, for agents that have no model."""

import math
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from reverie.core import PLAYER, Input, Spec
from reverie.nn.frame_scaler import FrameScaler
from reverie.nn.naming import static, stored
from reverie.nn.scalers import Scaler, Standardiser, Unscaled
from reverie.settings import ModelSettings

Observations = dict[str, Shaped[Array, "..."]]


class Normaliser(eqx.Module):
    """They leave out whose turn it is, so that every seat is played alike. The words of any texts come last."""

    scalers: dict[str, Scaler] = stored("observations")
    inputs: tuple[Input, ...] = static()
    size: int = static()

    @staticmethod
    def empty(spec: Spec, settings: ModelSettings, standardise: bool = True) -> "Normaliser":
        seen = (each for each in spec.inputs if each.name != PLAYER or spec.players == 1)
        inputs = tuple(sorted(seen, key=lambda each: each.kind == "text"))
        scalers: dict[str, Scaler] = {}
        size = 0
        for each in inputs:
            if each.kind == "image":
                scalers[each.name] = frames = FrameScaler.empty(each.shape, settings)
                size += frames.moments.mean.size
            else:
                scalers[each.name] = (
                    Standardiser.empty(each.shape) if standardise and each.kind != "text" else Unscaled()
                )
                size += math.prod(each.shape)
        return Normaliser(scalers, inputs, size)

    def updated(self, observations: Observations, mask: Bool[Array, "*batch"]) -> "Normaliser":
        rows = self._as_rows(observations)
        return replace(self, scalers={name: self.scalers[name].updated(rows[name], mask.ravel()) for name in rows})

    def __call__(self, observations: Observations) -> Float[Array, "*batch size"]:
        first, rows = self.inputs[0], self._as_rows(observations)
        leading = observations[first.name].shape[: -len(first.shape)]
        scaled = [self.scalers[name].scale(each, jax.random.key(0)) for name, each in rows.items()]
        return jnp.concatenate([each.reshape(*leading, -1) for each in scaled], axis=-1)

    def _as_rows(self, observations: Observations) -> Observations:
        return {each.name: jnp.reshape(observations[each.name], (-1, *each.shape)) for each in self.inputs}
