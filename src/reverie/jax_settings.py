"""Running Reverie's own JAX code in the same way, whatever the caller has chosen for theirs."""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import jax

# XLA's highest level takes up to a third longer to compile these programs, and they run no sooner.
_LEVEL, _LIGHT = "xla_backend_optimization_level", 1


@contextlib.contextmanager
def jax_defaults() -> Iterator[None]:
    """For this thread alone. No code of the user's may run inside, as it may need 64 bits."""
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


class Jitted:
    """`jax.jit` under `jax_defaults`, for outermost calls. On a GPU, it gives the same result for the same input."""

    def __init__(
        self, function: Callable[..., Any], cpu_options: dict[str, Any] | None = None, **keywords: Any
    ) -> None:
        self._function, self._cpu_options, self._keywords = function, cpu_options, keywords

    def __call__(self, *arguments: Any) -> Any:
        with jax_defaults():
            return self._jitted(*arguments)

    def lower(self, *arguments: Any) -> Any:
        with jax_defaults():
            return self._jitted.lower(*arguments)

    @cached_property
    def _jitted(self) -> Any:
        """Made at the first call, as asking for the back end starts it."""
        level = {} if _LEVEL in os.environ.get("XLA_FLAGS", "") else {_LEVEL: _LIGHT}
        options: dict[str, dict[str, Any]] = {
            "cpu": level | (self._cpu_options or {}),
            "gpu": {"xla_gpu_deterministic_ops": True},
        }
        return jax.jit(self._function, compiler_options=options.get(jax.default_backend()), **self._keywords)


def jit(**keywords: Any) -> Callable[[Callable[..., Any]], Jitted]:
    return lambda function: Jitted(function, **keywords)
