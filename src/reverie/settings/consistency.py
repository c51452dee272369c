"""Refusing settings that contradict each other, and options that would have no effect."""

from collections.abc import Collection, Iterator

from reverie.errors import ReverieError
from reverie.settings.groups import Settings
from reverie.settings.options import OPTIONS, values_of

LATENT_OPTIONS = (
    *("latent_size", "observation_weight", "free_nats", "posterior_pull", "global_prior", "overshoot"),
    "contrastive_weight",
)
FRAME_OPTIONS = ("frame_detail", "coarse_emphasis", "balance_colours")
IMAGINATION_OPTIONS = ("return_lambda", "actor_gradient", "imagined_rollouts", "imagined_steps")
REPLAY_OPTIONS = ("lessons", "lesson_size", "return_steps", "steady_return_steps", "value_weight")
REWARD_OPTIONS = (
    *("reward_weight", "overshoot_reward_weight", "eventful_share", "ranking_weight", "gate_gradients"),
    *("last_layer", "reward_doubt_weight"),
    *(name for name, option in OPTIONS.items() if option.group == "behaviour"),
)
TRIAL_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.group == "trial")
_SAC_OPTIONS = ("discount", "lessons", "lesson_size", "return_steps", "behaviour_learning_rate")
MODEL_FREE_OPTIONS = {
    agent: tuple(name for name, option in OPTIONS.items() if option.group == agent)
    for agent in ("on_policy", "rainbow")
}
_BORROWED_OPTIONS = {
    "on_policy": ("return_lambda", "memory_size", "window"),
    "rainbow": ("return_steps", "batch_size", "batch_per", "updates_per_decision", "replay_megabytes"),
}
_COMMON_OPTIONS = (
    *(name for name, option in OPTIONS.items() if option.group in ("env", "run")),
    *("hidden_size", "discount", "planner", "optimiser", "optimiser_kwargs", "learning_rate", "rate_halves_after"),
    *("rate_warmup", "rate_schedule", "least_rate_share", "averaged_share", "adam_epsilon", "clip_norm"),
    *FRAME_OPTIONS,
)
FITTING_OPTIONS = ("holdout", "find_angles", "rescan_seconds")
COLLECTING_OPTIONS = (
    *("envs", "hardware", "workers", "action_repeat", "episode_steps", "cheap_rendering", "camera"),
    *("test_every", "test_episodes"),
    *("warmup_episodes", "warmup_hold", "updates_per_decision", "updates_per_episode", "keep_checkpoints"),
    *("early_updates", "exploration_smoothing", "search_after", "collect_with_planner", "explore_steps", "newer_share"),
)


def check_consistent(settings: Settings, chosen: Collection[str] = ()) -> None:
    """`chosen` names the options that the user set, each of which must have an effect."""
    for contradiction in _contradictions(settings):
        raise ReverieError(contradiction)
    if settings.learning.batch_unit == "steps" and "batch_unit" in chosen and "batch_size" not in chosen:
        raise ReverieError("The preset's batch_size counts windows. With batch_unit, give batch_size too.")
    unused = unused_options(settings)
    for name in chosen:
        if name in unused:
            raise ReverieError(f"{name} has no effect {unused[name]}. Leave it out.")


def options_in_use(settings: Settings) -> dict[str, object]:
    unused = unused_options(settings)
    return {name: value for name, value in values_of(settings).items() if name not in unused}


