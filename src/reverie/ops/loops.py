"""Loops over time that are cheap to differentiate."""

from collections.abc import Callable
from typing import Any

import jax


def scan_keeping_products(step: Callable[[Any, Any], tuple[Any, Any]], start: Any, inputs: Any) -> Any:
    """Each step's output. The gradient stores only matrix products, as all that it stores costs a compiled kernel."""
    lean = jax.checkpoint(step, prevent_cse=False, policy=jax.checkpoint_policies.dots_saveable)
    return jax.lax.scan(lean, start, inputs)[1]
