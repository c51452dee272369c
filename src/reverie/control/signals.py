"""A run's observations, disturbances and actions as flat vectors, in the user's own order and units."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from reverie.core import Input, Step
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.observations import ObservationCodec, split_among
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.identification.signals import by_name, disturbances_of, outputs_of
from reverie.identification.state_space import StateSpace
from reverie.names import element_names, fold, some

Vector = Float[np.ndarray, " size"]


def why_not_a_plant(env_spec: EnvironmentSpec) -> str | None:
    if not env_spec.is_plain:
        return "observations that are plain numbers"
    return "continuous actions" if env_spec.action_codec.is_discrete.any() else None


class Signals:
    def __init__(self, env_spec: EnvironmentSpec, subject: str) -> None:
        codec, codecs, self.env_spec = env_spec.action_codec, env_spec.observation_codecs, env_spec
        if reason := why_not_a_plant(env_spec):
            raise ReverieError(f"{subject} needs {reason}. For this run, use policy.")
        self._outputs = [each for each in codecs if each.name not in env_spec.disturbances]
        self._disturbances = [each for each in codecs if each.name in env_spec.disturbances]
        self.outputs, self.disturbances = _labels(self._outputs), _labels(self._disturbances)
        self.actions = list(codec.names) or element_names("action", len(codec.low))
        self.half_range = np.where(codec.high > codec.low, (codec.high - codec.low) / 2, 1)
        self.output_places = self._places(outputs_of(env_spec.spec), self._outputs)
        """Where a world model has each output."""
        after_actions = len(self.actions) + self._places(disturbances_of(env_spec.spec), self._disturbances)
        self.input_places = np.concatenate([np.arange(len(self.actions)), after_actions])

    def adopt(self, model: StateSpace) -> StateSpace:
        """The same model, with its signals in the user's order and units."""
        outputs, inputs, units, codec = self.output_places, self.input_places, model.units, self.env_spec.action_codec
        rows, others = np.concatenate([np.arange(model.order), model.order + outputs]), len(self.disturbances)
        scale = np.pad(self.half_range, (0, others), constant_values=1)
        middle = np.pad((codec.low + codec.high) / 2, (0, others))
        units = units._replace(
            input_mean=units.input_mean[inputs] * scale + middle,
            input_std=units.input_std[inputs] * scale,
            input_range=units.input_range[:, inputs],
            output_mean=units.output_mean[outputs],
            output_std=units.output_std[outputs],
            output_range=units.output_range[:, outputs],
        )
        taps = np.column_stack([np.argsort(inputs)[model.taps[:, 0]], model.taps[:, 1]])
        weights = {"linear": model.linear[rows], "output": model.output[rows], "gains": model.gains[..., outputs]}
        return replace(model, units=units, taps=taps, noise=model.noise[outputs], **weights)

    def readings(self, observation: Any) -> Vector:
        """The outputs and then the disturbances. What is absent, or is no number, is NaN."""
        codecs = self.env_spec.observation_codecs
        if observation is None:
            return np.full(len(self.outputs) + len(self.disturbances), np.nan)
        if hasattr(observation, "keys") and any(each.name in observation for each in codecs):
            named = {each.name: observation.get(each.name) for each in codecs}
        elif isinstance(observation, Mapping) or (isinstance(observation, tuple) and len(codecs[0].path) > 1):
            named = self.env_spec.record(observation)
        else:
            values, size = np.array(observation, object).ravel(), len(self.outputs) + len(self.disturbances)
            if len(values) != size:
                raise ReverieError(
                    f"The observation is not the {size} values of {some(_labels(codecs), 12)}. "
                    "Give a dict of them, or one vector in that order."
                )
            named = split_among(codecs, values)
        return np.concatenate([_numbers(each, named[each.name]) for each in (*self._outputs, *self._disturbances)])

    def applied(self, action: Any) -> Vector:
        """A missing value is infinite, so that the controller rejects it."""
        if (values := self.env_spec.action_codec.values_of(action)) is None:
            raise ReverieError(f"applied is {action!r}. Give a number for each of {some(self.actions, 12)}.")
        return np.where(np.isnan(values), np.inf, values)

    def operating_point(self, observation: Any, action: Any) -> tuple[Vector, Vector]:
        """The outputs, and the actions followed by the disturbances."""
        if not np.isfinite(readings := self.readings(observation)).all():
            missing = np.array([*self.outputs, *self.disturbances])[~np.isfinite(readings)]
            raise ReverieError(f"The observation has no finite value of {some(missing)}. Give every one.")
        if (values := self.env_spec.action_codec.values_of(action)) is None or not np.isfinite(values).all():
            raise ReverieError(f"action is {action!r}. Give a finite number for each of {some(self.actions, 12)}.")
        outputs, disturbances = np.split(readings, [len(self.outputs)])
        return outputs, np.concatenate([values, disturbances])

    def held_steps(self, outputs: Vector, inputs: Vector, rows: int) -> Step:
        """One window in which nothing changes."""
        actions, disturbances = np.split(inputs, [len(self.actions)])
        codecs = [*self._outputs, *self._disturbances]
        named = split_among(codecs, np.tile(np.concatenate([outputs, disturbances]), (rows + 1, 1)))
        steps = self.env_spec.steps_of(Episode(observations=named, actions=np.tile(actions, (rows, 1))))
        return Step.from_columns({name: column[:, None] for name, column in steps.columns().items()})

    def places(self, option: str, name: Any, labels: Sequence[str]) -> list[int]:
        """A vector's name stands for all its values."""
        for matches in (str.__eq__, lambda a, b: fold(a) == fold(b), lambda a, b: a.rpartition("[")[0] == b):
            if found := [place for place, label in enumerate(labels) if matches(label, str(name))]:
                return found
        raise ReverieError(f"{option} names {name!r}. Choose from {some(map(repr, labels), 12) or 'nothing'}.")

    def _places(self, inputs: Sequence[Input], codecs: Sequence[ObservationCodec]) -> Int[np.ndarray, " size"]:
        named = self.env_spec.unpack(by_name(inputs, np.arange(sum(each.shape[0] for each in inputs))))
        return np.array([place for codec in codecs for place in named[codec.name]], int)


def _labels(codecs: Sequence[ObservationCodec]) -> list[str]:
    return [label for codec in codecs for label in element_names(codec.name, math.prod(codec.shape))]


def _numbers(codec: ObservationCodec, given: Any) -> Vector:
    size = math.prod(codec.shape)
    try:
        values = np.array(given, float).ravel()
    except (TypeError, ValueError):
        return np.full(size, np.nan)
    if given is not None and len(values) != size:
        raise ReverieError(f"Observation {codec.name!r} has {len(values)} values. Give {size}.")
    return np.broadcast_to(values, size)
