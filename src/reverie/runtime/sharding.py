"""Moving state and batches between one process's devices, where it acts, and the whole mesh, where all learn."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from reverie.agents import Agent
from reverie.core import Batch
from reverie.nn.layout import Layout

_MOST_BYTES_SENT_WHOLE = 8 * 2**20


class Sharding:
    """Between update blocks, each process holds a whole state. With no mesh, nothing moves."""

    def __init__(self, agent: Agent) -> None:
        plan = agent.settings.mesh
        self.learning, self.acting = (
            replace(agent, settings=replace(agent.settings, mesh=plan._replace(is_local=each)))
            for each in (False, bool(plan.axes))
        )
        self._whole, self._own, self._is_plain = self.learning.layout, self.acting.layout, not plan.axes
        self._spans = any(self._whole.plan.ways(each) > self._own.plan.ways(each) for each in ("units", "members"))
        self._layouts: dict[Layout, Any] = {}

    def own(self, state: Any) -> Any:
        return state if self._is_plain else jax.device_put(state, self._of(state, self._own))

    def shared(self, tree: Any) -> Any:
        """Replicated on every device, from arrays that are the same in every process."""
        return tree if self._is_plain else jax.tree.map(partial(_spread, self._whole.sharding()), tree)

    def batch(self, batch: Batch) -> Batch:
        """Large images are split among the replicas. The rest is replicated, so its statistics need no exchange."""
        if self._is_plain:
            return batch
        split, whole = self._whole.sharding(None, "batch"), self._whole.sharding()
        divides = batch.mask.shape[1] % self._whole.plan.ways("batch") == 0
        return jax.tree.map(lambda each: _spread(split if divides and _is_large(each) else whole, each), batch)

    def copy_for_updates(self, state: Any, carry: Any) -> tuple[Any, Any]:
        """Updates reuse their arguments' memory, so they get a copy of the state, spread over the whole mesh."""
        if self._is_plain:
            return jax.device_put((state, carry), may_alias=False)
        own = self._of(state, self._own)
        state = _view_on(self._whole, jax.device_put(state, own, may_alias=False), own)
        return _reshard(state, self._of(state, self._whole)) if self._spans else state, carry

    def gather_after_updates(self, state: Any) -> Any:
        if self._is_plain:
            return state
        own = self._of(state, self._own)
        if self._spans:
            state = _reshard(state, jax.tree.map(lambda each: NamedSharding(self._whole.mesh, each.spec), own))
        return _view_on(self._own, state, own)

    def shapes_for_updates(self, state: Any) -> Any:
        """The shapes and shardings that `copy_for_updates` gives, to compile against."""
        if self._is_plain:
            return state
        places = self._of(state, self._whole)
        return jax.tree.map(lambda each, at: jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=at), state, places)

    def _of(self, state: Any, layout: Layout) -> Any:
        """Every state of an agent has the same shardings, and every update block needs them."""
        if layout not in self._layouts:
            self._layouts[layout] = layout.of_state(state)
        return self._layouts[layout]


def _is_large(array: Any) -> bool:
    return bool(array.dtype == np.uint8 and array.nbytes > _MOST_BYTES_SENT_WHOLE)


def _spread(sharding: NamedSharding, array: Any) -> jax.Array:
    """`device_put` would ask the other processes whether they have the same."""
    values = np.asarray(array)
    return jax.make_array_from_callback(values.shape, sharding, lambda index: values[index])


def _view_on(layout: Layout, state: Any, shardings: Any) -> Any:
    """The same memory, as arrays on another mesh."""

    def seen(array: jax.Array, sharding: NamedSharding) -> jax.Array:
        shards = [each.data for each in array.addressable_shards]
        return jax.make_array_from_single_device_arrays(array.shape, NamedSharding(layout.mesh, sharding.spec), shards)

    return jax.tree.map(seen, state, shardings)


def _reshard(state: Any, shardings: Any) -> Any:
    return jax.jit(_identity, out_shardings=shardings)(state)


def _identity(state: Any) -> Any:
    return state
