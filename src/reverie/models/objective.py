"""The world model's loss, and one step of learning on it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from reverie.core import Batch
from reverie.models.dynamics import Belief
from reverie.models.overshooting import overshooting_losses
from reverie.models.world_model import Features, Networks, Observations, WorldModel, merge_time, split_time
from reverie.nn.coders import PassCoder
from reverie.nn.optimiser import Optimiser, OptimiserState
from reverie.ops.gaussian import entropy, kl_divergence, kl_to_standard_normal
from reverie.ops.shifts import shifted
from reverie.ops.transforms import masked_mean, select_rows
from reverie.settings import LearningSettings, LossSettings

Metrics = dict[str, Float[Array, ""]]

# Endings are rare, and a planner must see them coming.
_CONTINUATION_WEIGHT = 10.0
_NEGLIGIBLE_SQUARE = 1e-6
# Past the indices that `WorldModel.scale` folds into the same key.
_SHIFT_STREAM = 1000


def model_loss(
    model: WorldModel, batch: Batch, key: PRNGKeyArray, settings: LossSettings, start: Belief | None = None
) -> tuple[Float[Array, ""], tuple[Belief, Metrics]]:
    """The negative evidence lower bound with its optional terms; and the posteriors, and each term unweighted."""
    steps, mask = batch
    networks, dynamics, length = model.networks, model.dynamics, len(mask)
    scale_key, latent_key, action_key, overshoot_key = jax.random.split(key, 4)

    actions = steps.action
    if settings.batch_action_noise:
        actions += settings.batch_action_noise * jax.random.normal(action_key, actions.shape)
    scaled = model.scale(merge_time(steps.observation), scale_key)
    actions = model.drives(actions, scaled)
    rewards = model.statistics.reward.scale(steps.reward, scale_key)
    noise = jax.random.normal(latent_key, (*mask.shape, dynamics.latent_size))
    priors, posteriors = dynamics.filter(split_time(model.embed(scaled), length), actions, noise, start)
    features = dynamics.features(posteriors)

    latent = dynamics.loss(priors, posteriors, settings.free_nats, settings.posterior_pull)
    terms = {"latent": (1.0, masked_mean(latent, mask))}
    if not all(isinstance(coder, PassCoder) for coder in networks.coders.values()):
        reconstruction = _reconstruction_loss(model, merge_time(features), scaled).reshape(mask.shape)
        terms["observation"] = (settings.observation_weight, masked_mean(reconstruction, mask))
    if model.statistics.has_rewards:
        rewarded = mask & ~steps.is_first & dynamics.has_history(posteriors)
        terms["reward"] = (settings.reward_weight, masked_mean(networks.reward.loss(features, rewards), rewarded))
    if networks.continuation is not None:
        continuation = networks.continuation.loss(features, 1.0 - steps.is_terminal)
        terms["continuation"] = (_CONTINUATION_WEIGHT, masked_mean(continuation, mask))
    if settings.rollout_weight:
        terms["rollout"] = (settings.rollout_weight, _rollout_loss(model, posteriors, actions, scaled, mask))
    if settings.global_prior:
        spread = kl_to_standard_normal(dynamics.moments(posteriors))
        terms["global_prior"] = (settings.global_prior, masked_mean(spread, mask))
    if settings.overshoot > 1:
        far_noise = jax.random.normal(overshoot_key, (settings.overshoot, *noise.shape))
        far = overshooting_losses(networks, posteriors, actions, rewards, mask, far_noise, settings)
        terms["overshoot_latent"] = (settings.overshoot_weight, far[0])
        terms["overshoot_reward"] = (settings.overshoot_reward_weight, far[1])

    total = jnp.asarray(sum(weight * value for weight, value in terms.values()))
    prior, posterior = dynamics.moments(priors), dynamics.moments(posteriors)
    metrics = {f"loss/{name}": value for name, (_, value) in terms.items()} | {
        "model/kl": masked_mean(kl_divergence(posterior, prior), mask),
        "model/prior_entropy": masked_mean(entropy(prior), mask),
        "model/posterior_entropy": masked_mean(entropy(posterior), mask),
    }
    return total, (posteriors, metrics)


def learn_model(
    model: WorldModel,
    optimiser: OptimiserState,
    batch: Batch,
    key: PRNGKeyArray,
    loss: LossSettings,
    learning: LearningSettings,
    start: Belief | None = None,
    further_loss: Callable[[WorldModel, Belief], Float[Array, ""]] = lambda *_: jnp.zeros(()),
) -> tuple[WorldModel, OptimiserState, Belief, Metrics]:
    """One update of statistics and weights. It also gives the batch's posteriors, filtered from `start`."""
    if loss.frame_shift:
        batch = _with_shifted_frames(batch, loss.frame_shift, jax.random.fold_in(key, _SHIFT_STREAM))
    model = model.measured(batch, key)
    if start is not None:
        start = select_rows(jnp.asarray(batch.steps.is_first[0]), model.dynamics.initial(len(start.mean)), start)

    def objective(networks: Networks) -> tuple[Array, tuple[Belief, Metrics]]:
        total, (posteriors, metrics) = model_loss(model.with_networks(networks), batch, key, loss, start)
        return total + further_loss(model, posteriors), (posteriors, metrics)

    gradients, (posteriors, metrics) = jax.grad(objective, has_aux=True)(model.networks)
    slowing = optimiser.count / learning.rate_halves_after if learning.rate_halves_after else 0
    descent = Optimiser(learning.learning_rate / (1 + slowing), learning.adam_epsilon, learning.clip_norm)
    networks, optimiser, norm = descent.step(model.networks, gradients, optimiser)
    metrics |= {"model/gradient_norm": norm, "model/clipped_norm": jnp.minimum(norm, learning.clip_norm)}
    return model.with_networks(networks), optimiser, posteriors, metrics