def unused_options(settings: Settings) -> dict[str, str]:
    """The options that nothing reads under these settings, each with the reason."""
    unused: dict[str, str] = {}

    def mark(condition: bool, reason: str, *names: str) -> None:
        if condition:
            unused.update(dict.fromkeys(names, reason))

    def group(wanted: str) -> list[str]:
        return [name for name, option in OPTIONS.items() if option.group == wanted and name != "planner"]

    planner, cell = settings.planner.planner, settings.model.cell
    mark(planner != "mppi", "unless the planner is mppi", "temperature")
    planning = "policy_candidates", "plan_around_policy", "departure_cost", "collect_with_planner"
    mark(not settings.behaviour.plan_around_policy, "unless plan_around_policy is set", "departure_cost")
    mark(planner == "policy", "when the policy acts alone", *group("planner"), *planning)
    is_meld = settings.agent == "meld"
    from_replay = settings.behaviour.policy_from == "replay" or is_meld
    mark(from_replay, "unless policy_from is imagination", *IMAGINATION_OPTIONS)
    least, most = settings.behaviour.return_steps, settings.behaviour.steady_return_steps
    mark(least == 1 or most < least, "when return_steps is 1, or is larger", "steady_return_steps")
    mark(not from_replay, "unless policy_from is replay", *REPLAY_OPTIONS)
    mark(settings.agent == "planet", "in the planet preset, which learns no policy", *group("behaviour"))
    mark(cell == "stochastic", "in the stochastic cell, which has no memory", "memory_size")
    mark(
        cell == "deterministic",
        "in the deterministic cell, which has no KL",
        *("free_nats", "posterior_pull", "global_prior", "overshoot_detach"),
    )
    mark(settings.model.networks == "planet", "with PlaNet's networks, which read pixels", *FRAME_OPTIONS)
    mark(cell != "transformer", "outside the transformer cell", "layers", "heads", "context", "model_size")
    mark(cell != "direct", "outside the direct cell", "find_angles")
    mark(cell == "direct", "in the direct cell, whose state is the observation", *LATENT_OPTIONS)
    mark(
        settings.loss.overshoot == 1,
        "unless overshoot is 2 or more",
        *("overshoot_weight", "overshoot_reward_weight", "overshoot_detach"),
    )
    mark(
        settings.learning.updates_per_episode > 0,
        "unless updates_per_episode is 0",
        "updates_per_decision",
        "early_updates",
    )
    mark(settings.learning.updates_per_decision == 0, "when updates_per_decision is 0", "early_updates")
    mark(
        settings.learning.exploration_noise == 0, "when exploration_noise is 0", "exploration_smoothing", "search_after"
    )
    mark(settings.run.test_every == 0, "when test_every is 0", "test_episodes")
    loss, learning, doubt = settings.loss, settings.learning, settings.doubt
    mark(not settings.env.point_clouds, "without point_clouds", "voxels", "points_per_voxel")
    mark(not loss.frame_shift, "when frame_shift is 0", "shift_each", "decode_shifted")
    mark(not loss.contrastive_weight, "when contrastive_weight is 0", "contrastive_queue")
    mark(learning.uses_optax, "with Optax's optimisers, which take optimiser_kwargs", "adam_epsilon")
    is_steady = learning.rate_schedule == "constant" and learning.plateau_factor == 1
    mark(is_steady, "without a rate_schedule or a plateau_factor", "least_rate_share")
    mark(settings.model.members > 1 and not doubt.explore_steps, "beside several members, except to explore", "probes")
    mark(not doubt.explore_steps, "when explore_steps is 0", "newer_share")
    mark(doubt.last_layer == "none", "without a last_layer method", "last_layer_samples", "reward_doubt_weight")
    mark(not has_disagreement(settings), "without several members or probes", "disagreement_weight")
    drawing = "buckets", "eventful_share", "newer_share"
    mark(settings.data.loader == "reload", "when the loader rereads the files", "replay_megabytes", *drawing)
    mark(settings.data.carry_belief, "when the belief is carried", *drawing)
    mark(not settings.trial.task_size, "when task_size is 0", "task_weight")
    mark(not is_meld, "outside the meld preset", *TRIAL_OPTIONS)
    beside_sac = set(group("behaviour")) - {*_SAC_OPTIONS, "policy_candidates", "collect_with_planner"}
    mark(is_meld, "in the meld preset, whose policy is SAC's", *beside_sac, "explore_steps")
    mark(is_meld, "in the meld preset, which draws whole trials", "loader", "carry_belief", *drawing)
    mark(settings.agent != "on_policy", "outside the a2c and ppo presets", *MODEL_FREE_OPTIONS["on_policy"])
    mark(settings.agent != "rainbow", "outside the rainbow presets", *MODEL_FREE_OPTIONS["rainbow"])
    if not settings.has_model:
        used = {*_BORROWED_OPTIONS[settings.agent], *MODEL_FREE_OPTIONS[settings.agent]}
        unused = {name: reason for name, reason in unused.items() if name not in used}
        kind = "a2c and ppo presets" if settings.agent == "on_policy" else "rainbow presets"
        mark(True, f"in the {kind}, which learn no model", *(OPTIONS.keys() - used - {*_COMMON_OPTIONS}))
        mark(
            settings.agent == "on_policy" and not settings.on_policy.recurrent,
            "unless recurrent is set",
            "memory_size",
            "window",
        )
    mark(settings.learns_from == "logs", "in a fit, which has no environment", *COLLECTING_OPTIONS)
    mark(settings.learns_from != "logs", "outside a fit", *FITTING_OPTIONS)
    return unused


