"""The named arrays that enter and leave an exported graph."""

from dataclasses import dataclass
from typing import Any

import jax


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
