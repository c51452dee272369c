"""Resolving a run's settings from its preset, its recipe, the problem and the user's options."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reverie.datasets.word_vectors import WordVectors
from reverie.envs.adapter import Env
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.stepping.batch import check_can_be_recorded
from reverie.envs.vector import Vector
from reverie.errors import ReverieError
from reverie.presets import MODEL_SIZES, Preset
from reverie.settings import Settings
from reverie.settings.declaring import Problem
from reverie.settings.options import check_consistent, checked_choice, with_values
from reverie.setup.action_masks import check_can_play


def problem_of(env_spec: EnvironmentSpec, from_logs: bool = False) -> Problem:
    inputs, controls = env_spec.spec.predicted, env_spec.spec.controls
    pictures = [each for each in inputs if each.kind == "image"]
    return Problem(
        vector_size=sum(each.shape[0] for each in inputs if each.kind != "image"),
        has_pictures=bool(pictures),
        has_camera=any(each.picture for each in env_spec.observation_codecs),
        has_colour=any(each.shape[-1] > 1 for each in pictures),
        has_text=bool(env_spec.spec.texts),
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
    asked = with_values(base, {**inherited, **options})
    sizes = MODEL_SIZES.get(asked.model.model_size, {})
    if asked.text.word_vectors:
        sizes = sizes | {"word_size": WordVectors(asked.text.word_vectors).size}
    changes = preset.recipes[recipe]
    return recipe, with_values(base, {**changes, **preset.rule(problem, changes), **sizes, **inherited})


def with_state_space(settings: Settings, text: str) -> Settings:
    """A training window must outlast the rows that the filter needs to start, and a plan the dead time."""
    # Making a run's environment again needs this module, and must not wait for SciPy.
    from reverie.identification.state_space import from_json

    model = from_json(text)
    window, horizon = max(settings.learning.window, model.starting_rows + 16), model.longest_delay + 10
    changes = {"window": window, "horizon": max(settings.planner.horizon, horizon)}
    return replace(with_values(settings, changes), state_space=text)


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
    check_can_play(settings, env_spec)
    if problem.has_text:
        settings = _for_text(settings)
    elif options.get("text_length"):
        raise ReverieError("text_length has no effect, as no text is observed. Leave it out.")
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
        raise ReverieError("encoder has no effect, as point clouds and texts keep their own. Leave it out.")
    return settings


def _for_text(settings: Settings) -> Settings:
    if settings.has_model and settings.model.cell == "direct":
        raise ReverieError("The direct cell cannot read text. Choose the cell rssm, or set text_length to 0.")
    if "state" in (settings.trial.actor_input, settings.trial.critic_input):
        raise ReverieError("An agent that reads text has no state to read. Let its actor and critics read the belief.")
    if not settings.text.word_vectors:
        return settings
    file = WordVectors(settings.text.word_vectors)
    if file.size != settings.text.word_size:
        raise ReverieError(
            f"{file.path} has vectors of {file.size} numbers, and this run's word_size is {settings.text.word_size}. "
            "Give a file of that size, or start a new run without word_size or init_from."
        )
    return with_values(settings, {"word_vectors": file.path})


def fitted_to(env: Env, source: EnvSource, settings: Settings, options: Mapping[str, Any], observe: str) -> Settings:
    """An instance or a vector environment decides `envs` and `workers`. Options that ask otherwise are refused."""
    workers = options.get("workers") or 0
    if isinstance(env, Vector) and settings.env.hardware:
        raise ReverieError("hardware is one copy, and a vector environment has several. Pass the copy itself.")
    if options.get("rest_action") and not (settings.env.max_action_change or is_real(env, source, settings)):
        raise ReverieError("rest_action has no effect on simulated copies. For a real plant, set hardware.")
    if isinstance(env, Vector):
        check_can_be_recorded(env, from_pixels=observe == "pixels")
        if options.get("envs") not in (None, env.size):
            raise ReverieError(f"envs is {options['envs']}, but the vector environment has {env.size}. Leave envs out.")
        if workers:
            raise ReverieError(
                "workers cannot split a vector environment. Leave it out, or pass a function that makes one copy."
            )
        return with_values(settings, {"envs": env.size, "workers": 0})
    if source.is_instance:
        if options.get("envs") not in (None, 1):
            raise ReverieError("One environment cannot be several envs. Pass its id, class or a function.")
        if workers:
            raise ReverieError("An instance cannot move to workers. Pass its id, class or a function.")
        return with_values(settings, {"envs": 1, "workers": 0})
    if settings.env.hardware:
        if options.get("envs") not in (None, 1) or workers:
            raise ReverieError("hardware is one copy, in this process. Leave envs and workers out, or turn it off.")
        return with_values(settings, {"envs": 1, "workers": 0})
    if workers > settings.env.envs:
        raise ReverieError(f"workers ({workers}) exceeds envs ({settings.env.envs}). Raise envs, or lower workers.")
    return settings


def is_real(env: Env, source: EnvSource, settings: Settings) -> bool:
    is_instance = source.is_instance and settings.env.hardware is None
    return (settings.is_real or is_instance) and not isinstance(env, Vector)
