"""Resolving what a run is: its settings and its environment's spec, checked against the stored ones."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from reverie.envs.adapter import Env
from reverie.envs.rendering.camera import rendering_of
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.frames import with_pictures_measured
from reverie.envs.spaces.results import environment_errors, reset_result
from reverie.errors import ReverieError
from reverie.presets import MODEL_SIZES, Preset
from reverie.runs.config import RunConfig, damaged_settings
from reverie.runs.folder import RunFolder
from reverie.settings import Settings
from reverie.settings.declaring import Problem
from reverie.settings.options import OPTIONS, check_consistent, checked_choice, values_of, with_values
from reverie.settings.shares import on_mesh
from reverie.setup.action_masks import check_can_play, with_mask, with_rules
from reverie.setup.budget import Budget
from reverie.setup.code import with_code

if TYPE_CHECKING:
    from reverie.distributed.process_group import ProcessGroup


def problem_of(env_spec: EnvironmentSpec, from_logs: bool = False) -> Problem:
    inputs, controls = env_spec.spec.predicted, env_spec.spec.controls
    pictures = [each for each in inputs if each.kind == "image"]
    return Problem(
        vector_size=sum(each.shape[0] for each in inputs if each.kind != "image"),
        has_pictures=bool(pictures),
        has_camera=any(each.picture for each in env_spec.observation_codecs),
        has_colour=any(each.shape[-1] > 1 for each in pictures),
        has_rewards=env_spec.has_rewards,
        continuous_actions=controls.continuous,
        has_discrete_actions=bool(controls.choices),
        players=env_spec.players,
        from_logs=from_logs,
    )


def apply_recipe(
    preset: Preset,
    recipe: str | None,
    base: Settings,
    problem: Problem,
    inherited: Mapping[str, Any],
    options: Mapping[str, Any],
) -> tuple[str, Settings]:
    """For a new run: the recipe's name, and its settings under those that come with the weights of another run."""
    if recipe is None:
        recipe = preset.choose(problem, dict(inherited))
    else:
        checked_choice("recipe", recipe, tuple(preset.recipes))
        if "cell" in inherited and (inherited["cell"] == "direct") != (preset.recipes[recipe].get("cell") == "direct"):
            raise ReverieError(
                f"The recipe {recipe} does not suit the {inherited['cell']} cell of init_from. Leave recipe out."
            )
        inherited = {name: value for name, value in inherited.items() if name != "policy_from"}
    sizes = MODEL_SIZES.get(with_values(base, {**inherited, **options}).model.model_size, {})
    return recipe, with_values(base, {**preset.recipes[recipe], **sizes, **inherited})


def resolve_settings(base: Settings, env_spec: EnvironmentSpec, options: Mapping[str, Any]) -> Settings:
    """The settings with the user's options, checked against each other and against the problem."""
    if options.get("disagreement_weight"):
        # The policy knows nothing of the weight, so it would otherwise change no training episode.
        base = with_values(base, {"collect_with_planner": True})
    settings, problem = with_values(base, options), problem_of(env_spec)
    if settings.model.cell == "transformer" and not settings.model.context:
        settings = with_values(settings, {"context": settings.learning.window})
    check_consistent(settings, options, problem)
    if settings.learning.uses_optax:
        # Making a run's environment again needs this module, and must not wait for JAX.
        from reverie.optim.optax_rules import check_rule

        check_rule(settings.learning.optimiser, settings.learning.optimiser_kwargs.text)
    if problem.has_discrete_actions and settings.behaviour.policy_from == "replay":
        raise ReverieError("Only continuous actions are learned from replay. Set policy_from to imagination.")
    check_can_play(settings, env_spec)
    if problem.has_pictures:
        if "state" in (settings.trial.actor_input, settings.trial.critic_input):
            raise ReverieError(
                "An agent that sees pictures has no state to read. Let its actor and critics read the belief."
            )
        if settings.model.cell == "direct":
            raise ReverieError("The direct cell cannot read pictures. Choose the cell rssm.")
        if settings.model.networks == "planet" and settings.env.image_size != 64:
            raise ReverieError("PlaNet's networks take frames of 64 pixels. Set image_size to 64.")
    if "encoder" in options and len(settings.env.point_clouds) == len(env_spec.spec.predicted):
        raise ReverieError("encoder has no effect, as point clouds keep their own. Leave it out.")
    return settings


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
    """Rank 0 holds the folder. The other processes find in it what rank 0 has written."""

    def checked(stored: RunConfig | None) -> RunConfig:
        config = describe(stored)
        config = replace(config, settings=with_code(config.settings, folder.permission))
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
    if not stored or config.to_json() != stored.to_json():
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
