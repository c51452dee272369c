"""The settings of batches, the optimiser, the update ratio and replay."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from reverie.settings.agents import ONE_TASK, RECURRENT
from reverie.settings.declaring import (
    COLLECTING,
    DIRECT,
    EVERY_AGENT,
    FITTING,
    REWARDS,
    WITH_MODEL,
    Condition,
    Group,
    Keywords,
    setting,
)

if TYPE_CHECKING:
    from reverie.settings.groups import Settings

Part = Literal["encoder", "decoder", "dynamics", "reward", "continuation", "probes", "policy", "value"]

_WITH_REPLAY = (*WITH_MODEL, "rainbow")
_OWN_RULE = Condition(lambda s: not s.learning.uses_optax, "with Optax's optimisers, which take optimiser_kwargs")
_FALLING_RATE = Condition(
    lambda s: s.learning.rate_schedule != "constant" or s.learning.plateau_factor < 1,
    "without a rate_schedule or a plateau_factor",
)
_PER_DECISION = Condition(
    lambda s: not s.learning.updates_per_episode, "unless updates_per_episode is 0", "updates_per_episode=0"
)
_UPDATING = Condition(lambda s: s.learning.updates_per_decision, "when updates_per_decision is 0")
_IN_MEMORY = Condition(lambda s: s.data.loader != "reload", "when the loader rereads the files")
_FRESH_BELIEFS = Condition(lambda s: not s.data.carry_belief, "when the belief is carried")
RANDOM_WINDOWS = (_IN_MEMORY, _FRESH_BELIEFS)


@dataclass(frozen=True)
class LearningSettings(Group):
    agents = EVERY_AGENT

    batch_size: int = setting(
        20, "Windows per update, or for rainbow, transitions.", agents=_WITH_REPLAY, least=1, most=65_536
    )
    batch_unit: Literal["windows", "steps"] = setting("windows", "What batch_size counts.", agents=WITH_MODEL)
    batch_per: Literal["mesh", "replica"] = setting(
        "mesh",
        "batch_size is the total, or each replica's. Then each replica earns its own updates too.",
        agents=_WITH_REPLAY,
    )
    micro_batches: int = setting(
        1, "Parts in which a replica goes through its windows, to save memory.", agents=WITH_MODEL, least=1, most=65_536
    )
    window: int = setting(
        10,
        "Time steps in each sequence of a batch.",
        RECURRENT,
        agents=(*WITH_MODEL, "on_policy"),
        usual="seq_len batch_length",
        least=2,
        most=65_536,
    )
    optimiser: str = setting(
        "shampoo",
        "shampoo, which needs fewer updates; adam; or any of Optax's, by name.",
        usual="optimizer",
        fixed=True,
    )
    optimiser_kwargs: Keywords = setting(Keywords(), "Keywords for Optax's optimiser; as a flag, JSON.", fixed=True)
    learning_rate: float = setting(
        4e-3, "The rate for the world model, or for an agent that has none.", usual="lr model_lr", above=0
    )
    rate_halves_after: int = setting(0, "If not 0, the rate falls as 1 / (1 + updates / this).", least=0)
    rate_warmup: int = setting(0, "Updates over which every rate rises from 0.", least=0)
    rate_schedule: Literal["constant", "linear", "cosine"] = setting(
        "constant", "How every rate falls on the way to the run's limit of steps, updates or minutes."
    )
    plateau_factor: float = setting(
        1.0,
        "If below 1, the model's rate is multiplied by this when its loss stalls.",
        agents=WITH_MODEL,
        above=0,
        most=1,
        fixed=True,
    )
    least_rate_share: float = setting(
        0.1, "The share of a rate at which a schedule or a plateau ends.", _FALLING_RATE, least=0, most=1
    )
    freeze: tuple[Part, ...] = setting((), "Parts that do not learn.", agents=WITH_MODEL)
    init_parts: tuple[Part, ...] = setting(
        (), "If any, the only parts that init_from gives.", agents=WITH_MODEL, fixed=True
    )
    averaged_share: float = setting(
        0.0, "If not 0, the weights tested and saved are an average over this share of the updates.", least=0, most=1
    )
    adam_epsilon: float = setting(1e-6, "Adam's epsilon, where learning_rate applies.", _OWN_RULE, usual="eps", above=0)
    clip_norm: float = setting(
        100.0, "Largest norm of the gradient, where learning_rate applies.", usual="max_grad_norm grad_clip", above=0
    )
    warmup_episodes: int = setting(
        6, "Random episodes before the first update.", COLLECTING, agents=WITH_MODEL, usual="seed_episodes", least=1
    )
    warmup_hold: float = setting(
        5.0, "Decisions for which a random action is kept, on average.", COLLECTING, agents=WITH_MODEL, least=1
    )
    updates_per_decision: float = setting(
        0.6,
        "Updates for each collected decision.",
        COLLECTING,
        _PER_DECISION,
        agents=_WITH_REPLAY,
        usual="train_ratio replay_ratio utd",
        least=0,
    )
    early_updates: int = setting(
        0,
        "Further updates in the first 5,000 decisions, and as many in the next 10,000, the next 20,000, and so on.",
        COLLECTING,
        _PER_DECISION,
        _UPDATING,
        agents=WITH_MODEL,
        least=0,
    )
    updates_per_episode: int = setting(
        0,
        "If not 0, updates for each collected episode instead.",
        COLLECTING,
        agents=WITH_MODEL,
        usual="collect_interval",
        least=0,
    )
    exploration_noise: float = setting(
        0.3, "Gaussian noise on collected actions, on a scale of ±1.", agents=WITH_MODEL, usual="action_noise", least=0
    )

    @property
    def uses_optax(self) -> bool:
        return self.optimiser not in ("shampoo", "adam") or self.optimiser_kwargs != Keywords()

    def contradictions(self, settings: "Settings") -> Iterator[str]:
        if self.optimiser == "shampoo" and self.uses_optax:
            yield "optimiser_kwargs is for Optax's optimisers, and shampoo takes none. Name another optimiser."
        has_part = {
            "decoder": settings.model.cell != "direct",
            "continuation": settings.model.continuation_head,
            "probes": settings.uncertainty.probes > 0,
            "policy": settings.has_policy,
            "value": settings.has_policy,
        }
        for part in self.freeze:
            if not has_part.get(part, True):
                yield f"This agent has no {part} to freeze. Leave it out."


@dataclass(frozen=True)
class DataSettings(Group):
    agents = ONE_TASK

    loader: Literal["cache", "recent", "reload", "dummy"] = setting(
        "cache", "Draw windows from all episodes alike, favour recent ones, reread the files, or repeat one batch."
    )
    eventful_share: float = setting(
        0.0,
        "The largest share of windows that is chosen for leading up to a change of reward.",
        *RANDOM_WINDOWS,
        REWARDS,
        least=0,
        most=1,
    )
    replay_megabytes: float = setting(
        1024.0, "Memory for replay; further episodes stay on disk.", _IN_MEMORY, agents=_WITH_REPLAY, least=0
    )
    buckets: int = setting(
        1, "Most batch lengths to compile for episodes shorter than a window.", *RANDOM_WINDOWS, least=1, most=16
    )
    carry_belief: bool = setting(False, "Go through recordings in order, and keep the belief between windows.")
    holdout: float = setting(
        0.15,
        "Share of the logs that picks the best checkpoint.",
        FITTING,
        usual="validation_split",
        least=0,
        below=1,
        fixed=True,
    )
    find_angles: bool = setting(
        True, "Recognise unwrapped angles in logs, and model every turn alike.", FITTING, DIRECT, fixed=True
    )
    rescan_seconds: float = setting(10.0, "Seconds between looks for new files; 0 never looks.", FITTING, least=0)

    def contradictions(self, settings: "Settings") -> Iterator[str]:
        if self.carry_belief and self.loader != "cache":
            yield f"carry_belief reads in order, which the {self.loader} loader does not. Leave one of them out."
