"""Settling what a training run is: a new description, or the stored one checked against this call."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reverie.core import Episode
from reverie.envs.adapter import Env
from reverie.envs.interface import Interface
from reverie.envs.logged import conformed
from reverie.envs.source import EnvSource
from reverie.errors import ReverieError
from reverie.presets import preset_named
from reverie.runs.description import Description
from reverie.settings import Settings
from reverie.settings.options import with_values
from reverie.training.environments import fitted_to
from reverie.training.origin import Origin, origin_of
from reverie.training.problem import check_resumes, check_same_interface, make_for, probe, refuse_differences, settled


@dataclass
class Request:
    """The arguments of one call to `train`, apart from its limits."""

    source: EnvSource
    observe: str
    preset: str
    seed: int
    options: Mapping[str, Any]
    data: Sequence[Episode] = ()
    origin: Origin | None = None
    first_env: Env | None = None
    """Made to describe the run, and then used for collecting."""

    def describe(self, stored: Description | None) -> Description:
        """Options that are not given keep their stored values."""
        preset, (kwargs, is_exact) = preset_named(self.preset), _as_json(self.source.kwargs)
        if stored:
            now = {"observe": self.observe, "preset": self.preset, "seed": self.seed, "env_kwargs": kwargs}
            check_resumes(
                stored,
                "environment",
                now | origin_of(self.origin) | {"env": self.source.id or stored.env_name},
                self.options,
            )
        if "cheap_rendering" in self.options and not self.source.suite_domain:
            raise ReverieError("cheap_rendering has no effect outside dm_control. Leave it out.")
        base, inherited = (stored.settings, {}) if stored else self.new_settings()
        early = with_values(base, {**inherited, **self.options})
        self.first_env = env = make_for(self.source, early, self.observe)
        interface = probe(env, early, self.observe)
        if self.origin and not stored:
            interface = self.origin.adopted_by(interface)
        settings = settled(None if stored else preset, base, interface, inherited, self.options)
        settings = fitted_to(env, self.source, settings, self.options, self.observe)
        settings = with_values(settings, {"action_repeat": interface.action_repeat})
        name = self.source.id or _name_of(env)
        if stored:
            refuse_differences({"env": stored.env_name}, {"env": name})
            check_same_interface(Interface.from_json(stored.interface), interface)
            return replace(stored, settings=settings)
        if self.origin:
            self.origin.check_offers(settings)
        for episode in self.data[:1]:
            conformed(interface, episode)
        return Description(
            name,
            self.source.id,
            kwargs,
            is_exact,
            self.observe,
            self.preset,
            self.seed,
            settings,
            interface.to_json(),
            init_from=self.origin.name if self.origin else None,
        )

    def new_settings(self) -> tuple[Settings, dict[str, Any]]:
        """The preset's, and those that follow from the weights or the logs that the run starts with."""
        preset = preset_named(self.preset)
        base = with_values(
            preset.settings, {"action_repeat": preset.published_repeats.get(self.source.suite_domain or "")}
        )
        if self.origin:
            return base, self.origin.settings(self.preset, self.options) | self.origin.policy_settings
        return base, {"action_repeat": self.data[0].action_repeat} if len(self.data) else {}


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
