"""Settling what a run is: its settings and its interface, checked against the stored ones."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from reverie.core import Controls
from reverie.envs.adapter import Env
from reverie.envs.errors import environment_errors
from reverie.envs.rendering.camera import rendering_of
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.measuring import with_pictures_measured
from reverie.envs.spaces.results import reset_result
from reverie.errors import ReverieError
from reverie.presets import MODEL_SIZES, Preset
from reverie.runs.config import RunConfig, damaged_settings
from reverie.runs.folder import RunFolder
from reverie.settings import Settings
from reverie.settings.consistency import (
    FRAME_OPTIONS,
    IMAGINATION_OPTIONS,
    LATENT_OPTIONS,
    REPLAY_OPTIONS,
    REWARD_OPTIONS,
    check_consistent,
)
from reverie.settings.options import OPTIONS, values_of, with_values
from reverie.settings.shares import on_mesh
from reverie.setup.action_masks import check_can_play, with_mask, with_rules
from reverie.setup.budget import Budget

if TYPE_CHECKING:
    from reverie.distributed.process_group import ProcessGroup

_MOST_READINGS = 256


def resolve_settings(
    preset: Preset | None,
    base: Settings,
    env_spec: EnvironmentSpec,
    inherited: Mapping[str, Any],
    options: Mapping[str, Any],
) -> Settings:
    """The preset's changes for this kind of problem, then those from another run, then the user's; all checked."""
    inputs, given = env_spec.spec.predicted, {**inherited, **options}
    if preset:
        given = MODEL_SIZES.get(with_values(base, given).model.model_size, {}) | given
    pictures = [each for each in inputs if each.kind == "image"]
    has_pictures = bool(pictures)
    if preset:
        are_few = not has_pictures and sum(each.shape[0] for each in inputs) <= _MOST_READINGS
        asks_for_latent = any(name in options for name in LATENT_OPTIONS)
        as_readings = given["cell"] == "direct" if "cell" in given else are_few and not asks_for_latent
        from_logs = base.learns_from == "logs"
        from_replay = _learns_from_replay(env_spec.spec.controls, from_logs, given)
        for changes, applies in [
            (preset.for_readings, as_readings),
            (preset.for_imagined_latents, not (as_readings or from_replay or from_logs)),
            (preset.for_replay, from_replay),
            (preset.for_replayed_readings, as_readings and from_replay),
            (preset.for_pictures, has_pictures),
            (preset.for_turns, env_spec.players > 1),
            (preset.for_logs, from_logs),
            (preset.for_logged_readings, as_readings and from_logs),
        ]:
            base = with_values(base, changes if applies else {})
    if options.get("disagreement_weight") and base.agent != "planet":
        # The policy knows nothing of the weight, so it would otherwise change no training episode.
        base = with_values(base, {"collect_with_planner": True})
    settings = with_values(base, given)
    if settings.model.cell == "transformer" and not settings.model.context:
        settings = with_values(settings, {"context": settings.learning.window})
    check_consistent(settings, options)
    if settings.learning.uses_optax:
        # Making a run's environment again needs this module, and must not wait for JAX.
        from reverie.optim.optax_rules import check_rule

        check_rule(settings.learning.optimiser, settings.learning.optimiser_kwargs.text)
    for names, have_effect, reason in [
        (("image_size", "balance_pixels", *FRAME_OPTIONS), has_pictures, "no picture is observed"),
        (("frame_shift",), any(each.picture for each in env_spec.observation_codecs), "no picture is observed"),
        (("balance_colours",), any(each.shape[-1] > 1 for each in pictures), "the pictures are grey"),
        (REWARD_OPTIONS, env_spec.has_rewards, "the logs have no rewards"),
    ]:
        for name in options:
            if name in names and not have_effect:
                raise ReverieError(f"{name} has no effect, as {reason}. Leave it out.")
    if env_spec.spec.controls.choices and settings.behaviour.policy_from == "replay":
        raise ReverieError("Only continuous actions are learned from replay. Set policy_from to imagination.")
    check_can_play(settings, env_spec, options)
    if has_pictures and "state" in (settings.trial.actor_input, settings.trial.critic_input):
        raise ReverieError(
            "An agent that sees pictures has no state to read. Let its actor and critics read the belief."
        )
    if has_pictures and settings.model.cell == "direct":
        raise ReverieError("The direct cell cannot read pictures. Choose the cell rssm.")
    if has_pictures and settings.model.networks == "planet" and settings.env.image_size != 64:
        raise ReverieError("PlaNet's networks take frames of 64 pixels. Set image_size to 64.")
    return settings


def _learns_from_replay(controls: Controls, from_logs: bool, given: Mapping[str, Any]) -> bool:
    """Imagination needs less data, but with several actuators the policy finds and exploits the model's errors."""
    if "policy_from" in given:
        return bool(given["policy_from"] == "replay")
    if from_logs or controls.choices or given.keys() & IMAGINATION_OPTIONS:
        return False
    return controls.continuous > 1 or bool(given.keys() & REPLAY_OPTIONS)


