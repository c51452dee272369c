"""The table of parameters in a checkpoint."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from jaxtyping import Shaped


def parameter_counts(arrays: Mapping[str, Shaped[np.ndarray, "..."]]) -> dict[str, int]:
    """Trained weights by part. Statistics and the optimisers' moments are not parameters."""
    counts: Counter[str] = Counter()
    for name, array in arrays.items():
        owner, kind, *rest = name.split("/")
        if kind == "weights":
            counts["/".join([owner, *_part(rest)])] += array.size
    return dict(sorted(counts.items()))


def _part(path: list[str]) -> list[str]:
    if path[0] != "observations":
        return path[:1]
    # An observation's name may hold slashes, so its end is found from the layer that follows it.
    layer = max(index for index, word in enumerate(path) if word.endswith(("coder", "projection")))
    return [*path[1:layer], "encoder" if path[layer].endswith("encoder") else "decoder"]
