"""A world model's filter and its forecast of one row, as one pure function of named arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Shaped

from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.errors import ReverieError
from reverie.export import actions, observations
from reverie.export.ports import Arrays, Graph, Port
from reverie.models.world_model import WorldModel
from reverie.ops.transforms import select_rows


@dataclass(frozen=True, eq=False)
class ModelGraph(Graph):
    model: WorldModel
    env_spec: EnvironmentSpec

    def __post_init__(self) -> None:
        if not self.env_spec.is_plain or self.env_spec.tasks:
            raise ReverieError("Only a model of plain numbers, without tasks, can be exported. Use agent.predict.")

    @cached_property
    def inputs(self) -> list[Port]:
        codec = self.env_spec.action_codec
        action = Port("action", codec.shape, "float32", f"Taken at this row: {codec.describe()}", names=codec.names)
        return [
            *map(observations.port_of, self.env_spec.observation_codecs),
            action,
            Port("is_measured", (), "bool", "False in a free simulation, where only the disturbances are read"),
            Port("carry", self._carry_shape, "float32", "Zeros at the first row, then the last next_carry"),
        ]

    @cached_property
    def outputs(self) -> list[Port]:
        ports = map(observations.port_of, self._predicted)
        forecasts = [replace(port, name=f"next_{port.name}", meaning="The forecast of the next row") for port in ports]
        return [*forecasts, Port("next_carry", self._carry_shape, "float32", "The carry for the next row")]

    def step(self, inputs: Arrays) -> dict[str, Shaped[Array, "..."]]:
        model, env_spec, cell, codec = self.model, self.env_spec, self.model.dynamics, self.env_spec.action_codec
        still, first = jnp.zeros((1, cell.latent_size)), self._first_carry()
        has_started, prior = ravel_pytree(first)[1](inputs["carry"])
        prior = select_rows(has_started > 0, prior, first[1])
        given = {
            each.name: inputs[observations.port_of(each).name].reshape(1, -1) for each in env_spec.observation_codecs
        }
        embedding = model.embed(model.scale(env_spec.pack(given, jnp.concatenate), jax.random.key(0)))
        if measured := sum(each.shape[0] for each in env_spec.spec.inputs if each.name in env_spec.spec.disturbances):
            latest = jnp.where(
                jnp.isfinite(embedding[:, -measured:]), embedding[:, -measured:], prior.memory[:, -measured:]
            )
            prior = prior._replace(memory=jnp.concatenate([prior.memory[:, :-measured], latest], -1))
        is_measured = inputs["is_measured"] & jnp.all(jnp.isfinite(embedding))
        belief = select_rows(is_measured[None], cell.correct(prior, embedding, still), prior)

        values = [inputs["action"].reshape(-1)[place : place + 1] for place in range(len(codec.low))]
        continuous, discrete = (
            jnp.concatenate([jnp.zeros(0), *(values[place] - low[place] for place in np.flatnonzero(chosen))])
            for chosen, low in ((~codec.is_discrete, 0 * codec.low), (codec.is_discrete, codec.low))
        )
        prior = cell.predict(belief, actions.to_agent(codec, continuous, discrete)[None], still)
        means = {name: each.mean(axis=0)[0] for name, each in model.observations(cell.all_features(prior)).items()}
        named = env_spec.unpack(means)
        forecasts = zip(self.outputs, self._predicted, strict=False)
        outputs = {port.name: named[codec.name].reshape(port.shape) for port, codec in forecasts}
        return outputs | {"next_carry": ravel_pytree((jnp.ones(1), prior))[0]}

    @property
    def _predicted(self) -> list[Any]:
        return [each for each in self.env_spec.observation_codecs if each.name not in self.env_spec.disturbances]

    def _first_carry(self) -> tuple[Array, Any]:
        cell = self.model.dynamics
        no_action = jnp.zeros((1, self.env_spec.spec.action_size))
        return jnp.zeros(1), cell.predict(cell.initial(1), no_action, jnp.zeros((1, cell.latent_size)))
