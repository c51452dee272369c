"""Choosing a world model's parts for a problem."""

from functools import partial

import numpy as np

from reverie.core import Input, Spec, voxels_name
from reverie.models.dynamics import CELLS, Dynamics
from reverie.models.dynamics.direct import DirectCell
from reverie.models.dynamics.disturbed import Disturbed
from reverie.models.dynamics.ensemble import Ensemble
from reverie.models.world_model import FEEDBACK, Curiosity, Networks, Statistics, WorldModel
from reverie.nn.cloud_coder import CloudCoder
from reverie.nn.coders import ConvolutionalCoder, EncoderDecoder, FrameCoder, PassCoder, VectorCoder
from reverie.nn.frame_scaler import FrameScaler
from reverie.nn.heads import BernoulliHead, GaussianHead
from reverie.nn.layers import MLP, Activation, Linear, filled
from reverie.nn.scalers import AngleScaler, BitReducer, Scaler, Standardiser, Unscaled
from reverie.nn.stacked import Stacked
from reverie.nn.task_head import TaskHead
from reverie.settings import Settings

_WIDEST_PROBE = 64


def build_world_model(rng: np.random.Generator, spec: Spec, all_settings: Settings) -> WorldModel:
    settings = all_settings.model
    published = settings.networks == "planet"
    activation: Activation = "relu" if published else "normed_silu"
    width = settings.hidden_size
    is_direct = settings.cell == "direct"
    trial = all_settings.trial
    feedback = [Input(FEEDBACK, "vector", (1 + trial.reads_reward,))] * (spec.tasks > 0)
    predicted = sorted([*spec.predicted, *feedback], key=lambda each: each.name)
    disturbance_size = sum(each.shape[0] for each in spec.inputs if each.name in spec.disturbances)
    periods = [period for each in predicted for period in each.periods or [0] * each.shape[0]]
    angles = tuple(np.flatnonzero(periods).tolist())
    if is_direct:
        features = 2 * len(periods) + 2 * len(angles) + settings.memory_size + disturbance_size
    else:
        features = settings.latent_size + settings.memory_size * (settings.cell != "stochastic") + disturbance_size

    def scaler_for(observation: Input) -> Scaler:
        if observation.periods:
            return AngleScaler(Standardiser.empty(observation.shape), observation.periods)
        if observation.kind == "voxels":
            return Unscaled()
        if observation.kind == "vector":
            return Unscaled() if published and not is_direct else Standardiser.empty(observation.shape)
        return BitReducer() if published else FrameScaler.empty(observation.shape, settings)

    def coder_for(observation: Input) -> EncoderDecoder:
        if is_direct:
            return PassCoder(
                sum(each.shape[0] for each in predicted[: predicted.index(observation)]), *observation.shape
            )
        if observation.kind == "vector":
            return VectorCoder(rng, observation.shape[0], features, width, activation)
        if published:
            return ConvolutionalCoder(rng, observation.shape[-1], features)
        shape = FrameScaler.empty(observation.shape, settings).moments.mean.shape
        grid = {each.name: each.grid for each in spec.inputs}.get(voxels_name(observation.name))
        return CloudCoder(rng, grid, shape, features, width) if grid else FrameCoder(rng, shape, features, width)

    coders = {observation.name: coder_for(observation) for observation in predicted}
    embedding = sum(coder.embedding_size for coder in coders.values())

    def member() -> Dynamics:
        cell = (partial(DirectCell, angles=angles) if is_direct else CELLS[settings.cell])(
            rng, settings, spec.action_size + disturbance_size, embedding, activation
        )
        return Disturbed(cell, spec.action_size, disturbance_size) if disturbance_size else cell

    dynamics = member() if settings.members == 1 else Ensemble.of([member() for _ in range(settings.members)])
    if published:
        reward = MLP(rng, [features, 300, 300, 300, 1], activation)
    else:
        reward = MLP(rng, [features, width, width, 1], activation, output_scale=0.0)
    continuation = None
    if settings.continuation_head:
        continuation = BernoulliHead(MLP(rng, [features, max(width // 2, 1), 1], activation))
    sizes = [features + spec.action_size, *[min(width, _WIDEST_PROBE)] * 2, embedding]
    probes = [MLP(rng, sizes, "silu") for _ in range(all_settings.doubt.probes)]
    contrast = Linear(rng, features, embedding + disturbance_size) if all_settings.loss.contrastive_weight else None
    statistics = Statistics(
        observations={observation.name: scaler_for(observation) for observation in (*spec.inputs, *feedback)},
        reward=Unscaled() if published else Standardiser.empty(()),
        can_terminate=filled(()),
        curiosity=Curiosity(filled((), float(all_settings.doubt.explore_steps > 0)), filled(())) if probes else None,
        has_rewards=spec.has_rewards,
        reads_reward=bool(feedback) and trial.reads_reward,
    )
    task = None
    if feedback and trial.task_size:
        seen = embedding - coders[FEEDBACK].embedding_size + disturbance_size
        task = TaskHead(rng, features, trial.task_size, 2 * seen + spec.action_size + disturbance_size, width)
    networks = Networks(
        coders, dynamics, GaussianHead(reward), continuation, Stacked.of(probes) if probes else None, contrast, task
    )
    return WorldModel(networks, statistics)