def has_disagreement(settings: Settings) -> bool:
    return settings.model.members > 1 or settings.doubt.probes > 0


def _contradictions(settings: Settings) -> Iterator[str]:
    planner, learning = settings.planner, settings.learning
    if learning.optimiser == "shampoo" and learning.uses_optax:
        yield "optimiser_kwargs is for Optax's optimisers, and shampoo takes none. Name another optimiser."
    if not settings.has_model:
        yield from _contradictions_without_model(settings)
        return
    if planner.elites > planner.candidates:
        yield f"elites ({planner.elites}) exceeds candidates ({planner.candidates}). Lower elites."
    if settings.agent == "planet" and planner.planner == "policy":
        yield "The planet preset learns no policy. Choose the planner cem or mppi."
    if settings.agent != "planet" and settings.behaviour.policy_candidates >= planner.candidates:
        yield (
            f"policy_candidates ({settings.behaviour.policy_candidates}) leaves none of the "
            f"{planner.candidates} candidates to sample. Lower policy_candidates."
        )
    if settings.loss.overshoot >= learning.window:
        yield (
            f"overshoot ({settings.loss.overshoot}) does not fit in a window of {learning.window} rows. "
            "Lower overshoot or raise window."
        )
    from_replay = settings.behaviour.policy_from == "replay" or settings.agent == "meld"
    if from_replay and settings.behaviour.return_steps >= learning.window:
        yield (
            f"return_steps ({settings.behaviour.return_steps}) does not fit in a window of {learning.window} rows. "
            "Lower return_steps or raise window."
        )
    if settings.data.carry_belief and settings.data.loader != "cache":
        yield f"carry_belief reads in order, which the {settings.data.loader} loader does not. Leave one of them out."
    yield from _contradictions_of_extensions(settings)
    if settings.agent == "meld":
        yield from _contradictions_of_trials(settings)


def _contradictions_without_model(settings: Settings) -> Iterator[str]:
    if settings.learns_from == "logs":
        yield "fit learns a model, and this preset has none. Choose the preset fast, or use train."
    if settings.planner.planner != "policy":
        yield "This agent learns no model to plan in. Leave the planner out, or train with the preset fast."
    if settings.env.point_clouds:
        yield "Only agents with a model read point clouds. Use the fast preset."


def _contradictions_of_trials(settings: Settings) -> Iterator[str]:
    if settings.learns_from == "logs":
        yield "The meld preset needs an environment to try its tasks in. Use train, and give it the logs as data."
    if settings.planner.planner != "policy" and "state" in (settings.trial.actor_input, settings.trial.critic_input):
        yield "A planner imagines beliefs, and this actor or critic reads the state. Choose the planner policy."


def _contradictions_of_extensions(settings: Settings) -> Iterator[str]:
    loss, learning, doubt = settings.loss, settings.learning, settings.doubt
    if loss.views == 2 and not loss.frame_shift:
        yield "Two views of a window would be the same. Set frame_shift, or leave views out."
    if (model := settings.model).model_size != "default" and model.cell != "transformer":
        yield f"model_size is for the transformer. For the cell {model.cell}, set hidden_size and memory_size."
    if model.cell == "transformer" and model.memory_size % model.heads:
        yield f"memory_size ({model.memory_size}) does not divide among {model.heads} heads. Change one of them."
    if model.cell == "transformer" and model.context > learning.window and not settings.data.carry_belief:
        yield f"A window of {learning.window} rows cannot teach a context of {model.context}. Raise window."
    if settings.env.point_clouds and settings.model.networks == "planet":
        yield "PlaNet's networks cannot read point clouds. Use the fast preset."
    absent = {
        "decoder": settings.model.cell == "direct",
        "continuation": not settings.model.continuation_head,
        "probes": not doubt.probes,
    } | dict.fromkeys(("policy", "value"), settings.agent == "planet")
    for part in filter(absent.get, learning.freeze):
        yield f"This agent has no {part} to freeze. Leave it out."
    if doubt.probes == 1:
        yield "One probe has none to disagree with. Set probes to 0, or to 2 or more."
    if doubt.explore_steps and settings.learns_from == "logs":
        yield "A fit has no environment to explore. Use train, or another preset with explore_steps at 0."
    if doubt.explore_steps and not doubt.probes:
        yield "Exploring follows the probes' disagreement. Set probes to 5, or use the explore preset."
    if settings.planner.disagreement_weight and not has_disagreement(settings):
        yield "disagreement_weight has no effect without several members or probes. Use the ensemble preset."
