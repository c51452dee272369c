"""Resolving what a fit is: a new configuration measured from the logs, or the stored one checked against this call."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from reverie.datasets.conforming.analysis import are_noisy
from reverie.datasets.conforming.episodes import conform_episode, env_spec_of_logs, tables_of, with_angles
from reverie.datasets.options import Reading
from reverie.datasets.reading import LazyEpisodes, Recordings, read_data
from reverie.datasets.sources import is_in_memory
from reverie.envs.spaces.actions import ActionCodec
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.evaluation.holdout import choose_held_out, remove_held_out
from reverie.presets import preset_named
from reverie.runs.config import RunConfig
from reverie.settings import Settings
from reverie.settings.options import with_values
from reverie.setup.action_masks import with_logged_mask
from reverie.setup.opening import check_resumes, refuse_differences
from reverie.setup.resolve import apply_recipe, problem_of, resolve_settings
from reverie.text import is_text
from reverie.training.offline.identifying import why_unidentifiable, with_action_timing
from reverie.training.pretrained import Pretrained, pretrained_of


@dataclass(frozen=True)
class FitRequest:
    """The arguments of one call to `fit`, apart from its limits."""

    episodes: Sequence[Episode]
    preset: str
    recipe: str | None
    seed: int
    action_bounds: Any
    pretrained: Pretrained | None
    options: Mapping[str, Any]

    def describe(self, stored: RunConfig | None) -> RunConfig:
        if "rescan_seconds" in self.options and not isinstance(self.episodes, Recordings):
            raise ReverieError("rescan_seconds has no effect, as the episodes are not a folder's. Leave it out.")
        if stored:
            return self._resumed(stored)
        preset = preset_named(self.preset)
        base = replace(preset.settings, learns_from="logs")
        inherited = self.pretrained.settings(self.preset, self.options) if self.pretrained else {}
        env_settings = with_values(base, inherited | dict(self.options)).env
        known_order = self.pretrained.snapshot.env_spec.action_codec.names if self.pretrained else ()
        env_spec = env_spec_of_logs(self.episodes, env_settings, self.action_bounds, known_order)
        if self.action_bounds is None:
            env_spec = with_logged_mask(env_spec, self.episodes)
        if self.pretrained:
            env_spec = self.pretrained.adopted_by(env_spec)
        self._check_conforms(env_spec)
        problem = problem_of(env_spec, from_logs=True)
        if preset.choose(problem, inherited) != preset.choose(replace(problem, is_noisy=True), inherited):
            problem = replace(problem, is_noisy=are_noisy(*tables_of(env_spec, self.episodes)))
        recipe, base = apply_recipe(preset, self.recipe, base, problem, inherited, self.options)
        base = self.pretrained.with_forms(base, self.options) if self.pretrained else base
        settings = resolve_settings(self._identifying_if_asked(base, env_spec), env_spec, self.options)
        env_spec = with_action_timing(env_spec, (conform_episode(env_spec, each) for each in self.episodes))
        if self.pretrained:
            env_spec = replace(
                env_spec, actions_lead=env_spec.actions_lead or self.pretrained.snapshot.env_spec.actions_lead
            )
            self.pretrained.check_offers(settings)
        elif settings.model.cell == "direct" and settings.data.find_angles:
            env_spec = with_angles(env_spec, *tables_of(env_spec, self.episodes))
        held_out = choose_held_out(self.episodes, settings.data.holdout, self.seed)
        if not any(remove_held_out(held_out, episode) for episode in self.episodes):
            raise ReverieError("Every episode is the same as one that is held out. Give different ones, or holdout=0.")
        recordings = self.episodes if isinstance(self.episodes, Recordings) else None
        return RunConfig(
            env_name=", ".join(path.name for path in recordings.sources[:3]) if recordings else "logged episodes",
            env_id=None,
            env_kwargs={},
            env_kwargs_are_exact=True,
            observe="state",
            preset=self.preset,
            seed=self.seed,
            settings=with_values(settings, {"action_repeat": env_spec.action_repeat}),
            env_spec=env_spec.to_json(),
            reading=asdict(recordings.reading) if recordings else {},
            init_from=self.pretrained.name if self.pretrained else None,
            recipe=recipe,
        )

    def _identifying_if_asked(self, base: Settings, env_spec: EnvironmentSpec) -> Settings:
        """By default, no state-space model takes the place of one that the user has shaped."""
        asked, reason = with_values(base, self.options), why_unidentifiable(env_spec)
        if asked.model.members > 1 or asked.uncertainty.probes or asked.uncertainty.last_layer != "none":
            reason = "a state-space model has no ensemble, probes or sampled last layers"
        elif asked.loss.losses or asked.learning.freeze or asked.learning.init_parts:
            reason = "losses, freeze and init_parts are for the neural cell"
        if reason and (self.options.get("identify", "never") != "never" or "order" in self.options):
            raise ReverieError(f"No state-space model can be identified, as {reason}. Leave identify and order out.")
        return with_values(base, {"identify": "never"}) if reason or "cell" in self.options else base

    def _resumed(self, stored: RunConfig) -> RunConfig:
        """The stored bounds stay, even where new episodes pass them, as the weights depend on them."""
        arguments = {"preset": self.preset, "recipe": self.recipe or stored.recipe, "seed": self.seed}
        check_resumes(stored, "logs", arguments | pretrained_of(self.pretrained), self.options)
        env_spec, first = EnvironmentSpec.from_json(stored.env_spec), self.episodes[0]
        before: dict[str, Any] = {"observations": sorted(codec.name for codec in env_spec.observation_codecs)}
        given = (first.observations | first.disturbances).items()
        read = sorted(name for name, rows in given if env_spec.spec.texts or not is_text(rows))
        now: dict[str, Any] = {} if stored.init_from else {"observations": read}
        if isinstance(self.episodes, Recordings) and self.episodes.reading.actions and stored.reading.get("actions"):
            before["actions"], now["actions"] = list(stored.reading["actions"]), list(self.episodes.reading.actions)
        if isinstance(self.episodes, Recordings) and self.episodes.reading.dt and not env_spec.dt:
            before["dt"], now["dt"] = None, self.episodes.reading.dt
        if now.get("observations"):
            before["disturbances"], now["disturbances"] = sorted(env_spec.disturbances), sorted(first.disturbances)
        refuse_differences(before, now)
        if self.action_bounds is not None:
            found = env_spec_of_logs(self.episodes[:1], stored.settings.env, self.action_bounds)
            bounds = [{"actions": ActionCodec(each.action_codec.parts).describe()} for each in (env_spec, found)]
            refuse_differences(bounds[0], bounds[1])
        self._check_conforms(env_spec)
        return replace(stored, settings=resolve_settings(stored.settings, env_spec, self.options))

    def _check_conforms(self, env_spec: EnvironmentSpec) -> None:
        """Runs before anything is written. Episodes from a reader agree with each other, so one stands for all."""
        for number, episode in enumerate(self.episodes[:1] if isinstance(self.episodes, Recordings) else self.episodes):
            try:
                if episode.rewards is not None and not env_spec.has_rewards:
                    raise ReverieError("It has rewards, but this run learns none. Give rewards for all, or for none.")
                conform_episode(env_spec, episode)
            except ReverieError as error:
                raise ReverieError(f"Episode {number} does not fit. {error}") from error


def as_episodes(data: Any, reading: Reading | None = None) -> Sequence[Episode]:
    """From anything that `read_episodes` takes or gives, an episode, or episodes."""
    is_one = isinstance(data, str | LazyEpisodes) or is_in_memory(data) or not isinstance(data, Iterable)
    items = [data] if is_one else list(data)
    if items and all(isinstance(item, str | os.PathLike) or is_in_memory(item) for item in items):
        return read_data(items, reading)
    if reading and reading.given:
        raise ReverieError(
            f"{reading.given[0]} has no effect on episodes that are read already. Give it to read_episodes."
        )
    if isinstance(data, LazyEpisodes):
        return data
    if strays := [item for item in items if not isinstance(item, Episode)]:
        raise ReverieError(
            f"A {type(strays[0]).__name__} is not an episode. Give a path, a DataFrame, what read_episodes returns, "
            "or a list of reverie.Episode."
        )
    if not (episodes := [episode for episode in items if len(episode)]):
        raise ReverieError("There is no episode with a whole step to learn from. Give at least two rows.")
    return episodes
