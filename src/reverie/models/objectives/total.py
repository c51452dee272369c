"""The world model's loss: the negative evidence lower bound, and the optional terms."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.core import Batch
from reverie.models.disagreement import probe_loss
from reverie.models.dynamics import Belief, Dynamics
from reverie.models.objectives.contrastive import Queue, contrastive_loss
from reverie.models.objectives.elbo import Given, elbo_terms
from reverie.models.objectives.overshooting import overshooting_losses
from reverie.models.objectives.ranking import ranking_loss
from reverie.models.objectives.rollout import rollout_loss
from reverie.models.objectives.task import task_loss
from reverie.models.objectives.windows import Counts, Windows, open_loop, resampled
from reverie.models.world_model import Observations, WorldModel, foreseeable, merge_time
from reverie.nn.layout import Layout
from reverie.ops.gaussian import entropy, kl_divergence, kl_to_standard_normal
from reverie.ops.transforms import masked_mean
from reverie.settings import LossSettings
from reverie.settings.mesh import MeshPlan

Metrics = dict[str, Float[Array, ""]]

# Endings are rare, and a planner must see them coming.
_CONTINUATION_WEIGHT = 10.0
_ONE_DEVICE = Layout(MeshPlan())


class Memory(NamedTuple):
    """What one update hands to the next, where the settings ask for it."""

    belief: Belief | None = None
    queue: Queue | None = None


class Loss(NamedTuple):
    terms: Metrics
    """Weighted, and as means over the members."""
    metrics: Metrics
    posteriors: Belief
    embeddings: Float[Array, "time batch embedding"]

    @property
    def total(self) -> Float[Array, ""]:
        return jnp.asarray(sum(self.terms.values()))


def model_loss(
    model: WorldModel,
    batch: Batch,
    key: PRNGKeyArray,
    settings: LossSettings,
    memory: Memory | None = None,
    targets: Observations | None = None,
    task_weight: float = 1.0,
    layout: Layout = _ONE_DEVICE,
    micro_batches: int = 1,
) -> Loss:
    """The decoders learn `targets`, with the inputs' own noise, or else the inputs.

    Noise is drawn and means are taken over the whole batch, so how it is split changes nothing.
    """
    (steps, mask), (start, queue), dynamics = batch, memory or Memory(), model.dynamics
    scale_key, latent_key, action_key, overshoot_key = jax.random.split(key, 4)
    actions = steps.action
    if settings.batch_action_noise:
        actions += settings.batch_action_noise * jax.random.normal(action_key, actions.shape)

    def scaled(observations: Observations) -> Observations:
        # Time and batch stay apart, as a mesh splits only one of them.
        return jax.vmap(model.scale)(observations, jax.random.split(scale_key, len(mask)))

    inputs = scaled(steps.observation)
    given = Given(
        inputs,
        None if targets is None else scaled(targets),
        model.drives(actions, merge_time(inputs)),
        model.statistics.reward.scale(steps.reward, scale_key),
        jnp.asarray(steps.is_terminal),
        None if steps.is_observed is None else jnp.asarray(steps.is_observed),
        jax.random.normal(latent_key, (*mask.shape, dynamics.latent_size)),
        jax.tree.map(lambda each: each[None], start),
    )
    found = layout.over_windows(
        lambda networks, part: elbo_terms(model.with_networks(networks), part, settings),
        *(model.networks, given, micro_batches),
    )
    posteriors = found.posteriors
    windows = Windows(
        merge_time(given.targets or given.inputs),
        found.embeddings,
        given.drives,
        given.rewards,
        jnp.asarray(batch.weights),
    )

    def for_member(
        cell: Dynamics,
        counts: Counts,
        priors: Belief,
        posteriors: Belief,
        losses: dict[str, Array],
        start: Belief | None,
    ) -> Metrics:
        observed = counts * batch.observed
        seen = model.with_dynamics(cell), windows._replace(counts=observed, start=start), priors, posteriors
        counted = {
            "latent": foreseeable(steps, observed),
            "observation": observed,
            "reward": counts * (~steps.is_first & cell.has_history(posteriors)),
        }
        # XLA would split them, and replicas would wait for each other's counts in the middle of an update.
        counted = layout.whole(counted)
        terms = {name: masked_mean(each[..., 0], counted.get(name, counts)) for name, each in losses.items()}
        terms |= _further_terms(*seen, queue, overshoot_key, settings)
        if model.networks.task:
            is_first, task_key = jnp.asarray(steps.is_first), jax.random.fold_in(latent_key, 3)
            terms["task"] = task_loss(seen[0], cell.features(posteriors), seen[1], is_first, task_key)
        prior, posterior = cell.moments(priors), cell.moments(posteriors)
        return {f"loss/{name}": value for name, value in terms.items()} | {
            "model/kl": masked_mean(kl_divergence(posterior, prior), counts),
            "model/prior_entropy": masked_mean(entropy(prior), counts),
            "model/posterior_entropy": masked_mean(entropy(posterior), counts),
        }

    counts = windows.counts[None]
    if dynamics.members > 1:
        counts = resampled(windows.counts, dynamics.members, jax.random.fold_in(latent_key, 1))
    metrics = jax.tree.map(jnp.mean, dynamics.each(for_member, counts, *dynamics.apart((*found[1:], start))))
    if probes := model.networks.probes:
        counts = resampled(windows.counts * batch.observed, probes.count, jax.random.fold_in(latent_key, 2))
        metrics["loss/probes"] = probe_loss(model, posteriors, steps.action, windows.embeddings, counts)
    weights = [*_weights(settings), ("task", task_weight)]
    terms = {name: weight * metrics[f"loss/{name}"] for name, weight in weights if f"loss/{name}" in metrics}
    return Loss(terms, metrics, posteriors, windows.embeddings)


def _weights(settings: LossSettings) -> list[tuple[str, float]]:
    return [
        ("latent", 1.0),
        ("observation", settings.observation_weight),
        ("reward", settings.reward_weight),
        ("continuation", _CONTINUATION_WEIGHT),
        ("rollout", settings.rollout_weight),
        ("ranking", settings.ranking_weight),
        ("contrastive", settings.contrastive_weight),
        ("global_prior", settings.global_prior),
        ("overshoot_latent", settings.overshoot_weight),
        ("overshoot_reward", settings.overshoot_reward_weight),
        ("probes", 1.0),
    ]


def _further_terms(
    model: WorldModel,
    windows: Windows,
    priors: Belief,
    posteriors: Belief,
    queue: Queue | None,
    key: PRNGKeyArray,
    settings: LossSettings,
) -> Metrics:
    networks, dynamics, (_, _, drives, rewards, counts, start), terms = model.networks, model.dynamics, windows, {}
    if settings.rollout_weight or settings.ranking_weight:
        ahead = open_loop(dynamics, posteriors, windows)
    if settings.rollout_weight:
        terms["rollout"] = rollout_loss(model, ahead, windows)
    if settings.ranking_weight:
        later = slice(-len(ahead), None)
        terms["ranking"] = ranking_loss(networks.reward.mean(ahead), rewards[later], counts[later], settings.views)
    if networks.contrast and queue:
        queries = networks.contrast(dynamics.features(priors.likeliest))
        terms["contrastive"] = contrastive_loss(queries, windows, queue, settings.views)
    if settings.global_prior:
        terms["global_prior"] = masked_mean(kl_to_standard_normal(dynamics.moments(posteriors)), counts)
    if settings.overshoot > 1:
        noise = jax.random.normal(key, (settings.overshoot, *counts.shape, dynamics.latent_size))
        everywhere = dynamics.at(posteriors, slice(None), start)
        far = overshooting_losses(networks, everywhere, drives, rewards, counts, noise, settings)
        terms["overshoot_latent"], terms["overshoot_reward"] = far
    return terms
