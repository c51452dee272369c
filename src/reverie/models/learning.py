"""One step of learning for the world model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from reverie.core import Batch, Position
from reverie.models.disagreement import with_usual_disagreement
from reverie.models.objectives.contrastive import Queue
from reverie.models.objectives.gating import gated
from reverie.models.objectives.total import Loss, Memory, Metrics, model_loss
from reverie.models.objectives.windows import in_views, with_shifted_frames
from reverie.models.world_model import Networks, PosteriorBatch, WorldModel
from reverie.nn.layout import Layout
from reverie.nn.parts import with_parts_of
from reverie.ops.transforms import select_rows
from reverie.optim.optimiser import Optimiser, OptimiserState
from reverie.optim.schedules import Plateau, scheduled
from reverie.settings import LearningSettings, Settings

Objective = Callable[[Networks], Loss]

# Past the indices that `WorldModel.scale` folds into the same key.
_SHIFT_STREAM = 1000
_MAIN_TERMS = ("reward", "overshoot_reward", "task")


class Learned(NamedTuple):
    model: WorldModel
    optimiser: OptimiserState
    memory: Memory
    metrics: Metrics
    posterior_batch: PosteriorBatch


def first_optimiser(model: WorldModel, settings: LearningSettings) -> OptimiserState:
    return _optimiser(settings, 1.0).init(model.networks, Plateau.empty() if settings.plateau_factor < 1 else None)


def first_memory(model: WorldModel, settings: Settings) -> Memory:
    contrast = model.networks.contrast
    return Memory(
        model.dynamics.initial(settings.learning.batch_size) if settings.data.carry_belief else None,
        Queue.empty(settings.loss.contrastive_queue, len(contrast.bias)) if contrast else None,
    )


def learn_model(
    model: WorldModel,
    optimiser: OptimiserState,
    memory: Memory,
    batch: Batch,
    key: PRNGKeyArray,
    position: Position,
    settings: Settings,
    further_terms: Callable[[PosteriorBatch], Metrics] = lambda _: {},
    only_watches: bool = False,
) -> Learned:
    """One update of statistics and weights, unless it `only_watches`. The next batch may go on from this one."""
    model = model.exploring_if(jnp.asarray(position.steps) < settings.doubt.explore_steps)
    steps = model.with_feedback(batch.steps)._replace(reward=model.while_exploring(0.0, batch.steps.taught_reward))
    seen = batch = in_views(batch._replace(steps=steps), settings.loss.views)
    if settings.loss.frame_shift:
        seen = with_shifted_frames(batch, settings.loss, jax.random.fold_in(key, _SHIFT_STREAM))
    targets = None if settings.loss.decode_shifted else batch.steps.observation
    frozen = model
    if not only_watches:
        model = with_parts_of(model, model.measured(seen, key), settings.learning.freeze, "model")
    if (start := memory.belief) is not None:
        fresh = model.dynamics.initial(len(start.mean))
        memory = memory._replace(belief=select_rows(batch.steps.starts_belief[0], fresh, start))

    def objective(networks: Networks) -> Loss:
        trained = model.with_networks(networks)
        sharing = Layout(settings.mesh), settings.learning.micro_batches
        loss = model_loss(trained, seen, key, settings.loss, memory, targets, settings.trial.task_weight, *sharing)
        return loss._replace(
            terms=loss.terms | further_terms(PosteriorBatch.of(model, batch, loss.posteriors, memory.belief))
        )

    if only_watches:
        loss = objective(model.networks)
        return Learned(
            model,
            optimiser,
            _after(model, memory, loss, batch),
            loss.metrics,
            PosteriorBatch.of(model, batch, loss.posteriors, memory.belief),
        )
    gradients, loss = (_gated_gradients if settings.loss.gate_gradients else _gradients)(objective, model.networks)
    networks, optimiser, metrics = _descended(model.networks, gradients, loss, optimiser, position, settings.learning)
    model = model.with_networks(networks)
    if networks.probes:
        model, metrics["model/disagreement"] = with_usual_disagreement(model, loss.posteriors, batch)
        model = with_parts_of(frozen, model, settings.learning.freeze, "model")
    posterior_batch = PosteriorBatch.of(model, batch, loss.posteriors, memory.belief)
    return Learned(model, optimiser, _after(model, memory, loss, batch), loss.metrics | metrics, posterior_batch)


def learn_model_if(condition: Bool[Array, ""], *arguments: Any) -> Learned:
    """Otherwise it only watches, and the measures of its step are 0."""
    names = jax.eval_shape(lambda: learn_model(*arguments).metrics)

    def watch() -> Learned:
        watched = learn_model(*arguments, only_watches=True)  # type: ignore[misc]
        return watched._replace(metrics=dict.fromkeys(names, jnp.zeros(())) | watched.metrics)

    learned: Learned = jax.lax.cond(condition, lambda: learn_model(*arguments), watch)
    return learned


def _after(model: WorldModel, memory: Memory, loss: Loss, batch: Batch) -> Memory:
    return Memory(
        memory.belief and model.dynamics.at(loss.posteriors, -1, memory.belief),
        memory.queue and memory.queue.with_more(loss.embeddings, batch.mask),
    )


def _gradients(objective: Objective, networks: Networks) -> tuple[Networks, Loss]:
    return jax.grad(lambda each: ((loss := objective(each)).total, loss), has_aux=True)(networks)


def _gated_gradients(objective: Objective, networks: Networks) -> tuple[Networks, Loss]:
    def auxiliaries(loss: Loss) -> list[str]:
        return sorted(loss.terms.keys() - _MAIN_TERMS)

    def terms(networks: Networks) -> tuple[Array, Loss]:
        loss = objective(networks)
        main = sum(loss.terms.get(name, 0.0) for name in _MAIN_TERMS)
        return jnp.stack([main, *(loss.terms[name] for name in auxiliaries(loss))]), loss

    separate, loss = jax.jacrev(terms, has_aux=True)(networks)
    gradients, cosines = gated(separate)
    logged = {f"cosine/{name}": each for name, each in zip(auxiliaries(loss), cosines, strict=True) if name != "probes"}
    return gradients, loss._replace(metrics=loss.metrics | logged)


def _descended(
    networks: Networks,
    gradients: Networks,
    loss: Loss,
    state: OptimiserState,
    position: Position,
    settings: LearningSettings,
) -> tuple[Networks, OptimiserState, Metrics]:
    share = scheduled(settings, state.count, position) * (state.plateau.share if state.plateau else 1)
    share /= 1 + (state.count / settings.rate_halves_after if settings.rate_halves_after else 0)
    networks, state, norm = _optimiser(settings, share).step(networks, gradients, state)
    state = replace(state, plateau=state.plateau and state.plateau.after(loss.total, state.count, settings))
    metrics = {"model/gradient_norm": norm, "model/clipped_norm": jnp.minimum(norm, settings.clip_norm)}
    return (
        networks,
        state,
        metrics | ({} if isinstance(share, float) else {"model/rate": settings.learning_rate * share}),
    )


def _optimiser(settings: LearningSettings, share: Float[Array, ""] | float) -> Optimiser:
    return Optimiser(settings, settings.learning_rate * share, settings.adam_epsilon, settings.clip_norm)
