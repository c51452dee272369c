"""The world model's loss against plain loops in NumPy."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import VECTOR_SPEC, random_batch
from jax.flatten_util import ravel_pytree

from reverie.core import Controls, Input, Position, Spec
from reverie.models.assembly import build_world_model
from reverie.models.dynamics.base import Belief, floored_kl
from reverie.models.learning import first_optimiser, learn_model
from reverie.models.loss import weighted
from reverie.models.objectives.batches import ModelBatch, ModelCarry
from reverie.models.objectives.overshooting import overshooting_losses
from reverie.models.objectives.total import model_loss
from reverie.settings import LearningSettings, LossSettings, ModelSettings, Settings

LENGTHS, LATENT, KEY = [5, 2, 4], 4, jax.random.key(0)
MODEL = build_world_model(
    np.random.default_rng(0),
    VECTOR_SPEC,
    Settings(model=ModelSettings("planet", memory_size=6, latent_size=LATENT, hidden_size=8)),
)
BATCH = jax.tree.map(jnp.array, random_batch(VECTOR_SPEC, LENGTHS))
CELLS = [(t, window) for window, length in enumerate(LENGTHS) for t in range(length)]


@partial(jax.jit, static_argnums=3)
def loss_of(model, batch, key, settings):
    loss = model_loss(model, ModelBatch(batch, batch), key, Settings(loss=settings))
    return sum(weighted(loss.terms, Settings(loss=settings)).values()), (loss.posteriors, loss.metrics)


def test_a_term_with_no_weight_is_an_error():
    with pytest.raises(ValueError, match="'novel' has no weight"):
        weighted({"reward": jnp.ones(()), "novel": jnp.ones(())}, Settings())


def kl(mean, std, other_mean, other_std):
    mean, std, other_mean, other_std = map(np.asarray, (mean, std, other_mean, other_std))
    return np.sum(np.log(other_std / std) + (std**2 + (mean - other_mean) ** 2) / (2 * other_std**2) - 0.5)


def at(beliefs, t, window):
    return jax.tree.map(lambda each: each[t, window], beliefs)


def test_every_term_matches_a_plain_loop():
    settings = LossSettings(observation_weight=0.7, free_nats=0.25, global_prior=0.1)
    total, (posteriors, metrics) = loss_of(MODEL, BATCH, KEY, settings)
    cell, networks, steps = MODEL.dynamics, MODEL.networks, BATCH.steps
    kls, to_normal, pixels, rewards, endings = [], [], [], [], []
    for t, window in CELLS:
        posterior = at(posteriors, t, window)
        before = at(posteriors, t - 1, window) if t else jax.tree.map(lambda each: each[0], cell.initial(1))
        prior = cell.predict(before, steps.action[t, window], jnp.zeros(LATENT))
        kls.append(kl(posterior.mean, posterior.std, prior.mean, prior.std))
        to_normal.append(kl(posterior.mean, posterior.std, 0, 1))
        features = cell.features(posterior)
        decoded = networks.autoencoders["state"].decode(features[None])[0]
        pixels.append(0.5 * np.sum((decoded - steps.observation["state"][t, window]) ** 2))
        if not steps.is_first[t, window]:
            rewards.append(0.5 * (networks.reward.mean(features) - steps.reward[t, window]) ** 2)
        continuation = networks.continuation.mean(features)
        endings.append(-np.log(1 - continuation if steps.is_terminal[t, window] else continuation))

    assert min(kls) < settings.free_nats < max(kls), "free nats should bind on some steps only"
    latent = np.mean(np.maximum(np.array(kls) - settings.free_nats, 0))
    assert metrics["loss/latent"] == pytest.approx(latent, rel=1e-4)
    assert metrics["model/kl"] == pytest.approx(np.mean(kls), rel=1e-4)
    assert metrics["loss/global_prior"] == pytest.approx(np.mean(to_normal), rel=1e-4)
    expected = latent + 0.1 * np.mean(to_normal) + 0.7 * np.mean(pixels) + 10 * (np.mean(rewards) + np.mean(endings))
    assert total == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("furthest", [2, 4, 6])
def test_overshooting_matches_a_plain_loop(furthest):
    settings, cell, steps = LossSettings(overshoot=furthest, free_nats=0.05), MODEL.dynamics, BATCH.steps
    _, (posteriors, _) = loss_of(MODEL, BATCH, KEY, LossSettings())
    noise = jnp.array(np.random.default_rng(2).normal(size=(furthest, *BATCH.mask.shape, LATENT)))
    latent, reward = {}, {}
    for t, window in CELLS:
        belief = at(posteriors, t, window)
        for distance in range(1, min(furthest, LENGTHS[window] - 1 - t) + 1):
            belief = cell.predict(belief, steps.action[t + distance, window], noise[distance - 1, t, window])
            if distance >= 2:
                target = at(posteriors, t + distance, window)
                latent.setdefault(distance, []).append(max(kl(*target[:2], *belief[:2]) - 0.05, 0))
                error = MODEL.networks.reward.mean(cell.features(belief)) - steps.reward[t + distance, window]
                reward.setdefault(distance, []).append(0.5 * error**2)

    found = overshooting_losses(MODEL.networks, posteriors, steps.action, steps.reward, BATCH.mask, noise, settings)
    expected = [np.mean([np.mean(cells) for cells in losses.values()]) for losses in (latent, reward)]
    assert min(expected) > 0
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("detach", [True, False])
def test_overshot_targets_are_detached_unless_asked(detach):
    _, (posteriors, _) = loss_of(MODEL, BATCH, KEY, LossSettings())
    settings = LossSettings(overshoot=2, free_nats=0.0, overshoot_detach=detach)
    rest = (BATCH.steps.action, BATCH.steps.reward, BATCH.mask, jnp.zeros((2, *posteriors.mean.shape)), settings)
    gradients = jax.grad(lambda beliefs: overshooting_losses(MODEL.networks, beliefs, *rest)[0])(posteriors)
    assert gradients.mean.any() != detach


def test_the_pull_scales_only_the_posteriors_gradient():
    def slopes(free_nats, pull):
        def loss(means):
            prior, posterior = (Belief(mean[None], jnp.ones(1), mean[None], jnp.zeros(0)) for mean in means)
            return floored_kl(prior, posterior, free_nats, pull)

        return jax.grad(loss)(jnp.array([0.0, 2.0])).tolist()

    assert slopes(1.0, 0.25) == [-2, 0.5]
    assert slopes(3.0, 0.25) == [0, 0]


def test_padding_does_not_count_and_options_do():
    settings = LossSettings(overshoot=3, overshoot_weight=0.5, overshoot_reward_weight=2.0, free_nats=0.0)
    total, (_, metrics) = loss_of(MODEL, BATCH, KEY, settings)

    def spoil(column):
        padding = ~BATCH.mask.reshape(*BATCH.mask.shape, *[1] * (column.ndim - 2))
        return jnp.where(padding, jnp.ones_like(column), column)

    assert loss_of(MODEL, BATCH._replace(steps=jax.tree.map(spoil, BATCH.steps)), KEY, settings)[0] == total
    plain = replace(settings, overshoot=1)
    overshot = 0.5 * metrics["loss/overshoot_latent"] + 2 * metrics["loss/overshoot_reward"]
    assert total == pytest.approx(float(loss_of(MODEL, BATCH, KEY, plain)[0] + overshot), rel=1e-5)
    assert loss_of(MODEL, BATCH, KEY, replace(plain, batch_action_noise=0.5))[0] != pytest.approx(
        float(total - overshot)
    )


def test_the_rate_has_halved_after_so_many_updates():
    optimiser = replace(first_optimiser(MODEL, LearningSettings(optimiser="adam")), count=jnp.int32(50))

    def stride(halves_after):
        settings = Settings(learning=LearningSettings(rate_halves_after=halves_after))
        model, *_ = jax.jit(learn_model, static_argnums=6)(
            MODEL, optimiser, ModelCarry(), BATCH, KEY, Position(), settings
        )
        return ravel_pytree(model.networks)[0] - ravel_pytree(MODEL.networks)[0]

    steady = stride(0)
    assert np.abs(steady).max() > 1e-3
    np.testing.assert_allclose(stride(50), steady / 2, atol=1e-6)


def test_an_update_learns_from_shifted_frames(monkeypatch):
    spec, seen = Spec((Input("image", "image", (8, 8, 1)), *VECTOR_SPEC.inputs), Controls(2)), []
    model = build_world_model(
        np.random.default_rng(0), spec, Settings(model=ModelSettings(memory_size=4, hidden_size=4))
    )
    batch = random_batch(spec, [2] * 16)

    def with_statistics(_, batch, key):
        seen.append(batch.steps.observation)
        raise StopIteration

    monkeypatch.setattr(type(model), "with_statistics", with_statistics)
    with pytest.raises(StopIteration):
        learn_model(
            model,
            first_optimiser(model, LearningSettings()),
            ModelCarry(),
            batch,
            KEY,
            Position(),
            Settings(loss=LossSettings(frame_shift=1)),
        )
    given, (found,) = batch.steps.observation, seen
    np.testing.assert_array_equal(found["state"], given["state"])
    moves = [
        (y, x)
        for window in range(16)
        for y, x in np.ndindex(3, 3)
        if np.array_equal(found["image"][:, window, 1:7, 1:7], given["image"][:, window, y : y + 6, x : x + 6])
    ]
    assert len(moves) == 16 and len(set(moves)) > 3
