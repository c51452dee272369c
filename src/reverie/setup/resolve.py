"""Resolving a run's settings from its preset, its recipe, the problem and the user's options."""

from collections.abc import Mapping
from typing import Any

from reverie.envs.spaces.env_spec import EnvironmentSpec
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
    if problem.has_discrete_actions and settings.actor_critic.policy_from == "replay":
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
