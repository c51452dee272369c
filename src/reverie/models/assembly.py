"""Choosing a world model's parts for a problem."""

import numpy as np

from reverie.core import Input, Spec
from reverie.models.dynamics import CELLS
from reverie.models.world_model import Networks, Statistics, WorldModel
from reverie.nn.coders import Coder, ConvolutionalCoder, PatchCoder, VectorCoder
from reverie.nn.heads import BernoulliHead, GaussianHead
from reverie.nn.layers import MLP, Activation, filled
from reverie.nn.scalers import BitReducer, PatchScaler, Scaler, Standardiser, Unscaled
from reverie.settings import ModelSettings


def build_world_model(rng: np.random.Generator, spec: Spec, settings: ModelSettings) -> WorldModel:
    published = settings.networks == "planet"
    activation: Activation = "relu" if published else "normed_silu"
    width = settings.hidden_size
    features = settings.latent_size + (0 if settings.cell == "stochastic" else settings.memory_size)

    def parts_for(observation: Input) -> tuple[Scaler, Coder]:
        if observation.kind == "vector":
            coder = VectorCoder(rng, observation.shape[0], features, width, activation)
            return Unscaled() if published else Standardiser.empty(observation.shape), coder
        if published:
            return BitReducer(), ConvolutionalCoder(rng, observation.shape[-1], features)
        scaler = PatchScaler.empty(observation.shape)
        return scaler, PatchCoder(rng, scaler.moments.mean.shape, features, width)

    parts = {observation.name: parts_for(observation) for observation in spec.inputs}
    coders = {name: coder for name, (_, coder) in parts.items()}
    embedding = sum(coder.embedding_size for coder in coders.values())
    dynamics = CELLS[settings.cell](rng, settings, spec.action_size, embedding, activation)
    if published:
        reward = MLP(rng, [features, 300, 300, 300, 1], activation)
    else:
        reward = MLP(rng, [features, width, width, 1], activation, output_scale=0.0)
    continuation = None
    if settings.continuation_head:
        continuation = BernoulliHead(MLP(rng, [features, max(width // 2, 1), 1], activation))
    statistics = Statistics(
        observations={name: scaler for name, (scaler, _) in parts.items()},
        reward=Unscaled() if published else Standardiser.empty(()),
        can_terminate=filled(()),
    )
    return WorldModel(Networks(coders, dynamics, GaussianHead(reward), continuation), statistics)
