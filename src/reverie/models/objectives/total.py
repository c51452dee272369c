"""The terms of `models/loss.py` and the optional ones, over an ensemble's members and a mesh's devices."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.models.disagreement import probe_loss
from reverie.models.dynamics import Belief, Cell
from reverie.models.loss import Metrics, Sequences, elbo_terms, step_weights
from reverie.models.objectives.batches import ModelBatch
from reverie.models.objectives.contrastive import contrastive_loss
from reverie.models.objectives.overshooting import overshooting_losses
from reverie.models.objectives.own import own_terms
from reverie.models.objectives.ranking import ranking_loss
from reverie.models.objectives.rollout import rollout_loss
from reverie.models.objectives.task import task_loss
from reverie.models.objectives.windows import Counts, Windows, open_loop, resampled
from reverie.models.world_model import Networks, Observations, WorldModel, merge_time, split_time
from reverie.nn.layout import Layout
from reverie.ops.gaussian import entropy, kl_divergence, kl_to_standard_normal
from reverie.ops.transforms import masked_mean
from reverie.settings import LossSettings, Settings


class Loss(NamedTuple):
    terms: Metrics
    """Not yet weighted. They are means over the time steps and the members."""
    metrics: Metrics
    posteriors: Belief
    embeddings: Float[Array, "time batch embedding"]


def model_loss(model: WorldModel, inputs: ModelBatch, key: PRNGKeyArray, settings: Settings) -> Loss:
    """Noise is drawn and means are taken over the whole batch, so how it is split changes nothing."""
    batch, dynamics, layout = inputs.augmented, model.dynamics, Layout(settings.mesh)
    scale_key, latent_key, action_key, overshoot_key = jax.random.split(key, 4)
    data = _sequences(model, inputs, settings.loss, scale_key, latent_key, action_key)

    def on_device(networks: Networks, part: Sequences) -> Any:
        return _elbo_of_members(model.with_networks(networks), part, settings.loss)

    embeddings, elbo = layout.over_windows(on_device, model.networks, data, settings.learning.micro_batches)
    targets = merge_time(data.targets or data.observations)
    windows = Windows(targets, embeddings, data.actions, data.rewards, jnp.asarray(batch.weights))

    def of_member(cell: Cell, counts: Counts, own: Any, start: Belief | None) -> tuple[Metrics, Metrics]:
        priors, posteriors, by_step = own
        # XLA would split them, and replicas would wait for each other's counts in the middle of an update.
        weights = layout.whole(step_weights(cell, batch, posteriors, counts))
        terms = {name: masked_mean(each[..., 0], weights[name]) for name, each in by_step.items()}
        member, seen = model.with_dynamics(cell), windows._replace(counts=counts * batch.observed, start=start)
        terms |= _optional_terms(member, seen, priors, posteriors, inputs, overshoot_key, settings.loss)
        if model.networks.task:
            is_first, task_key = jnp.asarray(batch.steps.is_first), jax.random.fold_in(latent_key, 3)
            terms["task"] = task_loss(member, cell.features(posteriors), seen, is_first, task_key)
        terms |= own_terms(member, seen, priors, posteriors, batch, jax.random.fold_in(latent_key, 4), settings.loss)
        prior, posterior = cell.moments(priors), cell.moments(posteriors)
        return terms, {
            "model/kl": masked_mean(kl_divergence(posterior, prior), counts),
            "model/prior_entropy": masked_mean(entropy(prior), counts),
            "model/posterior_entropy": masked_mean(entropy(posterior), counts),
        }

    counts, posteriors = windows.counts[None], elbo[1]
    if dynamics.members > 1:
        counts = resampled(windows.counts, dynamics.members, jax.random.fold_in(latent_key, 1))
    by_member = dynamics.each(of_member, counts, *dynamics.apart((elbo, inputs.carry.belief)))
    terms, metrics = jax.tree.map(jnp.mean, by_member)
    if probes := model.networks.probes:
        counts = resampled(windows.counts * batch.observed, probes.count, jax.random.fold_in(latent_key, 2))
        terms["probes"] = probe_loss(model, posteriors, batch.steps.action, embeddings, counts)
    return Loss(terms, {f"loss/{name}": term for name, term in terms.items()} | metrics, posteriors, embeddings)


def _sequences(
    model: WorldModel,
    inputs: ModelBatch,
    settings: LossSettings,
    scale_key: PRNGKeyArray,
    latent_key: PRNGKeyArray,
    action_key: PRNGKeyArray,
) -> Sequences:
    steps, mask = inputs.augmented
    actions = steps.action
    if settings.batch_action_noise:
        actions += settings.batch_action_noise * jax.random.normal(action_key, actions.shape)

    def scaled(observations: Observations) -> Observations:
        # Time and batch stay apart, as a mesh splits only one of them. Inputs and targets share their noise.
        return jax.vmap(model.scale)(observations, jax.random.split(scale_key, len(mask)))

    observations = scaled(steps.observation)
    return Sequences(
        observations=observations,
        targets=None if settings.decode_shifted else scaled(inputs.batch.steps.observation),
        actions=model.cell_inputs(actions, merge_time(observations)),
        rewards=model.statistics.reward.scale(steps.reward, scale_key),
        is_terminal=jnp.asarray(steps.is_terminal),
        is_observed=None if steps.is_observed is None else jnp.asarray(steps.is_observed),
        noise=jax.random.normal(latent_key, (*mask.shape, model.dynamics.latent_size)),
        start=jax.tree.map(lambda each: each[None], inputs.carry.belief),
    )


def _elbo_of_members(
    model: WorldModel, data: Sequences, settings: LossSettings
) -> tuple[Float[Array, "time batch embedding"], Any]:
    """The members share the embeddings. Their priors, posteriors and terms lie side by side on the last axis."""
    dynamics, embeddings = model.dynamics, split_time(model.embed(merge_time(data.observations)), len(data.noise))

    def of_member(cell: Cell, noise: Array, start: Belief | None) -> tuple[Belief, Belief, dict[str, Array]]:
        own = data._replace(noise=noise, start=start)
        priors, posteriors, terms = elbo_terms(model.with_dynamics(cell), embeddings, own, settings)
        return priors, posteriors, {name: each[..., None] for name, each in terms.items()}

    return embeddings, dynamics.joined(dynamics.each(of_member, *dynamics.apart((data.noise, data.start))))


def _optional_terms(
    model: WorldModel,
    windows: Windows,
    priors: Belief,
    posteriors: Belief,
    inputs: ModelBatch,
    key: PRNGKeyArray,
    settings: LossSettings,
) -> Metrics:
    networks, cell, rewards, counts = model.networks, model.dynamics, windows.rewards, windows.counts
    terms = {}
    if settings.rollout_weight or settings.ranking_weight:
        ahead = open_loop(cell, posteriors, windows)
    if settings.rollout_weight:
        terms["rollout"] = rollout_loss(model, ahead, windows)
    if settings.ranking_weight:
        later = slice(-len(ahead), None)
        terms["ranking"] = ranking_loss(networks.reward.mean(ahead), rewards[later], counts[later], settings.views)
    if networks.contrast and inputs.carry.queue:
        queries = networks.contrast(cell.features(priors.likeliest))
        terms["contrastive"] = contrastive_loss(queries, windows, inputs.carry.queue, settings.views)
    if settings.global_prior:
        terms["global_prior"] = masked_mean(kl_to_standard_normal(cell.moments(posteriors)), counts)
    if settings.overshoot > 1:
        noise = jax.random.normal(key, (settings.overshoot, *counts.shape, cell.latent_size))
        everywhere = cell.at(posteriors, slice(None), windows.start)
        far = overshooting_losses(networks, everywhere, windows.cell_inputs, rewards, counts, noise, settings)
        terms["overshoot_latent"], terms["overshoot_reward"] = far
    return terms
