"""The contracts that cells, encoders, planners and losses must keep. Each check raises `AssertionError`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core import Batch, Controls, Input, Spec
from reverie.models.assembly import build_world_model
from reverie.models.dynamics import Cell
from reverie.models.objectives.batches import ModelBatch
from reverie.models.objectives.total import model_loss
from reverie.nn.layout import Layout
from reverie.nn.own import Encoder, adopt
from reverie.planners import build_planner
from reverie.settings import Settings
from reverie.settings.options import with_values

_TIME, _BATCH, _ACTION, _EMBEDDING = 5, 3, 2, 7
_SMALL = with_values(Settings(), {"memory_size": 12, "latent_size": 6, "hidden_size": 16})


def check_cell(make: Callable[..., Cell], **settings: Any) -> None:
    """Check that a cell filters as it steps, uses the action and the observation at the right time, and can learn.

    Args:
        make: The class, or a function that makes a cell.
        settings: Changes to the small sizes that it is made with, such as `latent_size`.
    """
    rng = np.random.default_rng(0)
    cell = adopt(make(rng, with_values(_SMALL, settings).model, _ACTION, _EMBEDDING, "normed_silu"), Cell)
    embeddings, actions, noise = (_normal(rng, _TIME, _BATCH, size) for size in (_EMBEDDING, _ACTION, cell.latent_size))
    belief = cell.initial(_BATCH)
    prior = cell.predict(belief, actions[0], noise[0])
    for method, result in (("predict", prior), ("correct", cell.correct(prior, embeddings[0], noise[0]))):
        wanted, found = (jax.tree.map(jnp.shape, each) for each in (belief, result))
        _require(found == wanted, f"{method} must return the shapes {wanted}, and returns {found}.")
    _require(cell.features(prior).shape == (_BATCH, cell.feature_size), "features must have the size feature_size.")
    alone = cell.predict(jax.tree.map(lambda each: each[0], belief), actions[0, 0], noise[0, 0])
    _require(
        _are_close(alone, jax.tree.map(lambda each: each[0], prior)), "predict must treat each row of a batch apart."
    )

    filtered = jax.jit(type(cell).filter)
    priors, posteriors = filtered(cell, embeddings, actions, noise)
    _require(
        np.all(cell.moments(priors).std > 0) and np.all(cell.moments(posteriors).std > 0), "Each std must be above 0."
    )
    step = jax.jit(lambda belief, t: cell.correct(cell.predict(belief, actions[t], noise[t]), embeddings[t], noise[t]))
    for t in range(_TIME):
        belief = step(belief, t)
        _require(_are_close(cell.at(posteriors, t), belief), "filter must give what predict and correct give in turn.")

    def first_change(before: Any, after: Any) -> int | None:
        changes = np.flatnonzero(np.any(cell.features(before) != cell.features(after), axis=(1, 2)))
        return int(changes[0]) if len(changes) else None

    seen_priors, seen = filtered(cell, embeddings.at[2].add(1), actions, noise)
    _require(first_change(posteriors, seen) == 2, "The posterior must depend on its own step's embedding.")
    _require(first_change(priors, seen_priors) == 3, "The prior must depend on the last step's posterior.")
    moved_priors, _ = filtered(cell, embeddings, actions.at[2].add(1), noise)
    _require(first_change(priors, moved_priors) == 2, "The prior must depend on the action.")
    _require(
        cell.loss(priors, posteriors, 0.0, 1.0).shape == (_TIME, _BATCH), "loss must give one value for each step."
    )
    _check_teaches(lambda each: each.loss(*each.filter(embeddings, actions, noise), 0.0, 1.0).sum(), cell)


def check_encoder(make: Callable[..., Encoder], shape: tuple[int, ...], **settings: Any) -> None:
    """Check that an encoder gives each row an embedding of the size that it states, from that row alone.

    Args:
        make: The class, or a function that makes an encoder.
        shape: Of one observation: (size,), or (height, width, channels).
        settings: Changes to the small sizes that it is made with, such as `hidden_size`.
    """
    rng = np.random.default_rng(0)
    encoder = adopt(make(rng, tuple(shape), with_values(_SMALL, settings).model), Encoder)
    observations, wanted = _normal(rng, _BATCH, *shape), (_BATCH, encoder.embedding_size)
    embeddings = encoder(observations)
    _require(embeddings.shape == wanted, f"The embeddings must have the shape {wanted}, and have {embeddings.shape}.")
    _require(np.isfinite(embeddings).all(), "The embeddings must be finite.")
    _require(not _are_close(embeddings[0], embeddings[1]), "An embedding must depend on its observation.")
    _require(_are_close(encoder(observations[:1]), embeddings[:1]), "A row's embedding must not depend on other rows.")


def check_planner(make: Callable[..., Any], **settings: Any) -> None:
    """Check that a planner improves on its start, in any units of the score, and with scores that are not finite.

    Args:
        make: The class, or a function that makes a planner.
        settings: Changes to the planner's settings, such as `candidates`.
    """
    defaults = {"planner": make, "horizon": 3, "candidates": 300, "elites": 30, "iterations": 10}
    chosen = with_values(Settings(), defaults | settings)
    planner = build_planner(chosen.planner, Controls(_ACTION), Layout(chosen.mesh))
    start = planner.initial()
    optimum = jnp.asarray(np.random.default_rng(0).choice([-0.6, 0.6], start.shape))

    @jax.jit
    def distance_left(unit: float, has_failures: bool) -> jax.Array:
        def score(candidates: jax.Array, _: jax.Array) -> jax.Array:
            fails = has_failures & (candidates[0, :, 0] * optimum[0, 0] < -0.1)
            return jnp.where(fails, jnp.nan, -unit * jnp.sum((candidates - optimum[:, None]) ** 2, axis=(0, 2)))

        best = planner.plan(score, start, jnp.zeros(_ACTION), jax.random.key(0), start[:, None]).best
        return jnp.sum((best - optimum) ** 2) / jnp.sum(optimum**2)

    _require(distance_left(1.0, False) < 0.5, "It must get at least half of the way to the top of a quadratic.")
    _require(distance_left(1e-3, False) < 0.5, "It must do as well when the scores are small, as the agent's are.")
    _require(distance_left(1.0, True) < 0.5, "It must do as well when some candidates score minus infinity.")


def check_loss(loss: Callable[..., Any], **settings: Any) -> None:
    """Check that a loss is finite, reaches the model's weights, and takes no notice of padding.

    It is tried on an RSSM that observes one vector, called "state".

    Args:
        loss: The function, or the subclass of `Loss`.
        settings: Changes to the small model that it is tried on, such as `cell`.
    """
    rng, spec = np.random.default_rng(0), Spec((Input("state", "vector", (3,)),), Controls(_ACTION))
    chosen = with_values(_SMALL, {"losses": {"own": (loss, 1.0)}} | settings)
    # A fresh reward head is all zeros, and would pass no gradient.
    model = build_world_model(rng, spec, chosen)
    model = model.with_networks(jax.tree.map(lambda each: each + 0.1 * _normal(rng, *each.shape), model.networks))
    mask, steps = np.arange(_TIME)[:, None] < np.array([_TIME, _TIME, 2]), spec.blank_step(_TIME, _BATCH)
    for column in (steps.observation["state"], steps.action, steps.reward):
        column[:] = rng.uniform(-1, 1, column.shape)

    @jax.jit
    def value(networks: Any, steps: Any) -> jax.Array:
        batch = Batch(steps, jnp.asarray(mask))
        return model_loss(model.with_networks(networks), ModelBatch(batch, batch), jax.random.key(0), chosen).terms[
            "own"
        ]

    first = float(value(model.networks, steps))
    _require(np.isfinite(first), f"The loss must be finite, and is {first}.")
    _check_teaches(lambda networks: value(networks, steps), model.networks)
    for column in (steps.observation["state"], steps.action, steps.reward):
        column[~mask] += 1
    _require(
        _are_close(value(model.networks, steps), first),
        "Padding must not count. Return one value for each step, or use the mask.",
    )


def _check_teaches(function: Callable[[Any], Any], weights: Any) -> None:
    gradients = jax.tree.leaves(jax.jit(jax.grad(function))(weights))
    _require(all(np.isfinite(each).all() for each in gradients), "The loss must have a finite gradient.")
    _require(any(np.any(each) for each in gradients), "The loss must have a gradient for some weight.")


def _normal(rng: np.random.Generator, *shape: int) -> jax.Array:
    return jnp.asarray(rng.normal(size=shape), jnp.float32)


def _are_close(one: Any, other: Any) -> bool:
    return bool(jax.tree.all(jax.tree.map(lambda a, b: np.allclose(a, b, rtol=1e-3, atol=1e-4), one, other)))


def _require(holds: Any, message: str) -> None:
    if not holds:
        raise AssertionError(message)