def _with_shifted_frames(batch: Batch, most: int, key: PRNGKeyArray) -> Batch:
    observation = {
        name: shifted(jnp.asarray(values), most, jax.random.fold_in(key, index)) if values.ndim == 5 else values
        for index, (name, values) in enumerate(sorted(batch.steps.observation.items()))
    }
    return batch._replace(steps=batch.steps._replace(observation=observation))


def _reconstruction_loss(model: WorldModel, features: Features, scaled: Observations) -> Float[Array, " rows"]:
    """Unit-variance Gaussian likelihoods, summed over every pixel and dimension."""
    total = jnp.zeros(len(features))
    for name, coder in model.networks.coders.items():
        errors = (coder.decode(features) - scaled[name]).reshape(len(features), -1)
        total += model.statistics.observations[name].loss_weight * 0.5 * jnp.sum(errors**2, axis=-1)
    return total


def _rollout_loss(
    model: WorldModel,
    posteriors: Belief,
    actions: Float[Array, "time batch action"],
    scaled: Observations,
    mask: Bool[Array, "time batch"],
) -> Float[Array, ""]:
    """The log of the mean squared error of forecasting the last three quarters of each window from the first.

    The log makes every distance and every reading count alike, however large their errors are.
    """
    dynamics, context = model.dynamics, max(len(mask) // 4, 1)
    start = jax.tree.map(lambda each: each[context - 1], posteriors)
    still = jnp.zeros((*mask[context:].shape, dynamics.latent_size))
    features = merge_time(dynamics.features(dynamics.imagine(start, actions[context:], still)))
    valid, total = mask[context:, :, None], jnp.zeros(())
    for name, coder in model.networks.coders.items():
        squares = (coder.decode(features) - scaled[name][-len(features) :]) ** 2
        squares = squares.reshape(*valid.shape[:2], -1)
        if scaled[name].ndim > 2:
            squares = squares.mean(axis=-1, keepdims=True)
        means = jnp.sum(valid * squares, axis=1) / jnp.maximum(valid.sum(axis=1), 1)
        total += masked_mean(0.5 * jnp.log(means + _NEGLIGIBLE_SQUARE).sum(axis=-1), mask[context:].any(axis=1))
    return total
