"""Choosing a world model's parts for a problem."""

from functools import partial

import numpy as np

from reverie.core import Input, Spec
from reverie.models.dynamics import CELLS
from reverie.models.dynamics.direct import DirectCell
from reverie.models.dynamics.disturbed import Disturbed
from reverie.models.world_model import Networks, Statistics, WorldModel
from reverie.nn.coders import Coder, ConvolutionalCoder, FrameCoder, PassCoder, VectorCoder
from reverie.nn.frame_scaler import FrameScaler
from reverie.nn.heads import BernoulliHead, GaussianHead
from reverie.nn.layers import MLP, Activation, filled
from reverie.nn.scalers import AngleScaler, BitReducer, Scaler, Standardiser, Unscaled
from reverie.settings import ModelSettings


def build_world_model(rng: np.random.Generator, spec: Spec, settings: ModelSettings) -> WorldModel:
    published = settings.networks == "planet"
    activation: Activation = "relu" if published else "normed_silu"
    width = settings.hidden_size
    is_direct = settings.cell == "direct"
    predicted = sorted(spec.predicted, key=lambda each: each.name)
    disturbance_size = sum(each.shape[0] for each in spec.inputs if each not in predicted)
    periods = [period for each in predicted for period in each.periods or [0] * each.shape[0]]
    angles = tuple(np.flatnonzero(periods).tolist())
    if is_direct:
        features = 2 * len(periods) + 2 * len(angles) + settings.memory_size + disturbance_size
    else:
        features = settings.latent_size + settings.memory_size * (settings.cell != "stochastic") + disturbance_size

    def scaler_for(observation: Input) -> Scaler:
        if observation.periods:
            return AngleScaler(Standardiser.empty(observation.shape), observation.periods)
        if observation.kind == "vector":
            return Unscaled() if published and not is_direct else Standardiser.empty(observation.shape)
        return BitReducer() if published else FrameScaler.empty(observation.shape, settings)

    def coder_for(observation: Input) -> Coder:
        if is_direct:
            return PassCoder(
                sum(each.shape[0] for each in predicted[: predicted.index(observation)]), *observation.shape
            )
        if observation.kind == "vector":
            return VectorCoder(rng, observation.shape[0], features, width, activation)
        if published:
            return ConvolutionalCoder(rng, observation.shape[-1], features)
        return FrameCoder(rng, FrameScaler.empty(observation.shape, settings).moments.mean.shape, features, width)

    coders = {observation.name: coder_for(observation) for observation in predicted}
    embedding = sum(coder.embedding_size for coder in coders.values())
    dynamics = (partial(DirectCell, angles=angles) if is_direct else CELLS[settings.cell])(
        rng, settings, spec.action_size + disturbance_size, embedding, activation
    )
    if disturbance_size:
        dynamics = Disturbed(dynamics, spec.action_size, disturbance_size)
    if published:
        reward = MLP(rng, [features, 300, 300, 300, 1], activation)
    else:
        reward = MLP(rng, [features, width, width, 1], activation, output_scale=0.0)
    continuation = None
    if settings.continuation_head:
        continuation = BernoulliHead(MLP(rng, [features, max(width // 2, 1), 1], activation))
    statistics = Statistics(
        observations={observation.name: scaler_for(observation) for observation in spec.inputs},
        reward=Unscaled() if published else Standardiser.empty(()),
        can_terminate=filled(()),
        has_rewards=spec.has_rewards,
    )
    return WorldModel(Networks(coders, dynamics, GaussianHead(reward), continuation), statistics)
