"""A policy's graph as StableHLO, in the container that `jax.export.deserialize` reads."""

import jax

from reverie.export.graph import PolicyGraph


def serialise(policy: PolicyGraph) -> bytes:
    exported = jax.export.export(jax.jit(policy.step), platforms=("cpu", "cuda"))(policy.example_inputs)
    return bytes(exported.serialize())
