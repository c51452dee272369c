"""Learning discrete actions from imagined steps, by REINFORCE (Williams, 1992)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.core import Controls
from reverie.ops.controls import Actions, Legal, only_legal

# Beside advantages of unit size.
_ENTROPY_WEIGHT = 0.05


class Choices(NamedTuple):
    """Imagined steps, with how much better each turned out than expected."""

    features: Float[Array, "*rows features"]
    action: Float[Array, "*rows action"]
    legal: Legal
    advantage: Float[Array, "*rows"]
    weight: Float[Array, "*rows"]

    def standardised(self) -> "Choices":
        """With advantages of unit size, so that one bonus for entropy suits any reward."""
        centred = self.advantage - jnp.average(self.advantage, weights=self.weight)
        return self._replace(advantage=centred * jax.lax.rsqrt(jnp.average(centred**2, weights=self.weight) + 1e-20))

    def dealt(self, steps: int) -> "Choices":
        """A share for each gradient step, as a row holds only for the policy that made it. The first fill any gaps."""
        count = len(self.weight)
        rows = np.arange(count + -count % steps).reshape(-1, steps).T % count
        shares: Choices = jax.tree.map(lambda each: each[rows], self)
        return shares

    def loss(self, outputs: Actions, controls: Controls) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """-advantage log p(a | s), less a bonus for entropy; and that entropy. `outputs` are the policy's."""
        logits = only_legal(controls, outputs, self.legal)
        logs = jnp.concatenate([jax.nn.log_softmax(logits[..., group]) for group in controls.groups], axis=-1)
        taken = jnp.sum(jax.lax.stop_gradient(self.action[..., controls.continuous :]) * logs, axis=-1)
        entropy = -jnp.sum(jnp.exp(logs) * logs, axis=-1)
        return -jnp.mean(self.weight * (self.advantage * taken + _ENTROPY_WEIGHT * entropy)), entropy.mean()
