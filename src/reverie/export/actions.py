"""The action codec as array operations.

An action's values lie side by side here: continuous ones in the environment's units, and discrete ones from 0.
"""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from reverie.envs.spaces.action_parts import Part
from reverie.envs.spaces.actions import ActionCodec, Values
from reverie.export.ports import Port

Continuous = Float[Array, " continuous"]
Discrete = Float[Array, " choices"]

# Just over half of float32's spacing, relative to a number. A step of this size rounds to the neighbouring float.
_NUDGE = 2.0**-24 * (1 + 2.0**-23)


def ports_of(codec: ActionCodec) -> list[Port]:
    ports = [
        Port.of_part("action", part.path, part.shape, "int32" if _is_whole(part) else "float32", part.describe())
        for part in (codec.receiver or codec).parts
    ]
    if len(ports) == 1 and (codec.logged_names or codec.is_relative):
        return [replace(ports[0], meaning=codec.describe(), names=codec.logged_names)]
    return ports


def at_rest(codec: ActionCodec) -> tuple[Continuous, Discrete]:
    continuous = np.clip(codec.rest[~codec.is_discrete], *_bounds(codec))
    return jnp.asarray(continuous, jnp.float32), jnp.zeros(len(codec.controls.choices))


def execute(codec: ActionCodec, decision: Float[Array, " action"], last: Continuous) -> tuple[Continuous, Discrete]:
    controls = codec.controls
    discrete = jnp.array([jnp.argmax(decision[group]) for group in controls.groups], jnp.float32)
    if not controls.continuous:
        return last, discrete
    middle, half_range = _centre(codec)
    continuous = jnp.clip(middle + decision[: controls.continuous] * half_range, *_bounds(codec))
    is_switch, (low, high) = np.isin(np.arange(controls.continuous), controls.switches), _bounds(codec)
    if controls.switches:
        continuous = jnp.where(is_switch, jnp.where(continuous > middle, high, low), continuous)
    whole = np.array([_is_whole(part) for part in codec.parts if not part.is_discrete for _ in part.low])
    continuous = jnp.where(whole, jnp.rint(continuous), continuous) if whole.any() else continuous
    if codec.max_change is None:
        return continuous, discrete
    # The limit holds after rounding too: it is a hair smaller, and a sum that rounded past it steps back.
    limits = np.where(is_switch, 4 * half_range, codec.max_change)
    reach = np.where(whole, np.floor(limits), np.nextafter(limits.astype(np.float32), 0))
    continuous = jnp.clip(continuous, last - reach, last + reach)
    back = jnp.sign(last - continuous) * jnp.abs(continuous) * _NUDGE
    return jnp.where(jnp.abs(continuous - last) > reach, continuous + back, continuous), discrete


def to_agent(codec: ActionCodec, continuous: Continuous, discrete: Discrete) -> Float[Array, " action"]:
    middle, half_range = _centre(codec)
    choices = enumerate(codec.controls.choices)
    one_hots = [(discrete[index] == np.arange(count, dtype=np.float32)).astype(jnp.float32) for index, count in choices]
    return jnp.concatenate([(continuous - middle) / np.where(half_range > 0, half_range, 1), *one_hots])


def outputs(codec: ActionCodec, continuous: Continuous, discrete: Discrete) -> dict[str, Shaped[Array, "..."]]:
    pieces = []
    for part in codec.parts:
        if part.is_discrete:
            chosen, discrete = jnp.split(discrete, [len(part.low)])
            pieces.append(chosen.astype(jnp.int32) + np.array(part.low, np.int32))
        else:
            piece, continuous = jnp.split(continuous, [len(part.low)])
            pieces.append(piece)
    if codec.receiver:
        pieces = _nearest(codec.receiver, jnp.concatenate(pieces, dtype=jnp.float32))
    named = zip(ports_of(codec), pieces, strict=True)
    return {port.name: piece.astype(port.dtype).reshape(port.shape) for port, piece in named}


def _nearest(receiver: ActionCodec, values: Float[Array, " values"]) -> list[Array]:
    values = jnp.clip(values, *_inwards(receiver.low, receiver.high))
    pieces = jnp.split(values, np.cumsum([len(part.low) for part in receiver.parts])[:-1])
    return [jnp.rint(piece) if _is_whole(part) else piece for part, piece in zip(receiver.parts, pieces, strict=True)]


def _is_whole(part: Part) -> bool:
    return np.dtype(part.dtype).kind != "f"


def _centre(codec: ActionCodec) -> tuple[Values, Values]:
    low, high = codec.low[~codec.is_discrete], codec.high[~codec.is_discrete]
    return (low + high) / 2, (high - low) / 2


def _bounds(codec: ActionCodec) -> tuple[Values, Values]:
    return _inwards(codec.low[~codec.is_discrete], codec.high[~codec.is_discrete])


def _inwards(low: Values, high: Values) -> tuple[Values, Values]:
    """Bounds in float32. The nearest ones might lie outside a float64 space."""
    near_low, near_high = low.astype(np.float32), high.astype(np.float32)
    return (
        np.where(near_low < low, np.nextafter(near_low, np.inf), near_low),
        np.where(near_high > high, np.nextafter(near_high, -np.inf), near_high),
    )
