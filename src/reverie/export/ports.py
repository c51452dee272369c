"""An exported graph, and the named arrays that enter and leave it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Shaped

Arrays = Mapping[str, Shaped[Array, "..."]]


@dataclass(frozen=True)
class Port:
    name: str
    shape: tuple[int, ...]
    dtype: str
    meaning: str
    path: tuple[str | int, ...] | None = None
    """For a part of an observation or action, the keys and positions that lead to it."""
    names: tuple[str, ...] = ()
    """Of its values, where logs gave them."""

    @staticmethod
    def of_part(whole: str, path: tuple[str | int, ...], shape: tuple[int, ...], dtype: str, meaning: str) -> "Port":
        """The prefix keeps a user's own names, such as "carry", apart from the graph's."""
        return Port(".".join(map(str, (whole, *path))), tuple(map(int, shape)), dtype, meaning, path)

    @property
    def struct(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, self.dtype)

    def to_json(self) -> dict[str, Any]:
        described = {"name": self.name, "shape": self.shape, "dtype": self.dtype, "meaning": self.meaning}
        described |= {"names": self.names} if self.names else {}
        return described if self.path is None else described | {"path": self.path}


class Graph(ABC):
    """A pure function of named arrays. All its memory is one vector, the carry, in which zeros are a start."""

    @property
    @abstractmethod
    def inputs(self) -> list[Port]: ...

    @property
    @abstractmethod
    def outputs(self) -> list[Port]: ...

    @abstractmethod
    def step(self, inputs: Arrays) -> dict[str, Shaped[Array, "..."]]: ...

    @abstractmethod
    def _first_carry(self) -> Any: ...

    @property
    def example_inputs(self) -> dict[str, jax.ShapeDtypeStruct]:
        return {port.name: port.struct for port in self.inputs}

    def to_stablehlo(self) -> bytes:
        """In the container that `jax.export.deserialize` reads."""
        exported = jax.export.export(jax.jit(self.step), platforms=("cpu", "cuda"))(self.example_inputs)
        return bytes(exported.serialize())

    @cached_property
    def _carry_shape(self) -> tuple[int, ...]:
        return jax.eval_shape(lambda: ravel_pytree(self._first_carry())[0]).shape
