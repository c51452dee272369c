"""The settings of the world model's networks and of its loss."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from reverie.settings.agents import RECURRENT
from reverie.settings.code import Code, OwnLoss
from reverie.settings.declaring import (
    DIRECT,
    EVERY_AGENT,
    FITTING,
    PICTURES,
    REWARDS,
    TEXT,
    WITH_MODEL,
    Condition,
    Group,
    ProblemCondition,
    setting,
)

if TYPE_CHECKING:
    from reverie.settings.groups import Settings

CellName = Literal["direct", "rssm", "stochastic", "deterministic", "two_layer", "transformer"]

_LATENT = Condition(
    lambda s: s.model.cell != "direct", "in the direct cell, whose state is the observation", 'cell="rssm"'
)
_IDENTIFYING = Condition(lambda s: s.identification.identify != "never", "when identify is never", 'identify="auto"')
_KL = Condition(lambda s: s.model.cell != "deterministic", "in the deterministic cell, which has no KL")
_MEMORY = Condition(lambda s: s.model.cell != "stochastic", "in the stochastic cell, which has no memory")
_TRANSFORMER = Condition(lambda s: s.model.cell == "transformer", "outside the transformer cell", 'cell="transformer"')
_DCT = Condition(lambda s: s.model.networks != "planet", "with PlaNet's networks, which read pixels")
_COLOUR = ProblemCondition(lambda problem: problem.has_colour, "as the pictures are grey")
_CAMERA = ProblemCondition(lambda problem: problem.has_camera, "as no picture is observed")
_OVERSHOOTING = Condition(lambda s: s.loss.overshoot > 1, "unless overshoot is 2 or more", "overshoot=2")
_SHIFTING = Condition(lambda s: s.loss.frame_shift, "when frame_shift is 0", "frame_shift=2")
_CONTRAST = Condition(lambda s: s.loss.contrastive_weight, "when contrastive_weight is 0", "contrastive_weight=1")


@dataclass(frozen=True)
class ModelSettings(Group):
    networks: Literal["light", "planet"] = setting(
        "light", "Dense networks on standardised inputs, or PlaNet's convolutions.", fixed=True
    )
    cell: CellName | Code = setting("rssm", "The dynamics cell, or your own.", fixed=True)
    encoder: Literal["default"] | Code = setting(
        "default", "The encoder that networks implies, or your own.", _LATENT, fixed=True
    )
    model_size: Literal["default", "3m", "25m", "100m"] = setting(
        "default", "A transformer of about so many parameters, with sizes and rates to suit.", _TRANSFORMER, fixed=True
    )
    members: int = setting(
        1,
        "Dynamics cells, each of which learns from its own resample of every batch.",
        usual="ensemble_size",
        least=1,
        most=64,
        fixed=True,
    )
    memory_size: int = setting(
        96,
        "Units of the recurrent memory, the transformer, or two_layer's second layer.",
        _MEMORY,
        RECURRENT,
        agents=(*WITH_MODEL, "on_policy"),
        usual="deter belief_size",
        least=1,
        most=8192,
        fixed=True,
    )
    latent_size: int = setting(
        24, "Gaussians in the latent state.", _LATENT, usual="stoch latent_dim", least=1, most=8192, fixed=True
    )
    hidden_size: int = setting(
        128, "Width of the dense layers.", agents=EVERY_AGENT, usual="units mlp_dim", least=1, most=8192, fixed=True
    )
    layers: int = setting(2, "The transformer's blocks.", _TRANSFORMER, least=1, most=128, fixed=True)
    heads: int = setting(4, "Attention heads in each block.", _TRANSFORMER, least=1, most=128, fixed=True)
    context: int = setting(
        0, "Time steps that a block attends to; 0 for a window.", _TRANSFORMER, least=0, most=4096, fixed=True
    )
    frame_detail: float = setting(
        0.375,
        "Share of the DCT's frequencies, along each side of a frame, that the model sees.",
        _DCT,
        PICTURES,
        agents=EVERY_AGENT,
        above=0,
        most=1,
        fixed=True,
    )
    coarse_emphasis: float = setting(
        1.5,
        "A DCT coefficient's weight falls with this power of its frequency.",
        _DCT,
        PICTURES,
        agents=EVERY_AGENT,
        least=0,
        most=3,
        fixed=True,
    )
    balance_colours: bool = setting(
        True, "Give brightness and each hue the same weight.", _DCT, PICTURES, _COLOUR, agents=EVERY_AGENT, fixed=True
    )
    see_motion: bool = setting(
        False,
        "The cell also sees and decodes each frame's change from the one before.",
        _DCT,
        PICTURES,
        agents=("guided",),
        fixed=True,
    )
    continuation_head: bool = setting(True, "Predict termination, and plan around it.", fixed=True)

    def contradictions(self, settings: "Settings") -> Iterator[str]:
        window = settings.learning.window
        if self.model_size != "default" and self.cell != "transformer":
            yield f"model_size is for the transformer. For the cell {self.cell}, set hidden_size and memory_size."
        if self.cell == "transformer" and self.memory_size % self.heads:
            yield f"memory_size ({self.memory_size}) does not divide among {self.heads} heads. Change one of them."
        if self.cell == "transformer" and self.context > window and not settings.data.carry_belief:
            yield f"A window of {window} rows cannot teach a context of {self.context}. Raise window."


@dataclass(frozen=True)
class TextSettings(Group):
    agents = EVERY_AGENT
    needs = (TEXT,)

    vocabulary_size: int = setting(
        512,
        "The most words that are told apart, with one entry for all others and one for a text's end.",
        usual="vocab_size",
        least=3,
        most=50_000,
        fixed=True,
    )
    word_size: int = setting(
        16, "Numbers in a word's vector, unless a file decides.", usual="embedding_dim", least=2, most=1024, fixed=True
    )
    word_vectors: str = setting("", "A text file, as GloVe writes them, that words' vectors start from.")
    freeze_words: bool = setting(False, "Keep words' vectors as they start.")


@dataclass(frozen=True)
class IdentificationSettings(Group):
    agents = ("guided",)
    needs = (FITTING, DIRECT)

    identify: Literal["auto", "linear", "residual", "never"] = setting(
        "never", "Compare state-space models with the neural cell; or take the linear one, or the one with a network."
    )
    order: int = setting(
        0, "The number of states of a state-space model; 0 chooses it.", _IDENTIFYING, usual="nx", least=0, most=32
    )


@dataclass(frozen=True)
class LossSettings(Group):
    observation_weight: float = setting(1.0, "Weight of the reconstruction loss.", _LATENT, least=0)
    reward_weight: float = setting(10.0, "Weight of the reward loss.", REWARDS, usual="reward_coef", least=0)
    losses: tuple[OwnLoss, ...] = setting((), "Your own terms of the loss, as {name: (function, weight)}.")
    rollout_weight: float = setting(0.0, "Weight of forecasting most of each window from its start.", least=0)
    free_nats: float = setting(1.0, "KL per step that costs nothing.", _LATENT, _KL, usual="free_bits", least=0)
    posterior_pull: float = setting(
        0.3,
        "Share of the KL's gradient that reaches the posterior; the prior gets all.",
        _LATENT,
        _KL,
        usual="kl_balance rep_scale",
        least=0,
    )
    overshoot: int = setting(1, "Furthest distance of latent overshooting; 1 turns it off.", _LATENT, least=1)
    overshoot_weight: float = setting(1.0, "Weight of the overshot KL.", _OVERSHOOTING, least=0)
    overshoot_reward_weight: float = setting(
        0.0, "Weight of the overshot reward loss.", _OVERSHOOTING, REWARDS, least=0
    )
    overshoot_detach: bool = setting(
        True, "Keep the overshot KL's gradient from its target posterior.", _OVERSHOOTING, _KL
    )
    global_prior: float = setting(
        0.0, "Weight of the KL to a standard normal; PlaNet tried 0.1.", _LATENT, _KL, least=0
    )
    batch_action_noise: float = setting(0.0, "Gaussian noise on the actions in a training batch.", least=0)
    frame_shift: int = setting(
        0, "The most pixels by which a training window's frames are moved.", _CAMERA, least=0, most=64
    )
    shift_each: Literal["window", "frame"] = setting(
        "window", "A window's frames move alike, or each on its own.", _SHIFTING
    )
    decode_shifted: bool = setting(
        True, "The decoder's target is the shifted frame, or else the frame as it was.", _SHIFTING
    )
    views: int = setting(1, "With 2, a batch holds half as many windows, each under two shifts.", least=1, most=2)
    contrastive_weight: float = setting(
        0.0, "Weight of InfoNCE between each prior and the embedding that followed.", _LATENT, least=0, fixed=True
    )
    contrastive_queue: int = setting(
        1024, "Embeddings of earlier batches among its negatives.", _CONTRAST, least=0, most=65_536
    )
    ranking_weight: float = setting(0.0, "Weight of putting the windows' forecast returns in order.", REWARDS, least=0)
    balance_pixels: bool = setting(False, "Give a frame's moving and still pixels half of its loss each.", PICTURES)
    gate_gradients: bool = setting(False, "Scale each other term's gradient by its cosine with the reward's.", REWARDS)

    def contradictions(self, settings: "Settings") -> Iterator[str]:
        if self.overshoot >= (window := settings.learning.window):
            yield f"overshoot ({self.overshoot}) does not fit in a window of {window} rows. Raise window."
        if self.views == 2 and not self.frame_shift:
            yield "Two views of a window would be the same. Set frame_shift, or leave views out."
        for own in self.losses:
            # The critics' loss is logged beside the model's.
            if own.name in (*settings.built_in_loss_weights, "value"):
                yield f"Reverie has a loss called {own.name!r} already. Give yours another name."
