"""MAML and Proto-MAML, which adapt a linear head and the backbone by steps on the examples' loss."""

import abc
import contextlib
import json
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from reverie.errors import ReverieError
from reverie.fewshot.backbone import Backbone, Images, Moments, Norm
from reverie.fewshot.learners.base import NEVER, Learner, Logits, Members, cross_entropy
from reverie.fewshot.learners.prototypes import prototypes_of
from reverie.fewshot.settings import FewShotSettings
from reverie.nn.layers import Linear
from reverie.nn.naming import stored
from reverie.optim.optax_rules import check_rule, rule_named

Head = tuple[Float[Array, "size ways"], Float[Array, " ways"]]
Weights = tuple[Backbone, Head]

# Under a root, as its slope at a gradient of zero is infinite.
_TINY = 1e-12


class InnerLoop(Learner):
    def __init__(self, rng: np.random.Generator, settings: FewShotSettings, channels: int) -> None:
        super().__init__(rng, settings, channels)
        # A wrong rule is refused now, before training makes a folder.
        inner_rule(settings)

    @abc.abstractmethod
    def first_head(self, examples: Images, members: Members) -> Head: ...

    def fit(self, examples: Images, members: Members, testing: bool) -> tuple[Backbone, Moments, Head]:
        settings, weights = self.settings, (self.backbone, self.first_head(examples, members))
        test_steps = 2 * settings.inner_steps if settings.test_inner_steps is None else settings.test_inner_steps
        steps = test_steps if testing else settings.inner_steps
        if steps and settings.second_order:
            weights = self._descend(weights, examples, members, steps)
        elif steps:
            start = jax.lax.stop_gradient(weights)
            end = self._descend(start, examples, members, steps)
            # The values are the end's, and the gradient goes to the start as if the steps were constants.
            weights = jax.tree.map(lambda own, first, last: last + (own - first), weights, start, end)
        backbone, head = weights
        return backbone, backbone(examples, members.any(axis=0))[1], head

    def compare(self, head: Head, features: Float[Array, "images size"]) -> Logits:
        return features @ head[0] + head[1]

    def _descend(self, weights: Weights, examples: Images, members: Members, steps: int) -> Weights:
        settings, rule = self.settings, inner_rule(self.settings)
        adapts = jax.tree.map(lambda node: settings.adapt_norms or not _is_norm(node), weights, is_leaf=_is_norm)
        moving, fixed = eqx.partition(weights, adapts)
        # Optax takes a module that can be called for a schedule or a mask, so it gets plain lists.
        start, layout = jax.tree.flatten(moving)

        def combine(leaves: list[Array]) -> Weights:
            return eqx.combine(jax.tree.unflatten(layout, leaves), fixed)

        def loss(leaves: list[Array]) -> Float[Array, ""]:
            backbone, head = combine(leaves)
            logits = self.compare(head, backbone(examples, members.any(axis=0))[0])
            return cross_entropy(jnp.where(members.any(axis=1), logits, NEVER), members)

        def step(carry: tuple[list[Array], Any], _: None) -> tuple[tuple[list[Array], Any], None]:
            leaves, state = carry
            gradients = jax.grad(loss)(leaves)
            if most := settings.inner_clip_norm:
                norm = jnp.sqrt(optax.tree.norm(gradients, squared=True) + _TINY)
                gradients = optax.tree.scale(most / jnp.maximum(norm, most), gradients)
            updates, state = rule.update(gradients, state, leaves)
            return (optax.apply_updates(leaves, updates), state), None

        return combine(jax.lax.scan(step, (start, rule.init(start)), length=steps)[0][0])


def inner_rule(settings: FewShotSettings) -> Any:
    name, given = settings.inner_optimiser, settings.inner_optimiser_kwargs.text
    # Adam and its kin need eps_root to be differentiated. Other rules refuse it.
    for keywords in (json.dumps({"eps_root": _TINY} | json.loads(given)), given):
        with contextlib.suppress(ReverieError):
            check_rule(name, keywords)
            return rule_named(name, keywords, settings.inner_rate)
    raise ReverieError(
        f"Optax has no rule {name!r} that takes the keywords {given} and needs only gradients and weights. "
        "Change inner_optimiser_kwargs, or choose an inner_optimiser such as sgd or adam."
    )


def _is_norm(node: Any) -> bool:
    return isinstance(node, Norm)


@final
class Maml(InnerLoop):
    """Weights from which a few steps on the examples are enough (Finn et al., 2017)."""

    head: Linear | None = stored("head")
    """None where it starts at zero, which suits any number of classes in any order."""

    def __init__(self, rng: np.random.Generator, settings: FewShotSettings, channels: int) -> None:
        super().__init__(rng, settings, channels)
        self.head = None if settings.zero_head else Linear(rng, self.backbone.outputs, settings.ways, scale=0.1)

    @property
    def most_ways(self) -> int | None:
        return None if self.head is None else len(self.head.bias)

    def first_head(self, examples: Images, members: Members) -> Head:
        ways = len(members)
        if self.head is None:
            return jnp.zeros((self.backbone.outputs, ways), examples.dtype), jnp.zeros(ways, examples.dtype)
        return self.head.weight[:, :ways], self.head.bias[:ways]


@final
class ProtoMaml(InnerLoop):
    """MAML whose head starts as the prototypes c (Triantafillou et al., 2020)."""

    def first_head(self, examples: Images, members: Members) -> Head:
        """W = 2c and b = -|c|². Its logits lack only -|x|², which is the same for every class."""
        prototypes = prototypes_of(self.backbone(examples, members.any(axis=0))[0], members)
        return 2 * prototypes.T, -jnp.sum(prototypes**2, axis=1)
