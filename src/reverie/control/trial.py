"""A controller's closed loop with its own model as the plant: a step of a setpoint, and then an unmeasured load."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from reverie.control.controller import Controller
from reverie.errors import ReverieError
from reverie.identification.linear_system import resting_point

# The step in standard deviations of the logs, and the load as a share of the first action's span.
_STEP, _LOAD = 0.5, 0.05
_STEP_AT, _SHORTEST_PHASE, _LONGEST_PHASE = 10, 60, 600
_ABSURD_IN_STDS = 1000.0


class Trial(NamedTuple):
    """In the data's units."""

    outputs: Float[np.ndarray, "rows outputs"]
    """Without the noise."""
    readings: Float[np.ndarray, "rows readings"]
    setpoints: Float[np.ndarray, "rows tracked"]
    applied: Float[np.ndarray, "rows actions"]
    """Before each row."""
    actions: Float[np.ndarray, "rows actions"]
    step_at: int
    load_at: int


def trial_of(original: Controller, with_fault: bool = False) -> Trial:
    """`with_fault` makes one reading absurd."""
    try:
        return _closed_loop(original, with_fault)
    except ReverieError:
        raise ReverieError(
            "The controller loses control of its own model. Try other options, or fit to a richer log."
        ) from None


def _closed_loop(original: Controller, with_fault: bool) -> Trial:
    controller, model, tracked = original.copy(), original.model, original.tracked
    units, count, rng = model.units, len(original.signals.actions), np.random.default_rng(0)
    state, inputs, outputs = resting_point(model, count)
    phase = int(np.clip(2 * controller.horizon, _SHORTEST_PHASE, _LONGEST_PHASE))
    earlier = np.tile(inputs, (model.longest_delay + 1, 1))
    low, high = controller.action_bounds
    held = inputs * units.input_std + units.input_mean
    action, setpoints, rows = held[:count], (outputs * units.output_std + units.output_mean)[tracked], []
    for row in range(_STEP_AT + 2 * phase):
        true = outputs * units.output_std + units.output_mean
        readings = np.concatenate([true + rng.normal(size=len(true)) * model.noise * units.output_std, held[count:]])
        readings[0] -= _ABSURD_IN_STDS * units.output_std[0] * (with_fault and row == phase // 2)
        setpoints = setpoints + np.eye(len(tracked))[0] * _STEP * units.output_std[tracked[0]] * (row == _STEP_AT)
        applied = action
        action = controller.decide(readings, dict(zip(tracked, setpoints[:, None], strict=True)), action)
        rows.append((true, readings, setpoints, applied, action))
        load = np.eye(count)[0] * _LOAD * (high - low) * (row >= _STEP_AT + phase)
        earlier = np.vstack(
            [(np.concatenate([action + load, held[count:]]) - units.input_mean) / units.input_std, earlier[:-1]]
        )
        z = np.concatenate([state, earlier[model.taps[:, 1], model.taps[:, 0]], [1.0]])
        state, outputs = np.split(np.clip(model.step(z), -1e6, 1e6), [model.order])
    outputs, readings, setpoints, applied, actions = map(np.array, zip(*rows, strict=True))
    return Trial(outputs, readings, setpoints, applied, actions, _STEP_AT, _STEP_AT + phase)
