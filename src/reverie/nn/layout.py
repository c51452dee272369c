"""Where arrays lie on a mesh of devices. XLA works out what the devices must send each other."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from reverie.nn.naming import stored_names
from reverie.ops.copies import repeated, replicate_with_one_sum
from reverie.settings.mesh import MeshPlan

_OPEN = PartitionSpec.UNCONSTRAINED
_LEAST_UNITS_PER_SHARD = 4
_MEMBERS, _KEPT_WHOLE = "/dynamics/members/", ("/statistics/", "/covariance", "/inverse_root")


@dataclass(frozen=True)
class Layout:
    """With one device, nothing here does anything."""

    plan: MeshPlan

    @cached_property
    def mesh(self) -> Mesh:
        """Each of the plan's axes is two: one across the processes, and one within each."""
        plan, across = self.plan, self.plan.processes_along
        within = {axis: size // across[axis] for axis, size in plan.axes}
        ranks = [jax.process_index()] if plan.is_local or plan.processes == 1 else range(plan.processes)
        devices = [[each for each in jax.devices() if each.process_index == rank] for rank in ranks]
        sizes = ({} if plan.is_local else {_across(axis): count for axis, count in across.items()}) | within
        grid = np.array([each[: plan.devices_per_process] for each in devices]).reshape(*sizes.values())
        return Mesh(grid, tuple(sizes))

    def sharding(self, *dimensions: Any) -> NamedSharding:
        """For an array whose axes are these dimensions, or None."""
        return NamedSharding(self.mesh, PartitionSpec(*map(self._axes_of, dimensions)))

    def of_state(self, state: Any) -> Any:
        """A sharding for each array. An optimiser's moments have their weight's shape, and so lie beside it."""
        return jax.tree.map(
            lambda name, array: self.sharding(*self._dimensions(name, array.shape)), stored_names(state), state
        )

    def pinned(self, state: Any) -> Any:
        return jax.lax.with_sharding_constraint(state, self.of_state(state)) if self.plan.axes else state

    def whole(self, tree: Any) -> Any:
        return jax.lax.with_sharding_constraint(tree, self.sharding()) if self.plan.axes else tree

    def split(self, tree: Any, dimension: str, axis: int) -> Any:
        """Along one axis of every array. The others are left to XLA."""

        def split(array: Any) -> Any:
            dimensions = [dimension if index == axis else _OPEN for index in range(array.ndim)]
            return jax.lax.with_sharding_constraint(array, self.sharding(*dimensions))

        return jax.tree.map(split, tree) if self.plan.ways(dimension) > 1 else tree

    def over_windows(self, function: Callable[[Any, Any], Any], weights: Any, windows: Any, parts: int) -> Any:
        """`function(weights, windows)`, where it treats each window apart, and all arrays have the axes [time, batch].

        Each replica gets weights of its own, so that gradients are summed once, and not in every step of a loop.
        It goes through its windows in `parts`, whose activations are made again for the gradient, one at a time.
        """
        replicas = self.plan.ways("batch")
        if replicas * parts == 1:
            return function(weights, windows)

        def dealt(array: Array) -> Array:
            return jnp.moveaxis(array.reshape(len(array), replicas, parts, -1, *array.shape[2:]), (2, 1), (0, 1))

        def collected(array: Array) -> Array:
            _, _, time, count, *rest = array.shape
            return jnp.moveaxis(array, (0, 1), (2, 1)).reshape(time, replicas * parts * count, *rest)

        is_whole = self.plan.ways("units") == self.plan.ways("members") == 1
        copies = replicate_with_one_sum(replicas, weights) if is_whole and replicas > 1 else repeated(weights, replicas)
        copies, windows = self.split(copies, "batch", 0), self.split(jax.tree.map(dealt, windows), "batch", 1)
        on_replicas = jax.vmap(function, spmd_axis_name=self._axes_of("batch"))
        if parts == 1:
            results = on_replicas(copies, jax.tree.map(lambda each: each[0], windows))
            results = jax.tree.map(lambda each: each[None], results)
        else:
            results = jax.lax.map(jax.checkpoint(lambda part: on_replicas(copies, part)), windows)
        return jax.tree.map(collected, self.split(results, "batch", 1))

    def _axes_of(self, dimension: Any) -> Any:
        if dimension is _OPEN:
            return dimension
        if self.plan.ways(dimension) == 1:
            return None
        axis = dict(self.plan.rules)[dimension]
        return (axis,) if self.plan.is_local else (_across(axis), axis)

    def _dimensions(self, name: str, shape: tuple[int, ...]) -> list[str | None]:
        """A matrix is split along its longer side, so a layer that widens and one that narrows need one exchange."""
        rules, whole = dict(self.plan.rules), self.plan._replace(is_local=False)
        found: list[str | None] = [None] * len(shape)
        stacked = _MEMBERS in name
        if stacked and "members" in rules:
            found[0] = "members"
            if rules["members"] == rules.get("units"):
                return found
        if len(shape) - stacked >= 2 and not any(word in name for word in _KEPT_WHOLE):
            ways = whole.ways("units")
            even = [
                axis for axis in (-1, -2) if shape[axis] % ways == 0 and shape[axis] >= _LEAST_UNITS_PER_SHARD * ways
            ]
            if even:
                found[max(even, key=shape.__getitem__)] = "units"
        return found


def _across(axis: str) -> str:
    return f"{axis} across processes"
