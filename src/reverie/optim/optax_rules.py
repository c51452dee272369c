"""Optax's optimisers, by name."""

import difflib
import inspect
import json
from typing import Any

import jax
import numpy as np
import optax

from reverie.errors import ReverieError


def rule_named(name: str, keywords: str, rate: Any) -> Any:
    """`keywords` is a JSON object."""
    return _makers()[name](learning_rate=rate, **json.loads(keywords))


def check_rule(name: str, keywords: str) -> None:
    if name not in (makers := _makers()):
        near = difflib.get_close_matches(name, ["shampoo", *makers], n=1)
        remedy = f"Did you mean {near[0]}?" if near else "Choose shampoo, or one of Optax's, such as adamw or sgd."
        raise ReverieError(f"There is no optimiser {name!r}. {remedy}")

    def step(weights: Any, rate: Any) -> Any:
        rule = rule_named(name, keywords, rate)
        return rule.update(weights, rule.init(weights), weights)

    try:
        tried = jax.eval_shape(step, [np.ones(2, np.float32), np.ones((2, 2), np.float32)], np.float32(1))
        for leaf in jax.tree.leaves(tried):
            # A random key has no such type, and no checkpoint can hold it.
            np.dtype(leaf.dtype)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise ReverieError(
            f"Optax's {name} cannot learn here with the keywords {keywords} ({type(error).__name__}: {reason}). "
            "Change optimiser_kwargs, or choose one that needs only gradients and weights."
        ) from error


def _makers() -> dict[str, Any]:
    functions = {name: each for name, each in (vars(optax.contrib) | vars(optax)).items() if inspect.isfunction(each)}
    return {name: each for name, each in functions.items() if "learning_rate" in inspect.signature(each).parameters}
