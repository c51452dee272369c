"""An environment's spec, as probed from the environment or as a run stored it."""

from dataclasses import replace

from reverie.envs.adapter import Env
from reverie.envs.rendering.camera import rendering_of
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.frames import with_pictures_measured
from reverie.envs.spaces.results import environment_errors, reset_result
from reverie.runs.config import RunConfig, damaged_settings
from reverie.runs.folder import RunFolder
from reverie.settings import Settings
from reverie.setup.action_masks import with_mask, with_masks_and_turns
from reverie.setup.opening import refuse_differences


def make_for(source: EnvSource, settings: Settings, observe: str) -> Env:
    """An environment as training sees it."""
    source.look_through(settings.env.camera)
    return source.make(settings.env.image_size if observe == "pixels" else None, settings.env.cheap_rendering)


def probe(env: Env, settings: Settings, observe: str) -> EnvironmentSpec:
    frame = None
    if observe == "pixels" and env.render_mode != "human":
        with environment_errors("render"):
            env.reset(seed=0)
            frame = rendering_of(env)
    if observe == "state":
        env = with_pictures_measured(env)
    if observe == "state" and settings.env.point_clouds:
        with environment_errors("reset"):
            frame = reset_result(env.reset(seed=0))[0]
    env_spec = EnvironmentSpec.of_env(env, settings.env, frame, from_pixels=observe == "pixels")
    return with_masks_and_turns(env_spec, settings)


def env_spec_of(folder: RunFolder, config: RunConfig) -> EnvironmentSpec:
    try:
        # Format 1 marked a mask only for agents without a model.
        env_spec = with_mask(EnvironmentSpec.from_json(config.env_spec))
        if config.settings.learns_from == "logs" and "names" not in config.env_spec["actions"]:
            # It kept the names of a table's actions only among the reading options.
            names = tuple(config.reading.get("actions", ()))
            env_spec = replace(
                env_spec, action_codec=replace(env_spec.action_codec, logged_names=names, has_logged_bounds=True)
            )
    except (KeyError, TypeError, ValueError) as error:
        raise damaged_settings(folder.settings, error) from error
    return with_rest_action(env_spec, config.settings)


def with_rest_action(env_spec: EnvironmentSpec, settings: Settings) -> EnvironmentSpec:
    return replace(env_spec, action_codec=env_spec.action_codec.resting_at(settings.env.rest_action))


def check_same_env_spec(stored: EnvironmentSpec, found: EnvironmentSpec) -> None:
    stored, found = with_mask(stored), found.named_like(stored).timed_like(stored)
    if stored != found:
        before, now = stored.describe(), found.describe()
        refuse_differences(before, now)
        refuse_differences(stored.to_json(), replace(found, counts_repeats=stored.counts_repeats).to_json())
