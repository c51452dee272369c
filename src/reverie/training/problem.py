"""Settling what a run is: a new description, or the stored one checked against this call."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from reverie.envs.adapter import Env
from reverie.envs.blame import blaming_the_environment
from reverie.envs.interface import Interface
from reverie.envs.measuring import with_pictures_measured
from reverie.envs.results import newest_frame
from reverie.envs.source import EnvSource
from reverie.errors import ReverieError
from reverie.presets import preset_named
from reverie.runs.description import Description, damaged_settings
from reverie.runs.folder import RunFolder
from reverie.settings import Settings
from reverie.settings.consistency import check_consistent
from reverie.settings.options import OPTIONS, values_of, with_values
from reverie.training.environments import fitted_to


@dataclass(frozen=True)
class Request:
    """The arguments of one call to `train`, apart from its limits."""

    source: EnvSource
    observe: str
    preset: str
    seed: int
    options: Mapping[str, Any]

    def settings(self, stored: Description | None) -> Settings:
        """Options that are not given keep their stored values."""
        preset = preset_named(self.preset)
        if stored:
            self._check_resumes(stored)
            base = stored.settings
        else:
            base = with_values(
                preset.settings, {"action_repeat": preset.published_repeats.get(self.source.suite_domain or "")}
            )
        settings = with_values(base, self.options)
        if "cheap_rendering" in self.options and not self.source.suite_domain:
            raise ReverieError("cheap_rendering has no effect outside dm_control. Leave it out.")
        check_consistent(settings, self.options)
        return settings

    def describe(self, env: Env, settings: Settings, stored: Description | None) -> Description:
        settings = fitted_to(env, self.source, settings, self.options, self.observe)
        interface = probe(env, settings, self.observe)
        has_pictures = any(sensor.picture for sensor in interface.sensors)
        for name in ("image_size", "blur"):
            if name in self.options and not has_pictures:
                raise ReverieError(f"{name} has no effect, as no picture is observed. Leave it out.")
        if has_pictures and settings.model.networks == "planet" and settings.env.image_size != 64:
            raise ReverieError("PlaNet's networks take frames of 64 pixels. Set image_size to 64.")
        kwargs, is_exact = _as_json(self.source.kwargs)
        description = Description(
            env_name=self.source.id or _name_of(env),
            env_id=self.source.id,
            env_kwargs_are_exact=is_exact,
            env_kwargs=kwargs,
            observe=self.observe,
            preset=self.preset,
            seed=self.seed,
            settings=with_values(settings, {"action_repeat": interface.action_repeat}),
            interface=interface.to_json(),
        )
        if stored is None:
            return description
        _refuse_differences({"env": stored.env_name}, {"env": description.env_name})
        check_same_interface(Interface.from_json(stored.interface), interface)
        return replace(stored, settings=description.settings)

    def _check_resumes(self, stored: Description) -> None:
        given = values_of(with_values(stored.settings, self.options))
        fixed = {name: given[name] for name in self.options if OPTIONS[name].fixed}
        now = {"observe": self.observe, "preset": self.preset, "seed": self.seed} | fixed
        now |= {"env": self.source.id or stored.env_name, "env_kwargs": _as_json(self.source.kwargs)[0]}
        _refuse_differences(stored.to_json() | values_of(stored.settings), now)


def make_for(source: EnvSource, settings: Settings, observe: str) -> Env:
    """An environment as training sees it."""
    return source.make(settings.env.image_size if observe == "pixels" else None, settings.env.cheap_rendering)


def probe(env: Env, settings: Settings, observe: str) -> Interface:
    frame = None
    if observe == "pixels" and env.render_mode != "human":
        with blaming_the_environment("render"):
            env.reset(seed=0)
            frame = newest_frame(env.render())
    if observe == "state":
        env = with_pictures_measured(env)
    return Interface.of_env(env, settings.env, frame, from_pixels=observe == "pixels")


def interface_of(folder: RunFolder, description: Description) -> Interface:
    try:
        return Interface.from_json(description.interface)
    except (KeyError, TypeError, ValueError) as error:
        raise damaged_settings(folder.settings, error) from error


def check_same_interface(stored: Interface, found: Interface) -> None:
    if stored != found:
        before, now = stored.describe(), found.describe()
        _refuse_differences(before, now)
        _refuse_differences(stored.to_json(), found.to_json())


def _refuse_differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    changes = [
        f"{name} was {before[name]!r} and is now {value!r}" for name, value in now.items() if before[name] != value
    ]
    if changes:
        raise ReverieError(
            f"This differs from the stored run: {'; '.join(changes)}. Change it back, or train in another out."
        )


def _name_of(env: Env) -> str:
    return env.spec.id if env.spec else type(env.unwrapped).__name__


def _as_json(kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """The keywords as JSON holds them, and whether that is all there is to them."""
    lost = []

    def stand_in(value: Any) -> Any:
        is_array = hasattr(value, "tolist")
        if not is_array or value.ndim:
            lost.append(value)
        return value.tolist() if is_array else f"<{type(value).__name__}>"

    return json.loads(json.dumps(kwargs, default=stand_in, skipkeys=True)), not lost
