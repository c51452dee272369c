"""The world model: observations in, beliefs through time, and observations, rewards and endings out."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from reverie.core import Batch, Step, voxels_name
from reverie.models.dynamics import Belief, Cell
from reverie.nn.autoencoders import Autoencoder
from reverie.nn.heads import Head, TaskHead
from reverie.nn.layers import Linear
from reverie.nn.naming import static, stored
from reverie.nn.scalers import PictureScaler, Scaler
from reverie.nn.stacked import Stacked
from reverie.nn.text import TextAutoencoder
from reverie.ops.transforms import select_rows

Features = Float[Array, "*batch features"]
Observations = dict[str, Shaped[Any, "..."]]

FEEDBACK = "(feedback)"
"""The observation that a model of trials makes of each step's reward, and of whether an episode starts there."""
_ROWS_TO_SETTLE, _ROWS_RESTARTED = 2, 8


class Networks(eqx.Module):
    """The part of the model that gradients train."""

    autoencoders: dict[str, Autoencoder] = stored("observations")
    dynamics: Cell = stored("dynamics")
    reward: Head = stored("reward")
    continuation: Head | None = stored("continuation")
    probes: Stacked | None = stored("probes")
    contrast: Linear | None = stored("contrast")
    """From a prior's features to the embedding that they should pick."""
    task: TaskHead | None = stored("task")
    losses: dict[str, Any] = stored("losses")
    """Those of the user's losses that have weights of their own."""


class Curiosity(eqx.Module):
    is_on: Float[Array, ""] = stored("is_on")
    """1 while the probes' disagreement stands in for the reward."""
    usual: Float[Array, ""] = stored("usual_disagreement")


class Statistics(eqx.Module):
    """The part of the model that is measured from the data."""

    observations: dict[str, Scaler] = stored("observations")
    reward: Scaler = stored("reward")
    can_terminate: Float[Array, ""] = stored("can_terminate")
    """1 once any termination has been seen."""
    curiosity: Curiosity | None = stored("curiosity")
    has_rewards: bool = static()
    reads_reward: bool = static()
    moving: tuple[str, ...] = static()
    """The pictures whose changes the cell sees."""

    def updated(self, batch: Batch) -> "Statistics":
        steps, mask = merge_time(batch)
        # An episode's first row has no reward, but the row after a window's first always does.
        after = batch.mask.shape[1]
        weights = merge_time(batch.weights)
        rewarded = (weights if steps.is_trial_start is None else weights * ~steps.is_first)[after:]
        return replace(
            self,
            observations={
                name: each.updated(steps.observation[name], mask) for name, each in self.observations.items()
            },
            reward=self.reward.updated(steps.reward[after:], rewarded) if self.has_rewards else self.reward,
            can_terminate=jnp.maximum(self.can_terminate, jnp.any(steps.is_terminal & mask)),
        )


