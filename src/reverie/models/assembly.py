"""Choosing a world model's parts for a problem."""

import math

import numpy as np

from reverie.core import Input, Spec, voxels_name
from reverie.errors import ReverieError
from reverie.identification.signals import by_name, disturbances_of, outputs_of
from reverie.identification.state_space import from_json
from reverie.models.dynamics import CELLS, Cell
from reverie.models.dynamics.direct import DirectCell
from reverie.models.dynamics.disturbed import Disturbed
from reverie.models.dynamics.ensemble import Ensemble
from reverie.models.dynamics.motion import WithMotion
from reverie.models.dynamics.offset_free import OffsetFree
from reverie.models.dynamics.state_space import StateSpaceCell
from reverie.models.objectives.own import Loss
from reverie.models.world_model import FEEDBACK, Curiosity, Networks, Statistics, WorldModel
from reverie.nn.autoencoders import (
    Autoencoder,
    ConvolutionalAutoencoder,
    FrameAutoencoder,
    IdentityAutoencoder,
    VectorAutoencoder,
)
from reverie.nn.cloud_autoencoder import CloudAutoencoder
from reverie.nn.frame_scaler import FrameScaler
from reverie.nn.heads import BernoulliHead, GaussianHead, TaskHead
from reverie.nn.layers import MLP, Activation, Linear, filled
from reverie.nn.own import Encoder, OwnAutoencoder, adopt
from reverie.nn.scalers import TOTAL_VARIANCE, AngleScaler, BitReducer, FixedScaler, Scaler, Standardiser, Unscaled
from reverie.nn.stacked import Stacked
from reverie.nn.text import TextAutoencoder
from reverie.settings import ModelSettings, Settings
from reverie.settings.code import Code

_WIDEST_PROBE = 64
# The direct cell adds an offset up over a plan, and the noise with it.
_IDENTIFIED_OFFSET_RATE, _DIRECT_OFFSET_RATE = 0.2, 0.03


