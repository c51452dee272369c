"""A linear state-space model with dead times, an optional residual network, and a Kalman filter.

With z = [x, the delayed inputs, 1], one row of a log is

    [change of x, forecast of y] = linear z + output tanh(hidden z)
    x += change of x + gain (y - forecast of y)

A free simulation leaves the last term out.
"""

import json
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float, Int

from reverie.identification.series import SMALLEST_ERROR, Units, Windows
from reverie.names import counted

_GAIN_ROWS = 128


@dataclass(frozen=True, eq=False)
class StateSpace:
    """All signals are standardised by `units`."""

    units: Units
    taps: Int[np.ndarray, "taps 2"]
    """For each delayed input, which input it is, and how many rows it is delayed by."""
    linear: Float[np.ndarray, "order+outputs order+taps+1"]
    hidden: Float[np.ndarray, "width order+taps+1"]
    output: Float[np.ndarray, "order+outputs width"]
    gains: Float[np.ndarray, "rows order outputs"]
    """The filter's gain at each row since it started. The last one holds from then on."""
    noise: Float[np.ndarray, " outputs"]
    """The standard deviation of the errors one row ahead."""
    sines: int = 0
    """So many of the first hidden units are sines, for plants with angles."""
    integrators: int = 0
    """So many of the first states are exact integrators: they move no state, and of the network only the sines."""
    is_input_affine: bool = False
    """The network reads no input, which suits most machines and many processes."""

    @property
    def order(self) -> int:
        return self.gains.shape[1]

    @property
    def width(self) -> int:
        return len(self.hidden)

    @property
    def longest_delay(self) -> int:
        return int(self.taps[:, 1].max())

    @property
    def starting_rows(self) -> int:
        """How many the filter needs to fill the delays and to find the state."""
        return self.longest_delay + self.order + 2

    @property
    def usual_changes(self) -> Float[np.ndarray, " order"]:
        """About how far each state can move in a row."""
        return np.linalg.norm(np.hstack([self.linear, self.output])[: self.order], axis=1) + 1e-12

    def to_json(self) -> str:
        return json.dumps(vars(self), default=np.ndarray.tolist)

    def describe(self) -> str:
        parts = [f"a residual network of {self.width} units"] if self.width else []
        parts += [counted(self.integrators, "integrator")] if self.integrators else []
        parts += ["dead times"] if self.longest_delay else []
        text = f"a {'' if self.width else 'linear '}state-space model of order {self.order}"
        return f"{text}, with {' and '.join(parts)}" if parts else text

    def activate(self, values: Float[np.ndarray, "*batch width"]) -> Float[np.ndarray, "*batch width"]:
        units = np.tanh(values)
        if self.sines:
            units[..., : self.sines] = np.sin(values[..., : self.sines])
        return units

    def step(self, z: Float[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch order+outputs"]:
        """The next state and the outputs."""
        result = z @ self.linear.T + self.activate(z @ self.hidden.T) @ self.output.T
        result[..., : self.order] += z[..., : self.order]
        return result

    def slopes(self, z: Float[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch order+outputs width"]:
        """The derivatives of `step` by what each hidden unit sums."""
        values = z @ self.hidden.T
        slopes = 1 - np.tanh(values) ** 2
        slopes[..., : self.sines] = np.cos(values[..., : self.sines])
        return self.output * slopes[..., None, :]

    def jacobian(self, z: Float[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch order+outputs size"]:
        """The derivatives of `step`."""
        jacobian = self.linear + self.slopes(z) @ self.hidden
        jacobian[..., : self.order, : self.order] += np.eye(self.order)
        return jacobian

    def simulate(
        self, windows: Windows
    ) -> tuple[Float[np.ndarray, "time windows size"], Float[np.ndarray, "time windows outputs"]]:
        """z before each row, and the forecast of that row's outputs. It may overflow where the model is unstable."""
        order, size, inputs = self.order, len(self.linear), delayed(windows.inputs, self.taps)
        weights = np.vstack([self.linear, self.hidden])
        weights[:order, :order] += np.eye(order)
        sums, on_state, output = inputs @ weights[:, order:].T, weights[:, :order].T.copy(), self.output.T.copy()
        states = np.zeros((len(sums) + 1, sums.shape[1], order))
        last_seen, is_seen = windows.is_seen.any(axis=1).sum(), windows.is_seen[..., None]
        with np.errstate(over="ignore", invalid="ignore"):
            for time, row in enumerate(sums):
                row += states[time] @ on_state
                if self.width:
                    row[:, :size] += self.activate(row[:, size:]) @ output
                states[time + 1] = row[:, :order]
                if time < last_seen:
                    errors = is_seen[time] * (windows.outputs[time] - row[:, order:size])
                    states[time + 1] += errors @ self.gain_at(time).T
        return np.concatenate([states[:-1], inputs], axis=-1), sums[..., order:size]

    def forecast(self, windows: Windows) -> Float[np.ndarray, "time windows outputs"]:
        return self.simulate(windows)[1]

    @property
    def free(self) -> tuple[Bool[np.ndarray, "order+outputs size"], Bool[np.ndarray, "width size"]]:
        """Which of `linear` and of `hidden` may differ from 0."""
        linear, hidden = np.ones(self.linear.shape, bool), np.ones(self.hidden.shape, bool)
        linear[: self.order, : self.integrators] = hidden[self.sines :, : self.integrators] = False
        hidden[self.sines :, self.order : -1] = not self.is_input_affine
        return linear, hidden

    def gain_at(self, time: int) -> Float[np.ndarray, "order outputs"]:
        return self.gains[min(time, len(self.gains) - 1)]

    def whitened(self, windows: Windows) -> "StateSpace":
        """The same model, with states that have a covariance of 1 in these windows. Integrators stay first."""
        order, is_real = self.order, windows.is_seen | windows.is_scored
        states = self.simulate(windows._replace(is_seen=is_real))[0][is_real][:, :order]
        if not np.all(np.abs(states) < 1e6):
            return self
        covariance = np.atleast_2d(np.cov(states, rowvar=False)) + 1e-6 * np.eye(order)
        basis = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
        linear, hidden, output = self.linear.copy(), self.hidden.copy(), self.output.copy()
        for reading in (linear, hidden):
            reading[:, :order] = reading[:, :order] @ basis
        for moving in (linear, output):
            moving[:order] = np.linalg.solve(basis, moving[:order])
        return replace(self, linear=linear, hidden=hidden, output=output, gains=np.linalg.solve(basis, self.gains))

    def with_starting_gains(self) -> "StateSpace":
        """The Kalman gains of the linear part, from a start at which each state has a variance of 1.

        The last gain and `noise` give the noise. The first gains are larger, so that a few rows find the state.
        """
        order, matrix, spread = self.order, self.linear.copy(), np.eye(self.order)
        matrix[:order, :order] += np.eye(order)
        shocks = np.vstack([self.gains[-1], np.eye(len(self.noise))]) * (self.noise + SMALLEST_ERROR)
        gains = []
        for time in range(_GAIN_ROWS):
            # Nobody has seen the inputs from before the start.
            unknown = matrix[:, order:-1] * np.where(time == 0, 1, 0.3 * (self.taps[:, 1] >= time))
            joint = matrix[:, :order] @ spread @ matrix[:, :order].T + shocks @ shocks.T + unknown @ unknown.T
            gains.append(np.linalg.solve(joint[order:, order:], joint[order:, :order]).T)
            spread = joint[:order, :order] - gains[-1] @ joint[order:, :order]
            spread = (spread + spread.T) / 2
            if time > self.longest_delay + 1 and np.abs(gains[-1] - gains[-2]).max() < 1e-4 * np.abs(gains[-1]).max():
                break
        return replace(self, gains=np.array(gains))


@lru_cache(maxsize=16)
def from_json(text: str) -> StateSpace:
    stored = json.loads(text)
    arrays = {name: np.array(stored[name], float) for name in ("linear", "hidden", "output", "gains", "noise")}
    arrays["hidden"] = arrays["hidden"].reshape(-1, arrays["linear"].shape[1])
    units = Units(*(np.array(each, float) for each in stored["units"]))
    return StateSpace(**stored | arrays | {"units": units, "taps": np.array(stored["taps"], int)})


def delayed(
    inputs: Float[np.ndarray, "time *batch inputs"], taps: Int[np.ndarray, "taps 2"]
) -> Float[np.ndarray, "time *batch taps+1"]:
    """Each tap, and a 1. The first row has no input, and the second's is taken to have held before it."""
    time = np.arange(len(inputs))
    columns = [inputs[np.clip(time - delay, 1, len(inputs) - 1), ..., index] for index, delay in taps]
    table = np.stack([*columns, np.ones(inputs.shape[:-1])], axis=-1)
    table[0, ..., :-1] = 0
    return table
