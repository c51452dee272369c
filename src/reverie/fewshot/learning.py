"""One update of a learner, on one episode whose pictures are warped a little at random."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.fewshot.backbone import Images, as_images
from reverie.fewshot.episodes import Episode, Pictures, training_episode
from reverie.fewshot.learners.base import Learner, cross_entropy
from reverie.fewshot.settings import FewShotSettings
from reverie.jax_settings import jit
from reverie.nn.naming import stored
from reverie.optim.optimiser import Optimiser, OptimiserState
from reverie.seeding import generator_for
from reverie.settings import LearningSettings

_EPSILON, _CLIP_NORM = 1e-8, 5.0
# The average covers about this share of the updates so far. So the rate needs no schedule, and a run may end anywhere.
_AVERAGED_SHARE = 0.1
# The most by which a warp moves a point: as a share of its distance from the centre, and as a share of the side.
_STRETCH, _SHIFT = 0.2, 0.08


class TrainState(eqx.Module):
    average: Learner = stored("weights")
    """The averaged weights, which a loaded model uses."""
    latest: Learner = stored("iterate")
    optimiser: OptimiserState = stored("optimiser")

    @staticmethod
    def starting_from(learner: Learner) -> "TrainState":
        return TrainState(learner, learner, _optimiser(learner.settings).init(learner))


def update(
    state: TrainState, classes: Sequence[Pictures], seed: int, number: int
) -> tuple[TrainState, Float[Array, "2"]]:
    """Train on the episode of that number. Also returns the loss and the accuracy on its queries."""
    settings, rng = state.latest.settings, generator_for(seed, "few-shot episode", number)
    episode = training_episode(rng, classes, settings)
    warps = random_warps(rng, settings.examples + settings.queries, settings.size, settings.distortion)
    return _update(state, episode, warps)


@jit()
def _update(
    state: TrainState, episode: Episode, warps: Float[Array, "images 2 3"]
) -> tuple[TrainState, Float[Array, "2"]]:
    settings, (shown, asked) = state.latest.settings, (jnp.asarray(each.members) for each in episode)
    images = as_images(jnp.concatenate([each.pictures for each in episode]))
    examples, queries = jnp.split(apply_warps(images, warps) if settings.distortion else images, [settings.examples])

    def loss_of(learner: Learner) -> tuple[Float[Array, ""], Float[Array, ""]]:
        logits = learner.logits(learner.adapt(examples, shown), queries, asked.any(axis=0))
        return cross_entropy(logits, asked), asked[logits.argmax(axis=1), jnp.arange(len(logits))].sum() / asked.sum()

    scores, gradients = jax.value_and_grad(loss_of, has_aux=True)(state.latest)
    latest, moments, norm = _optimiser(settings).step(state.latest, gradients, state.optimiser)
    share = jnp.minimum(1, 1 / (_AVERAGED_SHARE * moments.count))
    average = jax.tree.map(lambda old, new: old + share * (new - old), state.average, latest)
    # A gradient that is not finite shows in the loss, before the weights that it spoils can be saved.
    return TrainState(average, latest, moments), jnp.where(jnp.isfinite(norm), jnp.stack(scores), jnp.nan)


def _optimiser(settings: FewShotSettings) -> Optimiser:
    return Optimiser(LearningSettings(optimiser="adam"), settings.learning_rate, _EPSILON, _CLIP_NORM)


def random_warps(rng: np.random.Generator, images: int, side: int, strength: float) -> Float[np.ndarray, "images 2 3"]:
    """Affine maps from a pixel's place, counted from the centre, to where it is read."""
    most = strength * np.array([_STRETCH, _STRETCH, _SHIFT * side])
    return (np.eye(2, 3) + most * rng.uniform(-1, 1, (images, 2, 3))).astype(np.float32)


def apply_warps(images: Images, warps: Float[Array, "images 2 3"]) -> Images:
    """Edges are repeated into the gaps."""
    side = images.shape[1]
    centre = (side - 1) / 2
    places = np.vstack([np.indices((side, side)).reshape(2, -1) - centre, np.ones(side**2)]).astype(np.float32)

    def read(plane: Float[Array, "side side"], warp: Float[Array, "2 3"]) -> Float[Array, " pixels"]:
        return jax.scipy.ndimage.map_coordinates(plane, list(warp @ places + centre), order=1, mode="nearest")

    return jax.vmap(jax.vmap(read, (2, None), 1))(images, warps).reshape(images.shape)
