"""Keeping compiled code on disk, so that a second run of the same shapes starts sooner."""

import os

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

_MOST_BYTES = 500 * 2**20


def keep_compiled_code() -> None:
    """The user's own choice of a cache, or of none, is left alone. So is a home that cannot be written."""
    chosen = jax.config.values
    if chosen["jax_compilation_cache_dir"] is not None or not chosen["jax_enable_compilation_cache"]:
        return
    folder = platformdirs.user_cache_path("reverie", appauthor=False) / "compiled"
    try:
        # What is in it gets executed, so nobody else may write there.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return
    if os.access(folder, os.W_OK):
        if chosen["jax_compilation_cache_max_size"] < 0:
            jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        compilation_cache.set_cache_dir(str(folder))
        # JAX decides whether it has a cache at its first compilation, which may have been the user's.
        compilation_cache.reset_cache()