class WorldModel(eqx.Module):
    """A plain Equinox module, which can be differentiated, vectorised and compiled.

    Observations and rewards are in the environment's units. An action is one vector: the continuous values, scaled
    from their bounds to [-1, 1], and then a one-hot group for each discrete action.
    """

    networks: Networks = stored("weights")
    statistics: Statistics = stored("statistics")

    @property
    def dynamics(self) -> Cell:
        return self.networks.dynamics

    @property
    def observation_names(self) -> list[str]:
        return sorted(self.statistics.observations)

    @property
    def text_names(self) -> list[str]:
        return [name for name, each in self.networks.autoencoders.items() if isinstance(each, TextAutoencoder)]

    def observe(self, observations: Observations, actions: Float[Any, "steps batch action"]) -> Belief:
        """The belief after sequences of observations, each [steps + 1, batch, ...], and the actions between them."""
        steps, cell = len(actions), self.dynamics
        rows = merge_time({name: jnp.asarray(each) for name, each in observations.items()})
        embeddings = split_time(self.embed(self.scale(rows, jax.random.key(0))), steps + 1)
        actions = jnp.pad(actions, ((1, 0), (0, 0), (0, 0)))
        return cell.at(cell.filter_means(embeddings, actions), -1)

    def imagine(
        self, belief: Belief, actions: Float[Any, "horizon batch action"]
    ) -> Float[Array, "horizon batch features"]:
        """The features after each action, along the latent means."""
        cell = self.dynamics
        return cell.features(
            cell.imagine(belief, jnp.asarray(actions), jnp.zeros((*actions.shape[:2], cell.latent_size)))
        )

    def with_networks(self, networks: Networks) -> "WorldModel":
        return replace(self, networks=networks)

    def with_dynamics(self, dynamics: Cell) -> "WorldModel":
        return self.with_networks(replace(self.networks, dynamics=dynamics))

    @property
    def lead(self) -> "WorldModel":
        return self.with_dynamics(self.dynamics.lead)

    def exploring_if(self, condition: Bool[Array, ""]) -> "WorldModel":
        if self.statistics.curiosity is None:
            return self
        curiosity = Curiosity(condition.astype(float), self.statistics.curiosity.usual)
        return replace(self, statistics=replace(self.statistics, curiosity=curiosity))

    def while_exploring(self, these: Any, others: Any) -> Any:
        if (curiosity := self.statistics.curiosity) is None:
            return others
        return jax.tree.map(lambda this, other: jnp.where(curiosity.is_on > 0, this, other), these, others)

    def with_feedback(self, steps: Step) -> Step:
        if FEEDBACK not in self.networks.autoencoders:
            return steps
        columns = [steps.is_first, jnp.where(steps.is_first, 0, steps.reward)][: 1 + self.statistics.reads_reward]
        return steps._replace(observation=steps.observation | {FEEDBACK: jnp.stack(columns, -1, dtype=float)})

    def without_feedback(self, embeddings: Float[Array, "*batch embedding"]) -> Float[Array, "*batch seen"]:
        autoencoders = self.networks.autoencoders
        start = sum(autoencoder.embedding_size for name, autoencoder in autoencoders.items() if name < FEEDBACK)
        return jnp.concatenate(
            [embeddings[..., :start], embeddings[..., start + autoencoders[FEEDBACK].embedding_size :]], -1
        )

    def observed(self, steps: Step, key: PRNGKeyArray) -> Observations:
        """Scaled, and as rows, for windows whose belief starts from nothing, as at an episode's start."""
        is_first = steps.is_first | (jnp.arange(len(steps.is_first)) == 0)[:, None]
        return self.scale(merge_time(self.with_feedback(steps._replace(is_first=is_first)).observation), key)

    def scale(self, observations: Observations, key: PRNGKeyArray) -> Observations:
        return {
            name: scaler.scale(observations[name], jax.random.fold_in(key, index))
            for index, (name, scaler) in enumerate(sorted(self.statistics.observations.items()))
            if name in observations
        }

    def embed(self, scaled: Observations) -> Float[Array, "rows embedding"]:
        encoded = []
        for name, autoencoder in sorted(self.networks.autoencoders.items()):
            source = voxels_name(name) if voxels_name(name) in scaled else name
            values, scaler = scaled[source], self.statistics.observations[name]
            if autoencoder.reads_frames and isinstance(scaler, PictureScaler):
                values = scaler.as_frames(values)
            encoded.append(autoencoder.encode(values))
        frames = [scaled[name].reshape(len(scaled[name]), -1) for name in self.statistics.moving]
        return jnp.concatenate([*encoded, *self._disturbances(scaled), *frames], axis=-1)

    def cell_inputs(
        self, actions: Float[Array, "time batch action"], scaled: Observations
    ) -> Float[Array, "time batch input"]:
        """Each action with the disturbances that were measured after it, for predicting what was recorded."""
        return jnp.concatenate([actions, *split_time(self._disturbances(scaled), len(actions))], axis=-1)

    def with_statistics(self, batch: Batch, key: PRNGKeyArray) -> "WorldModel":
        """The model with its statistics updated by one more batch."""
        statistics = self.statistics.updated(batch)
        reward = self.while_exploring(self.statistics.reward, statistics.reward)
        model = WorldModel(self.networks, replace(statistics, reward=reward))
        embeddings = split_time(model.embed(model.scale(merge_time(batch.steps.observation), key)), len(batch.mask))
        return model.with_dynamics(
            self.dynamics.with_statistics(embeddings, predictable(batch.steps, jnp.asarray(batch.observed)))
        )

    def track(self, belief: Belief, step: Step, key: PRNGKeyArray, noise: Float[Array, "batch latent"]) -> Belief:
        """The belief after one more real step in each environment. A new episode or trial starts from nothing."""
        belief = select_rows(step.starts_belief, self.dynamics.initial(len(noise)), belief)
        prior = self.dynamics.predict(belief, step.action, noise)
        return self.dynamics.correct(prior, self.embed(self.scale(self.with_feedback(step).observation, key)), noise)

    def restarted_features(
        self, embeddings: Float[Array, "time batch embedding"], batch: Batch
    ) -> Float[Array, "batch features"]:
        """The features at each window's last real row, from a belief that starts a third of the way in, or later.

        A memory tells how many rows it has seen. No transition starts at a last row, so nothing would hold a value to
        the truth there, and all other values are built on it. These features look like those of an earlier row.
        """
        lengths, at = jnp.sum(batch.mask, axis=0)[:, None], partial(jnp.take_along_axis, axis=0, mode="clip")
        first = jnp.maximum(jnp.maximum(1, lengths // 3), lengths - _ROWS_RESTARTED)
        rows = first + jnp.arange(min(_ROWS_RESTARTED, len(embeddings) - 1))[:, None, None]
        cell = self.dynamics.lead
        features = cell.features(cell.filter_means(at(embeddings, rows), at(batch.steps.action, rows)))
        return at(features, (lengths - 1 - first)[None])[0]

    def observations(self, features: Features) -> Observations:
        """The expected numbers and pictures, by name."""
        return self._decoded(features, self.networks.autoencoders.keys() - {FEEDBACK, *self.text_names})

    def texts(self, features: Features) -> Observations:
        """The likeliest texts, as the numbers of their words."""
        return {name: words.astype(int) for name, words in self._decoded(features, self.text_names).items()}

    def reward(self, features: Features) -> Float[Array, "*batch"]:
        """The expected reward for the step that led to these features."""
        return self.statistics.reward.unscale(self.networks.reward.mean(features))

    def continuation(self, features: Features) -> Float[Array, "*batch"]:
        """The chance that the episode goes on from here. It is exactly 1 until one has terminated."""
        if self.networks.continuation is None:
            return jnp.ones(features.shape[:-1])
        return 1 - self.statistics.can_terminate * (1 - self.networks.continuation.mean(features))

    def _decoded(self, features: Features, names: Iterable[str]) -> Observations:
        rows, scalers = features.reshape(-1, features.shape[-1]), self.statistics.observations
        decoded = {name: scalers[name].unscale(self.networks.autoencoders[name].decode(rows)) for name in sorted(names)}
        return {name: each.reshape(*features.shape[:-1], *each.shape[1:]) for name, each in decoded.items()}

    def _disturbances(self, scaled: Observations) -> list[Float[Array, "rows size"]]:
        coded = {*self.networks.autoencoders, *map(voxels_name, self.networks.autoencoders)}
        return [scaled[name] for name in sorted(scaled.keys() - coded)]


class PosteriorBatch(NamedTuple):
    """A batch as the model's lead member has just seen it."""

    model: WorldModel
    batch: Batch
    posteriors: Belief
    start: Belief | None = None
    restarted: Float[Array, "batch features"] | None = None
    """What `WorldModel.restarted_features` gives, where values are learned from these rows."""

    @staticmethod
    def read(model: WorldModel, batch: Batch, key: PRNGKeyArray) -> "PosteriorBatch":
        """Along the latent means, as in play. Reading a window costs a small part of learning from it."""
        actions = batch.steps.action
        embeddings = split_time(model.embed(model.observed(batch.steps, key)), len(actions))
        posteriors = model.dynamics.filter_means(embeddings, actions)
        return PosteriorBatch(model, batch, posteriors, restarted=model.restarted_features(embeddings, batch))

    @property
    def start_weights(self) -> Float[Array, "time batch"]:
        """A window's first beliefs have not seen how things move, as in play only an episode's first do."""
        steps, mask = self.batch
        is_settled = (jnp.arange(len(mask)) >= min(_ROWS_TO_SETTLE, len(mask) - 2))[:, None] | steps.is_first[0]
        return (mask & ~steps.is_terminal) * jnp.where(is_settled, 1, 0.01)


def where_observed(is_observed: Bool[Array, "time batch"] | None, posteriors: Belief, priors: Belief) -> Belief:
    """Where no observation was logged, the belief stays the prediction."""
    if is_observed is None:
        return posteriors
    return jax.tree.map(
        lambda *both: jnp.where(is_observed[..., None], *both),
        posteriors._replace(cache=None),
        priors._replace(cache=None),
    )._replace(cache=posteriors.cache)


def predictable(steps: Step, counts: Shaped[Array, "time batch"]) -> Shaped[Array, "time batch"]:
    """The counts without the resets within a trial, which follow from no action."""
    return counts if steps.is_trial_start is None else counts * (steps.is_trial_start | ~steps.is_first)


def merge_time(tree: Any) -> Any:
    """From leading axes [time, batch] to [rows]."""
    return jax.tree.map(lambda each: each.reshape(each.shape[0] * each.shape[1], *each.shape[2:]), tree)


def split_time(tree: Any, time: int) -> Any:
    """From leading axis [rows] to [time, batch]."""
    return jax.tree.map(lambda each: each.reshape(time, len(each) // time, *each.shape[1:]), tree)
