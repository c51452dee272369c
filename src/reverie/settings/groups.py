"""Every setting, with its meaning, its limits and its value in the default preset.

Names are unique across the groups, so each is one keyword in Python and one flag on the command line.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from reverie.settings.mesh import MeshPlan

AgentName = Literal["guided", "planet", "meld", "on_policy", "rainbow"]
LastLayerMethod = Literal["sgd", "sgld", "preconditioned", "bootstrap", "variational"]
View = Literal["mean", "moments", "sample", "state"]
Part = Literal["encoder", "decoder", "dynamics", "reward", "continuation", "probes", "policy", "value"]


class Keywords(NamedTuple):
    """A dict that can be hashed, as a JSON object with sorted keys."""

    text: str = "{}"


def setting(
    default: Any,
    meaning: str,
    *,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    below: float | None = None,
    fixed: bool = False,
) -> Any:
    """A dataclass field. A `fixed` setting shapes the weights or the episodes, so a resume cannot change it."""
    limits = {"least": least, "above": above, "most": most, "below": below}
    return field(default=default, metadata={"meaning": meaning, "fixed": fixed, **limits})


@dataclass(frozen=True)
class EnvSettings:
    envs: int = setting(4, "Environments that collect at once.", least=1, most=1024)
    hardware: bool | None = setting(
        None, "There is one copy, and it is real. It is brought to rest whenever it must wait."
    )
    workers: int | None = setting(
        None, "Processes that step the environments; 0 keeps them in this one.", least=0, most=1024
    )
    action_repeat: int | None = setting(
        None, "Environment steps for which each action is held.", least=1, most=10_000, fixed=True
    )
    episode_steps: int | None = setting(
        None, "Cut episodes off after this many environment steps.", least=1, fixed=True
    )
    max_action_change: tuple[float, ...] | None = setting(
        None,
        "The most that an action may move in one decision, in its own units: one for all, or one for each.",
        above=0,
        fixed=True,
    )
    rest_action: tuple[float, ...] | None = setting(
        None, "The action that is safe to hold, in its own units: one for all, or one for each."
    )
    image_size: int = setting(32, "Frames are resized to this square.", least=8, most=256, fixed=True)
    point_clouds: tuple[str, ...] = setting(
        (), "The observations whose rows are points: x, y, z and any further values. A lone one is 'state'.", fixed=True
    )
    voxels: int = setting(6, "Voxels along each side of a cloud's bounds.", least=2, most=24, fixed=True)
    points_per_voxel: int = setting(4, "The most points that a voxel keeps.", least=1, most=64, fixed=True)
    cheap_rendering: bool = setting(
        True, "Render dm_control with coarse shapes, and no shadows or reflections.", fixed=True
    )
    camera: int = setting(0, "The camera that dm_control is seen through; -1 is its free one.", least=-1, fixed=True)


@dataclass(frozen=True)
class ModelSettings:
    networks: Literal["light", "planet"] = setting(
        "light", "Dense networks on standardised inputs, or PlaNet's convolutions.", fixed=True
    )
    cell: Literal["direct", "rssm", "stochastic", "deterministic", "two_layer", "transformer"] = setting(
        "rssm", "The dynamics cell.", fixed=True
    )
    model_size: Literal["default", "3m", "25m", "100m"] = setting(
        "default", "A transformer of about so many parameters, with sizes and rates to suit.", fixed=True
    )
    members: int = setting(
        1, "Dynamics cells, each of which learns from its own resample of every batch.", least=1, most=64, fixed=True
    )
    memory_size: int = setting(
        96,
        "Units of the recurrent memory, the transformer, or two_layer's second layer.",
        least=1,
        most=8192,
        fixed=True,
    )
    latent_size: int = setting(24, "Gaussians in the latent state.", least=1, most=8192, fixed=True)
    hidden_size: int = setting(128, "Width of the dense layers.", least=1, most=8192, fixed=True)
    layers: int = setting(2, "The transformer's blocks.", least=1, most=128, fixed=True)
    heads: int = setting(4, "Attention heads in each.", least=1, most=128, fixed=True)
    context: int = setting(
        0, "Rows that a block attends to, and that its cache holds; 0 for a window.", least=0, most=4096, fixed=True
    )
    frame_detail: float = setting(
        0.375, "Share of the cosine waves along each side of a frame that the model sees.", above=0, most=1, fixed=True
    )
    coarse_emphasis: float = setting(
        1.5, "A wave's weight falls with this power of its frequency.", least=0, most=3, fixed=True
    )
    balance_colours: bool = setting(True, "Give brightness and each hue the same weight.", fixed=True)
    continuation_head: bool = setting(True, "Predict termination, and plan around it.", fixed=True)


@dataclass(frozen=True)
class LossSettings:
    observation_weight: float = setting(1.0, "Weight of the reconstruction loss.", least=0)
    reward_weight: float = setting(10.0, "Weight of the reward loss.", least=0)
    rollout_weight: float = setting(0.0, "Weight of forecasting most of each window from its start.", least=0)
    free_nats: float = setting(1.0, "KL per step that costs nothing.", least=0)
    posterior_pull: float = setting(
        0.3, "Share of the KL's gradient that reaches the posterior; the prior gets all.", least=0
    )
    overshoot: int = setting(1, "Furthest distance of latent overshooting; 1 turns it off.", least=1)
    overshoot_weight: float = setting(1.0, "Weight of the overshot KL.", least=0)
    overshoot_reward_weight: float = setting(0.0, "Weight of the overshot reward loss.", least=0)
    overshoot_detach: bool = setting(True, "Keep the overshot KL's gradient from its target posterior.")
    global_prior: float = setting(0.0, "Weight of the KL to a standard normal; PlaNet tried 0.1.", least=0)
    batch_action_noise: float = setting(0.0, "Gaussian noise on the actions in a training batch.", least=0)
    frame_shift: int = setting(0, "The most pixels by which a training window's frames are moved.", least=0, most=64)
    shift_each: Literal["window", "frame"] = setting("window", "A window's frames move alike, or each on its own.")
    decode_shifted: bool = setting(True, "The decoder's target is the shifted frame, or else the frame as it was.")
    views: int = setting(1, "With 2, a batch holds half as many windows, each under two shifts.", least=1, most=2)
    contrastive_weight: float = setting(
        0.0, "Weight of picking the next embedding from among others, by the prior.", least=0, fixed=True
    )
    contrastive_queue: int = setting(1024, "Embeddings of earlier batches among those others.", least=0, most=65_536)
    ranking_weight: float = setting(0.0, "Weight of putting the windows' forecast returns in order.", least=0)
    balance_pixels: bool = setting(False, "Give a frame's moving and still pixels half of its loss each.")
    gate_gradients: bool = setting(False, "Scale each other term's gradient by its cosine with the reward's.")


@dataclass(frozen=True)
class LearningSettings:
    batch_size: int = setting(20, "Windows per update, or for rainbow, transitions.", least=1, most=65_536)
    batch_unit: Literal["windows", "steps"] = setting("windows", "What batch_size counts; a step is a window's row.")
    batch_per: Literal["mesh", "replica"] = setting(
        "mesh", "batch_size is the total, or each replica's. Then each replica earns its own updates too."
    )
    micro_batches: int = setting(
        1, "Parts in which a replica goes through its windows, to save memory.", least=1, most=65_536
    )
    window: int = setting(10, "Rows per window, through which gradients flow.", least=2, most=65_536)
    optimiser: str = setting(
        "shampoo",
        "shampoo, which whitens the gradients of matrices and needs fewer updates; adam; or any of Optax's, by name.",
        fixed=True,
    )
    optimiser_kwargs: Keywords = setting(Keywords(), "Keywords for Optax's optimiser; as a flag, JSON.", fixed=True)
    learning_rate: float = setting(4e-3, "The rate for the world model, or for an agent that has none.", above=0)
    rate_halves_after: int = setting(0, "If not 0, the rate falls as 1 / (1 + updates / this).", least=0)
    rate_warmup: int = setting(0, "Updates over which every rate rises from 0.", least=0)
    rate_schedule: Literal["constant", "linear", "cosine"] = setting(
        "constant", "How every rate falls on the way to the run's limit of steps, updates or minutes."
    )
    plateau_factor: float = setting(
        1.0, "If below 1, the model's rate is multiplied by this when its loss stalls.", above=0, most=1, fixed=True
    )
    least_rate_share: float = setting(
        0.1, "The share of a rate at which a schedule or a plateau ends.", least=0, most=1
    )
    freeze: tuple[Part, ...] = setting((), "Parts that do not learn.")
    init_parts: tuple[Part, ...] = setting((), "If any, the only parts that init_from gives.", fixed=True)
    averaged_share: float = setting(
        0.0, "If not 0, the weights tested and saved are an average over this share of the updates.", least=0, most=1
    )
    adam_epsilon: float = setting(1e-6, "Adam's epsilon, where learning_rate applies.", above=0)
    clip_norm: float = setting(100.0, "Largest global norm of the gradient, likewise.", above=0)
    warmup_episodes: int = setting(6, "Random episodes before the first update.", least=1)
    warmup_hold: float = setting(5.0, "Decisions for which a random action is kept, on average.", least=1)
    updates_per_decision: float = setting(0.6, "Updates for each collected row.", least=0)
    early_updates: int = setting(0, "Further updates that the first 5,000 rows earn between them.", least=0)
    updates_per_episode: int = setting(0, "If not 0, updates for each collected episode instead.", least=0)
    exploration_noise: float = setting(0.3, "Gaussian noise on collected actions, on a scale of ±1.", least=0)

    @property
    def uses_optax(self) -> bool:
        return self.optimiser not in ("shampoo", "adam") or self.optimiser_kwargs != Keywords()


@dataclass(frozen=True)
class PlannerSettings:
    planner: Literal["cem", "mppi", "policy"] = setting(
        "cem", "How actions are chosen; 'policy' uses the learned policy alone."
    )
    horizon: int = setting(6, "Decisions planned ahead.", least=1, most=1000)
    candidates: int = setting(32, "Action sequences scored in each iteration.", least=2, most=1_000_000)
    elites: int = setting(6, "Best candidates that shape the next iteration.", least=1)
    iterations: int = setting(2, "Refinements of the plan for each decision.", least=1, most=1000)
    warm_start: bool = setting(True, "Start from the last plan, shifted by one decision.")
    plan_smoothing: float = setting(0.6, "Correlation in time of the first iteration's noise.", least=0, below=1)
    temperature: float = setting(0.5, "MPPI's softness, relative to the spread of the elites' scores.", above=0)
    disagreement_weight: float = setting(
        0.0, "A bonus, or below 0 a penalty, for the root of each planned step's disagreement."
    )
    reward_doubt_weight: float = setting(0.0, "The same for the spread of the reward head's last layers.")


@dataclass(frozen=True)
class DoubtSettings:
    probes: int = setting(
        0,
        "Small networks that predict the next embedding, and disagree where data is scarce.",
        least=0,
        most=64,
        fixed=True,
    )
    explore_steps: int = setting(
        0, "Environment steps for which disagreement stands in for the reward.", least=0, most=2**30
    )
    newer_share: float = setting(
        0.7, "After those, the most of each batch that is kept for later episodes.", least=0, most=1
    )
    calibrate: bool = setting(True, "At the end, fit the spread of forecasts to held-out or test episodes.")
    last_layer: Literal["none", LastLayerMethod] = setting(
        "none", "At the end, draw versions of the last layers of the reward and continuation heads."
    )
    last_layer_samples: int = setting(32, "Versions of each.", least=2, most=1024)


@dataclass(frozen=True)
class BehaviourSettings:
    policy_from: Literal["imagination", "replay"] = setting(
        "imagination", "The policy and the value learn from the model's rollouts, or from real transitions.", fixed=True
    )
    policy_candidates: int = setting(8, "Candidates that the learned policy proposes to the planner.", least=1)
    plan_around_policy: bool = setting(
        True, "Search the policy's noise in place of actions, so that plans have feedback."
    )
    departure_cost: float = setting(
        0.15, "What a plan pays for leaving the policy, in standard deviations of the reward.", least=0
    )
    collect_with_planner: bool = setting(False, "Plan while collecting too, which costs several times the policy.")
    exploration_smoothing: float = setting(
        0.0, "Correlation in time of the exploration noise, in the boldest episodes.", least=0, below=1
    )
    search_after: int = setting(
        0, "If not 0, so many equally poor rewards while collecting start as long a random search.", least=0
    )
    discount: float = setting(0.97, "Discount per decision.", above=0, below=1)
    return_lambda: float = setting(0.9, "Lambda of the imagined returns, or of GAE.", least=0, most=1)
    actor_gradient: Literal["rollout", "step"] = setting(
        "rollout", "Through whole rollouts, or one step and the value, which unstable systems need."
    )
    imagined_rollouts: int = setting(32, "Rollouts imagined in each update.", least=1, most=1_000_000)
    imagined_steps: int = setting(8, "Length of an imagined rollout.", least=1, most=1000)
    lessons: int = setting(
        4, "Steps that the policy and the value take on real transitions in each update.", least=1, most=1000
    )
    lesson_size: int = setting(128, "Transitions in each of those steps.", least=1, most=1_000_000)
    return_steps: int = setting(2, "Real rewards that are summed before the value takes over.", least=1, most=100)
    steady_return_steps: int = setting(4, "Up to so many are summed while they are all equal.", least=1, most=100)
    value_weight: float = setting(2.0, "Weight of the log of the value's error in the world model's loss.", least=0)
    behaviour_learning_rate: float = setting(1.5e-3, "The rate for the policy and the value.", above=0)


@dataclass(frozen=True)
class TrialSettings:
    episodes_per_trial: int = setting(
        2, "Episodes on one task, through which the belief lasts.", least=1, most=100, fixed=True
    )
    reads_reward: bool = setting(True, "The reward is an input to the filter.", fixed=True)
    dense_reward: str = setting(
        "dense_reward",
        "The key in a step's info of a reward to learn from, in place of a sparse one; '' for none.",
    )
    task_size: int = setting(
        16, "Numbers in which the belief sums up its task; 0 for none.", least=0, most=1024, fixed=True
    )
    task_weight: float = setting(10.0, "Weight of predicting the trial's other rewards from those numbers.", above=0)
    actor_input: View = setting("mean", "What SAC's actor reads of the belief, or else the readings.", fixed=True)
    critic_input: View = setting("mean", "The same for its critics, whose state includes the task.", fixed=True)
    target_rate: float = setting(0.02, "How fast the target critics follow, for each lesson.", above=0, most=1)
    pretrain_updates: int = setting(200, "Updates of the model alone, after the random trials.", least=0, most=2**30)
    model_period: int = setting(1, "After those, the model learns in one of so many updates.", least=1, most=2**30)
    policy_period: int = setting(1, "SAC takes its lessons in one of so many updates.", least=1, most=2**30)
    freeze_model_after: int = setting(
        0, "If not 0, the environment step at which the model stops learning.", least=0, most=2**30
    )
    offline_share: float = setting(
        0.3, "Share of each batch that is relabelled logs, where there are any.", least=0, below=1
    )


@dataclass(frozen=True)
class OnPolicySettings:
    unroll: int = setting(64, "Decisions in each environment between updates.", least=2, most=65_536)
    final_step: Literal["redo", "skip"] = setting(
        "redo", "An unroll's last step is decided after the update, or else before it and is never trained on."
    )
    epochs: int = setting(4, "Passes over each unroll; 0 collects without training.", least=0, most=1000)
    minibatches: int = setting(4, "Gradient steps in each pass.", least=1, most=65_536)
    clip_ratio: float = setting(0.2, "PPO's bound on the change of an action's probability; 0 for none.", least=0)
    entropy_weight: float = setting(0.05, "Weight of the entropy of choices, beside advantages of unit size.", least=0)
    recurrent: bool = setting(False, "Give the policy and the value a memory.", fixed=True)


@dataclass(frozen=True)
class RainbowSettings:
    atoms: int = setting(51, "Values that a return's distribution is spread over.", least=2, most=1024, fixed=True)
    largest_value: float = setting(
        0.0, "If not 0, the atoms span from minus this to this; otherwise they follow the values.", least=0, fixed=True
    )
    standardise: bool = setting(True, "Give each number observed a mean of 0 and a variance of 1.", fixed=True)
    target_period: int = setting(50, "Updates between copies to the target network.", least=1, most=2**30)
    warmup_rows: int = setting(1000, "Random decisions before the first update.", least=0, most=2**30)
    epsilon: float = setting(0.03, "The share of random decisions in the end.", least=0, most=1)
    epsilon_updates: int = setting(5000, "Updates over which that share falls from 1.", least=1, most=2**30)
    hold_random: bool = setting(True, "Keep a random choice for n or more decisions with chance 1 / 4n.")
    replay_rows: int = setting(200_000, "The newest rows that replay keeps.", least=100, most=2**30)
    importance_power: float = setting(0.5, "How far the loss undoes prioritised sampling.", least=0, most=1)


@dataclass(frozen=True)
class DataSettings:
    loader: Literal["cache", "recent", "reload", "dummy"] = setting(
        "cache", "Draw windows from all episodes alike, favour recent ones, reread the files, or repeat one batch."
    )
    eventful_share: float = setting(
        0.0, "Share of the windows that lead up to a change of reward; less, the more rows have one.", least=0, most=1
    )
    replay_megabytes: float = setting(1024.0, "Memory for replay; further episodes stay on disk.", least=0)
    buckets: int = setting(1, "Most batch lengths to compile for episodes shorter than a window.", least=1, most=16)
    carry_belief: bool = setting(False, "Go through recordings in order, and keep the belief between windows.")
    holdout: float = setting(0.15, "Share of the logs that picks the best checkpoint.", least=0, below=1, fixed=True)
    find_angles: bool = setting(True, "Recognise unwrapped angles in logs, and model every turn alike.", fixed=True)
    rescan_seconds: float = setting(10.0, "Seconds between looks for new files; 0 never looks.", least=0)


@dataclass(frozen=True)
class RunSettings:
    test_every: int = setting(
        2000, "Rows between tests, or more in long runs and after slow tests; 0 for none.", least=0
    )
    test_episodes: int = setting(2, "Episodes in each test, or with tasks, trials.", least=1)
    checkpoint_seconds: float = setting(30.0, "Seconds between checkpoints.", least=0)
    keep_checkpoints: int = setting(3, "Checkpoints to keep.", least=1)


@dataclass(frozen=True)
class Settings:
    agent: AgentName = "guided"
    learns_from: Literal["environment", "logs"] = "environment"
    env: EnvSettings = EnvSettings()
    model: ModelSettings = ModelSettings()
    loss: LossSettings = LossSettings()
    learning: LearningSettings = LearningSettings()
    planner: PlannerSettings = PlannerSettings()
    behaviour: BehaviourSettings = BehaviourSettings()
    doubt: DoubtSettings = DoubtSettings()
    trial: TrialSettings = TrialSettings()
    on_policy: OnPolicySettings = OnPolicySettings()
    rainbow: RainbowSettings = RainbowSettings()
    data: DataSettings = DataSettings()
    run: RunSettings = RunSettings()
    mesh: MeshPlan = field(default=MeshPlan())

    @property
    def is_real(self) -> bool:
        """Unless the user says which it is, a copy that a run holds alone may be hardware."""
        if self.env.hardware is None:
            return self.env.envs == 1 and not self.env.workers and not self.run.test_every
        return self.env.hardware

    @property
    def has_model(self) -> bool:
        return self.agent not in ("on_policy", "rainbow")
