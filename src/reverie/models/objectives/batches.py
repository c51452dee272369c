"""Preparing a batch from replay for the world model's loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from reverie.core import Batch, Position
from reverie.models.dynamics import Belief
from reverie.models.objectives.contrastive import Queue
from reverie.models.objectives.windows import in_views, with_shifted_frames
from reverie.models.world_model import PosteriorBatch, WorldModel
from reverie.ops.transforms import select_rows
from reverie.settings import Settings

# Past the indices that `WorldModel.scale` folds into the same key.
_SHIFT_STREAM = 1000


class ModelCarry(NamedTuple):
    """What one update hands to the next, where the settings ask for it."""

    belief: Belief | None = None
    queue: Queue | None = None

    @staticmethod
    def first(model: WorldModel, settings: Settings) -> "ModelCarry":
        contrast = model.networks.contrast
        return ModelCarry(
            model.dynamics.initial(settings.learning.batch_size) if settings.data.carry_belief else None,
            Queue.empty(settings.loss.contrastive_queue, len(contrast.bias)) if contrast else None,
        )


class ModelBatch(NamedTuple):
    batch: Batch
    augmented: Batch
    """The same with its frames shifted, if they are."""
    carry: ModelCarry = ModelCarry()

    def with_posteriors(self, model: WorldModel, posteriors: Belief) -> PosteriorBatch:
        cell = model.dynamics
        start = cell.of_lead(self.carry.belief) if self.carry.belief else None
        return PosteriorBatch(model.lead, self.batch, cell.of_lead(posteriors), start)


def prepare_batch(
    model: WorldModel, batch: Batch, carry: ModelCarry, key: PRNGKeyArray, position: Position, settings: Settings
) -> tuple[WorldModel, ModelBatch]:
    """The model comes back knowing whether it is still exploring. Until it stops, the batch has no rewards."""
    model = model.exploring_if(jnp.asarray(position.steps) < settings.uncertainty.explore_steps)
    steps = model.with_feedback(batch.steps)._replace(reward=model.while_exploring(0.0, batch.steps.taught_reward))
    augmented = batch = in_views(batch._replace(steps=steps), settings.loss.views)
    if settings.loss.frame_shift:
        augmented = with_shifted_frames(batch, settings.loss, jax.random.fold_in(key, _SHIFT_STREAM))
    if (start := carry.belief) is not None:
        fresh = model.dynamics.initial(len(start.mean))
        carry = carry._replace(belief=select_rows(batch.steps.starts_belief[0], fresh, start))
    return model, ModelBatch(batch, augmented, carry)
