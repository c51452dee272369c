"""An identified model as CasADi functions."""

from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from jaxtyping import Float

from reverie.control.signals import Signals, Vector
from reverie.identification.linear_system import operating_state
from reverie.identification.state_space import StateSpace


def step_function(model: StateSpace) -> ca.Function:
    """From the state and the taps to [next state, outputs], and its derivatives by both. All are standardised."""
    state, taps = ca.SX.sym("state", model.order), ca.SX.sym("taps", len(model.taps))
    z = ca.vertcat(state, taps, 1)
    result = ca.sparsify(ca.DM(model.linear)) @ z + ca.vertcat(state, ca.DM(len(model.noise), 1))
    if model.width:
        sums = ca.vertsplit(ca.sparsify(ca.DM(model.hidden)) @ z)
        result += ca.DM(model.output) @ ca.vertcat(
            *map(ca.sin, sums[: model.sines]), *map(ca.tanh, sums[model.sines :])
        )
    outputs = [result, ca.jacobian(result, state), ca.jacobian(result, taps)]
    return ca.Function("model", [state, taps], list(map(ca.densify, outputs)))


def taps_of(model: StateSpace, inputs: Any) -> Any:
    """`inputs` has a column for each row, newest first."""
    return ca.vertcat(*(inputs[int(index), int(delay)] for index, delay in model.taps))


@dataclass(frozen=True, eq=False)
class CasadiModel:
    """Actions, disturbances and observations are in the data's units. The state is in the model's own."""

    step: ca.Function
    """From (state, action, disturbance) to (next_state, observation). The observation is the one after the step."""
    observe: ca.Function
    """From a state to the observation that it shows."""
    correct: ca.Function
    """From (next_state, observation as measured) to the state as the Kalman filter corrects it."""
    dt: float | None
    _model: StateSpace
    _signals: Signals

    @staticmethod
    def of(model: StateSpace, signals: Signals) -> "CasadiModel":
        """Its state is the model's, the delayed inputs, and the latest observation."""
        units, count, width = model.units, len(model.units.input_mean), len(model.noise)
        state = ca.SX.sym("state", model.order + model.longest_delay * count + width)
        action = ca.SX.sym("action", len(signals.actions))
        disturbance = ca.SX.sym("disturbance", len(signals.disturbances))
        own, earlier, shown = ca.vertsplit(state, [0, model.order, state.numel() - width, state.numel()])
        inputs = ca.vertcat((ca.vertcat(action, disturbance) - units.input_mean) / units.input_std, earlier)
        result = step_function(model)(own, taps_of(model, ca.reshape(inputs, count, -1)))[0]
        waiting = ca.vertsplit(inputs, [0, earlier.numel(), inputs.numel()])[0]
        following = ca.vertcat(result[: model.order], waiting, result[model.order :])
        observe = ca.Function(
            "observe", [state], [shown * units.output_std + units.output_mean], ["state"], ["observation"]
        )
        names = ["state", "action", "disturbance"], ["next_state", "observation"]
        step = ca.Function("step", [state, action, disturbance], [following, observe(following)], *names)
        measured = ca.SX.sym("observation", width)
        moved = own + ca.DM(model.gains[-1]) @ ((measured - observe(state)) / units.output_std)
        corrected = ca.vertcat(moved, earlier, (measured - units.output_mean) / units.output_std)
        correct = ca.Function("correct", [state, measured], [corrected], ["state", "observation"], ["corrected"])
        return CasadiModel(step, observe, correct, signals.env_spec.seconds_per_row, model, signals)

    def state_at(self, observation: Any, action: Any) -> Float[np.ndarray, " state"]:
        """The state of a plant that shows this observation, and has been running with this action."""
        outputs, inputs = standardised(self._model, *self._signals.operating_point(observation, action))
        state = operating_state(self._model, outputs, inputs)
        return np.concatenate([state, np.tile(inputs, self._model.longest_delay), outputs])


def standardised(model: StateSpace, outputs: Vector, inputs: Vector) -> tuple[Vector, Vector]:
    units = model.units
    return (outputs - units.output_mean) / units.output_std, (inputs - units.input_mean) / units.input_std