def build_world_model(rng: np.random.Generator, spec: Spec, settings: Settings) -> WorldModel:
    sizes, width, trial = settings.model, settings.model.hidden_size, settings.trial
    is_published = sizes.networks == "planet"
    activation: Activation = "relu" if is_published else "normed_silu"
    feedback = [Input(FEEDBACK, "vector", (1 + trial.reads_reward,))] if spec.tasks else []
    predicted = sorted([*spec.predicted, *spec.texts, *feedback], key=lambda each: each.name)
    disturbance_size = sum(each.shape[0] for each in spec.inputs if each.name in spec.disturbances)
    periods = [period for each in predicted for period in each.periods or [0] * each.shape[0]]
    angles = tuple(np.flatnonzero(periods).tolist())
    grids = {each.name: each.grid for each in spec.inputs}
    scalers = {each.name: _scaler(each, sizes) for each in (*spec.inputs, *feedback)}
    moving = {
        each.name: scaler.moments.mean.size
        for each in (predicted if sizes.see_motion else ())
        if isinstance(scaler := scalers[each.name], FrameScaler) and voxels_name(each.name) not in grids
    }
    coefficients = sum(moving.values())

    def make_cell(rng: np.random.Generator, embedding: int) -> Cell:
        arguments = rng, sizes, spec.action_size + disturbance_size, embedding + (width if moving else 0), activation
        cell: Cell
        if settings.state_space:
            cell = StateSpaceCell(rng, settings.state_space, spec.action_size)
        elif isinstance(sizes.cell, Code):
            cell = adopt(sizes.cell.target(*arguments), Cell)
        else:
            cell = DirectCell(*arguments, angles=angles) if sizes.cell == "direct" else CELLS[sizes.cell](*arguments)
        cell = Disturbed(cell, spec.action_size, disturbance_size) if disturbance_size else cell
        return WithMotion(rng, cell, coefficients, width) if moving else cell

    # The decoders need the number of features before the cell can know the size of the embedding.
    if isinstance(sizes.cell, Code) or settings.state_space:
        features = make_cell(np.random.default_rng(0), width).feature_size
    elif sizes.cell == "direct":
        features = 2 * len(periods) + 2 * len(angles) + sizes.memory_size + disturbance_size
    else:
        features = sizes.latent_size + sizes.memory_size * (sizes.cell != "stochastic") + disturbance_size

    autoencoders: dict[str, Autoencoder] = {}
    embedding = 0
    for each in predicted:
        if sizes.cell == "direct":
            autoencoders[each.name] = IdentityAutoencoder(embedding, *each.shape)
        elif each.kind == "text":
            autoencoders[each.name] = TextAutoencoder(rng, each.shape[0], features, settings)
        else:
            grid = grids.get(voxels_name(each.name))
            autoencoders[each.name] = _autoencoder(rng, each, scalers[each.name], grid, features, sizes, activation)
        embedding += autoencoders[each.name].embedding_size
    cells = [make_cell(rng, embedding) for _ in range(sizes.members)]
    if cells[0].feature_size != features:
        raise ReverieError(
            f"The features of {sizes.cell} depend on the size of the embedding. Give them a size of their own."
        )

    if is_published:
        reward = MLP(rng, [features, 300, 300, 300, 1], activation)
    else:
        reward = MLP(rng, [features, width, width, 1], activation, output_scale=0.0)
    continuation = contrast = task = None
    if sizes.continuation_head:
        continuation = BernoulliHead(MLP(rng, [features, max(width // 2, 1), 1], activation))
    probe_sizes = [features + spec.action_size, *[min(width, _WIDEST_PROBE)] * 2, embedding]
    probes = [MLP(rng, probe_sizes, "silu") for _ in range(settings.uncertainty.probes)]
    whole_embedding = embedding + disturbance_size + coefficients
    if settings.loss.contrastive_weight:
        contrast = Linear(rng, features, whole_embedding)
    if feedback and trial.task_size:
        seen = embedding - autoencoders[FEEDBACK].embedding_size + disturbance_size
        task = TaskHead(rng, features, trial.task_size, 2 * seen + spec.action_size + disturbance_size, width)
    losses = {
        own.name: adopt(own.code.target(rng, features, whole_embedding, spec.action_size), Loss)
        for own in settings.loss.losses
        if isinstance(own.code.target, type)
    }
    networks = Networks(
        autoencoders=autoencoders,
        dynamics=cells[0] if len(cells) == 1 else Ensemble.of(cells),
        reward=GaussianHead(reward),
        continuation=continuation,
        probes=Stacked.of(probes) if probes else None,
        contrast=contrast,
        task=task,
        losses=losses,
    )
    statistics = Statistics(
        observations=scalers | (_fixed_scalers(spec, settings.state_space) if settings.state_space else {}),
        reward=Unscaled() if is_published else Standardiser.empty(()),
        can_terminate=filled(()),
        curiosity=Curiosity(filled((), float(settings.uncertainty.explore_steps > 0)), filled(())) if probes else None,
        has_rewards=spec.has_rewards,
        reads_reward=bool(feedback) and trial.reads_reward,
        moving=tuple(moving),
    )
    return WorldModel(networks, statistics)


def _fixed_scalers(spec: Spec, state_space: str) -> dict[str, Scaler]:
    units, signals = from_json(state_space).units, [*outputs_of(spec), *disturbances_of(spec)]
    means = by_name(signals, np.concatenate([units.output_mean, units.input_mean[spec.action_size :]]))
    stds = by_name(signals, np.concatenate([units.output_std, units.input_std[spec.action_size :]]))
    return {name: FixedScaler(tuple(means[name].tolist()), tuple(stds[name].tolist())) for name in means}


def without_offsets(model: WorldModel) -> WorldModel:
    """For acting under unmeasured loads. A latent cell's state does not show the observations, so it stays as it is."""
    cell = model.dynamics.cell if isinstance(model.dynamics, Disturbed) else model.dynamics
    if isinstance(cell, StateSpaceCell):
        cell = OffsetFree(cell, _IDENTIFIED_OFFSET_RATE, from_json(cell.text).order + 2)
    elif isinstance(cell, DirectCell):
        cell = OffsetFree(cell, _DIRECT_OFFSET_RATE, 2)
    if isinstance(outer := model.dynamics, Disturbed):
        cell = Disturbed(cell, outer.action_size, outer.size)
    return model.with_dynamics(cell)


def _scaler(observation: Input, sizes: ModelSettings) -> Scaler:
    is_published = sizes.networks == "planet"
    if observation.periods:
        return AngleScaler(Standardiser.empty(observation.shape), observation.periods)
    if observation.kind in ("text", "voxels"):
        return Unscaled()
    if observation.kind == "vector":
        return Unscaled() if is_published and sizes.cell != "direct" else Standardiser.empty(observation.shape)
    return BitReducer() if is_published else FrameScaler.empty(observation.shape, sizes)


def _autoencoder(
    rng: np.random.Generator,
    observation: Input,
    scaler: Scaler,
    grid: tuple[int, ...] | None,
    features: int,
    sizes: ModelSettings,
    activation: Activation,
) -> Autoencoder:
    autoencoder: Autoencoder
    gain, width = 1.0, sizes.hidden_size
    if observation.kind == "vector":
        autoencoder = VectorAutoencoder(rng, observation.shape[0], features, width, activation)
    elif not isinstance(scaler, FrameScaler):
        autoencoder = ConvolutionalAutoencoder(rng, observation.shape[-1], features)
    elif grid:
        return CloudAutoencoder(rng, grid, scaler.moments.mean.shape, features, width)
    else:
        autoencoder = FrameAutoencoder(rng, scaler.moments.mean.shape, features, width)
        # This gives the pixels a variance of 1 on average.
        gain = math.sqrt(math.prod(observation.shape) / TOTAL_VARIANCE)
    if isinstance(sizes.encoder, Code) and observation.name != FEEDBACK:
        return OwnAutoencoder(adopt(sizes.encoder.target(rng, observation.shape, sizes), Encoder), autoencoder, gain)
    return autoencoder
