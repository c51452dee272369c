"""An identified state-space model as a cell. `identification/state_space.py` has its equations."""

from dataclasses import replace
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from reverie.identification.series import SMALLEST_ERROR
from reverie.identification.state_space import StateSpace, from_json
from reverie.models.dynamics.base import Action, Belief, Cell, Embedding, Noise
from reverie.nn.layers import Linear, filled
from reverie.nn.naming import static, stored
from reverie.ops.gaussian import tempered_log_loss

# An optimiser's steps are far coarser than identified weights, so they move those by this share of their size.
_STEP_SHARE = 0.03
_LARGEST_STATE = 1e6
# In logs, the state and the older inputs imply the outputs, but under a load they do not. At this scale, a head turns
# to them only for what the outputs cannot tell.
_FAINT = 0.05


@final
class StateSpaceCell(Cell):
    """The identified weights are constants, and gradients train a change to them, which starts at 0.

    The belief's mean is the forecast of the outputs, and its sample is what they were. Its memory holds the state;
    the inputs, newest first; the outputs of the step before; and the count of steps.
    """

    entry: Linear = stored("entry")
    """Standardises the inputs."""
    linear: Float[Array, "order+outputs size"] = stored("linear_change")
    output: Float[Array, "order+outputs width"] = stored("output_change")
    log_noise: Float[Array, " outputs"] = stored("noise_change")
    text: str = static()

    def __init__(self, rng: np.random.Generator, text: str, actions: int) -> None:
        """Inputs after the first `actions` arrive standardised."""
        self.text, model = text, from_json(text)
        count, width = len(model.units.input_mean), len(model.noise)
        is_action = np.arange(count) < actions
        mean, std = np.where(is_action, model.units.input_mean, 0), np.where(is_action, model.units.input_std, 1)
        standardising = tuple(jax.device_put(np.float32(each)) for each in (np.diag(1 / std), -mean / std))
        self.entry = eqx.tree_at(lambda layer: (layer.weight, layer.bias), Linear(rng, count, count), standardising)
        self.linear = filled(model.linear.shape)
        self.output = filled(model.output.shape)
        self.log_noise = filled((width,))
        self.latent_size, self.memory_size = width, model.order + (model.longest_delay + 1) * count + width + 1

    @property
    def feature_size(self) -> int:
        return self.latent_size + self.memory_size - 1

    def identified(self) -> StateSpace:
        """With what it has learned since, for the actions that it now takes."""
        model, (linear, output) = from_json(self.text), self._changes()
        is_action = np.asarray(self.entry.bias != 0) | (np.diag(self.entry.weight) != 1)
        std = 1 / np.diag(np.asarray(self.entry.weight, float))
        units = model.units._replace(
            input_mean=np.where(is_action, -np.asarray(self.entry.bias) * std, model.units.input_mean),
            input_std=np.where(is_action, std, model.units.input_std),
        )
        weights = {"linear": model.linear + np.asarray(linear), "output": model.output + np.asarray(output)}
        return replace(model, units=units, noise=model.noise * np.exp(self.log_noise), **weights)

    def action_layers(self) -> tuple[int, tuple[Linear, ...]]:
        return 0, (self.entry,)

    def features(self, belief: Belief) -> Float[Array, "*batch features"]:
        """The state is shifted to agree with the outputs, so that a head which reads either sees an unmeasured load."""
        model, (state, inputs, earlier, _) = from_json(self.text), self._unpack(belief)
        shown = model.linear[model.order :, : model.order]
        to_state = np.linalg.solve(shown @ shown.T + 0.01 * np.eye(len(shown)), shown)
        latest, older = jnp.split(inputs, [len(model.units.input_mean)], axis=-1)
        state += (belief.sample - belief.mean) @ to_state
        return jnp.concatenate([belief.sample, _FAINT * state, latest, _FAINT * older, earlier], -1)

    def has_history(self, belief: Belief) -> Bool[Array, "*batch"]:
        return belief.memory[..., -1] >= 2

    def predict(self, belief: Belief, action: Action, noise: Noise) -> Belief:
        model, (state, inputs, _, rows) = from_json(self.text), self._unpack(belief)
        latest, count = jax.lax.stop_gradient(self.entry)(action), action.shape[-1]
        held = jnp.concatenate([latest] * (model.longest_delay + 1), axis=-1)
        inputs = jnp.where(rows > 1, jnp.concatenate([latest, inputs[..., :-count]], -1), jnp.where(rows > 0, held, 0))
        taps = np.eye(inputs.shape[-1])[:, model.taps[:, 1] * count + model.taps[:, 0]]
        z = jnp.concatenate([state, inputs @ taps, jnp.ones_like(rows)], axis=-1)
        sums, (linear, output) = z @ model.hidden.T, self._changes()
        units = jnp.where(np.arange(model.width) < model.sines, jnp.sin(sums), jnp.tanh(sums))
        result = z @ (model.linear + linear).T
        change, mean = jnp.split(
            result + units @ (model.output + output).T if model.width else result, [model.order], -1
        )
        std = jnp.broadcast_to((model.noise + SMALLEST_ERROR) * jnp.exp(self.log_noise), mean.shape)
        state = jnp.clip(state + change, -_LARGEST_STATE, _LARGEST_STATE)
        memory = jnp.concatenate([state, inputs, belief.sample, jnp.minimum(rows + 1, self._most_rows)], axis=-1)
        return self.correct(Belief(mean, std, mean, memory), mean + std * noise, noise)

    def correct(self, prior: Belief, embedding: Embedding, noise: Noise) -> Belief:
        model, (state, *rest) = from_json(self.text), self._unpack(prior)
        # A product with a one-hot row looks the gain up, in a way that any export format can hold.
        is_now = jnp.minimum(rest[-1], len(model.gains)) == np.arange(1, len(model.gains) + 1, dtype=np.float32)
        gain = (is_now.astype(float) @ model.gains.reshape(len(model.gains), -1)).reshape(*state.shape, -1)
        state += jnp.sum(gain * (embedding - prior.sample)[..., None, :], axis=-1)
        return Belief(prior.mean, prior.std, embedding, jnp.concatenate([state, *rest], axis=-1))

    def loss(self, prior: Belief, posterior: Belief, free_nats: float, pull: float) -> Float[Array, "*batch"]:
        """A window's first rows say more of the unknown start than of the weights, and cost nothing."""
        model = from_json(self.text)
        unit = model.noise + SMALLEST_ERROR
        losses = tempered_log_loss((posterior.sample - prior.mean) / unit, prior.std / unit).sum(axis=-1)
        return jnp.where(prior.memory[..., -1] > model.starting_rows, losses, 0)

    @property
    def _most_rows(self) -> int:
        model = from_json(self.text)
        return max(len(model.gains), model.starting_rows + 1)

    def _changes(self) -> tuple[Array, Array]:
        model = from_json(self.text)
        size = _STEP_SHARE * np.abs(np.hstack([model.linear, model.output])).mean(axis=1, keepdims=True)
        return size * model.free[0] * self.linear, size * self.output

    def _unpack(self, belief: Belief) -> list[Array]:
        order = from_json(self.text).order
        return jnp.split(belief.memory, [order, self.memory_size - self.latent_size - 1, self.memory_size - 1], axis=-1)