def check_resumes(
    stored: RunConfig, learns_from: str, arguments: Mapping[str, Any], options: Mapping[str, Any]
) -> None:
    if stored.settings.learns_from != learns_from:
        maker = "fit" if stored.settings.learns_from == "logs" else "train"
        raise ReverieError(f"This run was made by {maker}. Choose another out, and start from this one with init_from.")
    given = values_of(with_values(stored.settings, options))
    fixed = {name: given[name] for name in options if OPTIONS[name].fixed and (name != "context" or given[name])}
    refuse_differences(stored.to_json() | values_of(stored.settings), {**arguments, **fixed})


def open_run(
    folder: RunFolder,
    cleanup: contextlib.ExitStack,
    describe: Callable[[RunConfig | None], RunConfig],
    budget: Budget,
    process_group: "ProcessGroup",
) -> RunConfig:
    """The leader holds the folder. The others find in it what the leader has written."""

    def checked(stored: RunConfig | None) -> RunConfig:
        config = describe(stored)
        _check_learning(config, stored is not None, budget)
        on_mesh(config.settings, process_group.mesh)
        return config

    with process_group.rank_zero_first():
        if process_group.is_rank_zero:
            config = _opened(folder, cleanup, checked)
        elif folder.settings.is_file():
            config = checked(RunConfig.read(folder.settings))
        else:
            raise ReverieError(f"Process 0 did not start its run in {folder.path}. Give an out that all can reach.")
    process_group.check_agrees("settings or limits", (config.to_json(), budget.steps, budget.updates))
    return config


def _opened(
    folder: RunFolder, cleanup: contextlib.ExitStack, describe: Callable[[RunConfig | None], RunConfig]
) -> RunConfig:
    """A mistake in the call is found before a new folder is made, and an old one is read only under its lock."""
    is_resumed = folder.settings.exists()
    if is_resumed:
        cleanup.enter_context(folder.locked())
    stored = RunConfig.read(folder.settings) if is_resumed else None
    config = describe(stored)
    if not is_resumed:
        cleanup.enter_context(folder.locked())
        folder.check_is_unused()
    if config != stored:
        config.write(folder.settings)
    return config


def _check_learning(config: RunConfig, is_resumed: bool, budget: Budget) -> None:
    learning = config.settings.learning
    if learning.rate_schedule != "constant" and not budget.has_limit:
        raise ReverieError("rate_schedule needs an end to fall towards. Give the run a limit, such as minutes.")
    if learning.init_parts and not config.init_from:
        raise ReverieError("init_parts has no effect without a run to take them from. Give init_from.")
    given = (learning.init_parts or learning.freeze) if config.init_from else ()
    if not is_resumed and (random := sorted(set(learning.freeze) - set(given))):
        raise ReverieError(
            f"freeze would keep the {random[0]} as random as it starts. Take it from another run with init_from, "
            "or freeze it when this run is resumed."
        )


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
    return with_rules(env_spec, settings)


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
    return resting(env_spec, config.settings)


def resting(env_spec: EnvironmentSpec, settings: Settings) -> EnvironmentSpec:
    return replace(env_spec, action_codec=env_spec.action_codec.resting_at(settings.env.rest_action))


def check_same_env_spec(stored: EnvironmentSpec, found: EnvironmentSpec) -> None:
    stored, found = with_mask(stored), found.named_like(stored).timed_like(stored)
    if stored != found:
        before, now = stored.describe(), found.describe()
        refuse_differences(before, now)
        refuse_differences(stored.to_json(), replace(found, counts_repeats=stored.counts_repeats).to_json())


def refuse_differences(
    before: Mapping[str, Any],
    now: Mapping[str, Any],
    other: str = "the stored run",
    remedy: str = "Change it back, or train in another out.",
) -> None:
    changes = [
        f"{name} was {before.get(name)!r} and is now {value!r}"
        for name, value in now.items()
        if before.get(name) != value
    ]
    if changes:
        raise ReverieError(f"This differs from {other}: {'; '.join(changes)}. {remedy}")
