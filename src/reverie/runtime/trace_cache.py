"""Keeping an agent's traced functions on disk. JAX must otherwise trace each again to look up its compiled code."""

import contextlib
import hashlib
import zlib
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from reverie.agents import Agent
from reverie.errors import ReverieError
from reverie.files import remove, write_atomically
from reverie.runtime.code_cache import own_folder
from reverie.runtime.source_stamp import source_stamp
from reverie.settings.env import RunSettings
from reverie.settings.options import codes_in

_LIBRARIES = ("equinox", "jax", "jaxlib", "numpy", "optax", "scipy")
_MOST_TRACES = 200


def trace_folder(agent: Agent) -> Path | None:
    """None where a stored trace could be stale, or would have to be laid over several devices."""
    is_known = source_stamp() and not codes_in(agent.settings)
    return own_folder() if is_known and not agent.settings.mesh.axes and jax.default_backend() == "cpu" else None


def call_traced(
    function: Callable[..., tuple[Any, ...]], agent: Agent, *arguments: Any, like: tuple[Any, ...]
) -> tuple[Any, ...]:
    """`function(agent, *arguments)` within a jitted function, from a stored trace where one is certain to fit.

    `like` has a tree of each result's structure, or None for a result that holds only arrays, tuples and dicts.
    """
    settings, folder = agent.settings, trace_folder(agent)
    if folder is None:
        return function(agent, *arguments)
    # How a run steps, tests and saves changes no trace, so problems of the same shapes share theirs.
    env = replace(settings.env, workers=None, action_repeat=None, episode_steps=None)
    agent = replace(agent, settings=replace(settings, env=env, run=RunSettings()))
    leaves, structure = jax.tree.flatten(arguments)
    forms = [None if each is None else jax.tree.structure(each) for each in like]

    def flat(*leaves: jax.Array) -> list[Any]:
        results = function(agent, *jax.tree.unflatten(structure, leaves))
        return [each if form is None else form.flatten_up_to(each) for form, each in zip(forms, results, strict=True)]

    types = [jax.typeof(each) for each in leaves]
    path = folder / _name(function.__qualname__, agent, settings.state_space, structure, types)
    try:
        content = zlib.decompress(path.read_bytes())
        path.touch()
    except (OSError, zlib.error):
        content = bytes(jax.export.export(jax.jit(flat))(*types).serialize())
        _store(path, zlib.compress(content))
    # A new trace takes this way too, so that later runs find the code that is compiled from it.
    results = jax.export.deserialize(bytearray(content)).call(*leaves)
    return tuple(each if form is None else form.unflatten(each) for form, each in zip(forms, results, strict=True))


def placement(keeps_traces: bool) -> dict[str, Any]:
    """For `jax.jit`. A stored trace's results are tied to their device, and JAX would compile again to take them."""
    return {"in_shardings": jax.sharding.SingleDeviceSharding(jax.devices()[0])} if keeps_traces else {}


def _name(*particulars: object) -> str:
    facts = (particulars, source_stamp(), [version(each) for each in _LIBRARIES], sorted(jax.config.values.items()))
    return f"{hashlib.sha256(repr(facts).encode()).hexdigest()}.trace"


def _store(path: Path, content: bytes) -> None:
    """A full disk, or another run that is clearing the folder, only costs the next start its time."""
    with contextlib.suppress(OSError, ReverieError):
        write_atomically(path, content)
        for stale in sorted(path.parent.glob("*.trace"), key=lambda each: each.stat().st_mtime)[:-_MOST_TRACES]:
            remove(stale)
