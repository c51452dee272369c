"""The controller's estimate of the plant: an extended Kalman filter, and the offset that its model misses.

The offset is a running mean of the filter's errors. Forecasts assume that it lasts, which makes them exact in a steady
state, whatever load acts and however wrong the model is (Pannocchia and Rawlings, 2003). All is standardised.
"""

from typing import NamedTuple

import casadi as ca
import numpy as np

from reverie.control.algebra import Symbols, columns, split
from reverie.control.sensors import Watch
from reverie.control.symbolic import step_function, taps_of
from reverie.control.tuning import Loop, Tuning

# In standard deviations of the logs. A reading so far from its forecast is suspect. A disturbance may well step.
_JUMP, _DISTURBANCE_JUMP = 1.0, 10.0
_JUMP_IN_NOISES, _STARTING_STEPS = 10.0, 12


class Estimate(NamedTuple):
    state: Symbols
    covariance: Symbols
    offset: Symbols
    inputs: Symbols
    """A column for each earlier row, newest first."""
    disturbances: Symbols


class Estimator:
    def __init__(self, loop: Loop, tuning: Tuning) -> None:
        self._model, self._actions, self._step = loop.model, loop.actions, step_function(loop.model)
        self._rate, self._noise = tuning.offset_rate, loop.noise_covariance(tuning.load_noise)
        self._covariance, self._gain = loop.steady_filter(tuning.load_noise)
        self._order, self._width = self._gain.shape
        self._logged = np.hstack([loop.model.units.output_range, loop.model.units.input_range[:, loop.actions :]])

    def start(self, readings: Symbols, action: Symbols) -> Estimate:
        """The plant is taken to be steady, so whatever the model does not explain is an offset."""
        state, offset, _ = self._steady(readings, action, is_action_free=False)
        disturbances = split(readings, self._width)[1]
        inputs = columns(ca.vertcat(action, disturbances), self._model.longest_delay + 1)
        return Estimate(state, ca.DM(self._covariance), offset, inputs, disturbances)

    def holding_action(self, readings: Symbols) -> Symbols:
        """The action that would keep the plant where it is."""
        return self._steady(readings, ca.DM.zeros(self._actions), is_action_free=True)[2]

    def update(
        self, before: Estimate, watch: Watch, readings: Symbols, action: Symbols
    ) -> tuple[Estimate, Watch, Symbols, Symbols]:
        """The estimate and the watch after this row, which readings were rejected, and the Kalman gain."""
        order, width = self._order, self._width
        inputs = ca.horzcat(ca.vertcat(action, before.disturbances), before.inputs)[:, :-1]
        result, on_state, _ = self._step(before.state, taps_of(self._model, inputs))
        joint = on_state @ before.covariance @ on_state.T + self._noise
        gain = ca.solve(joint[order:, order:], joint[order:, :order], "qr").T
        covariance = joint[:order, :order] - gain @ joint[order:, :order]

        expected = ca.vertcat(result[order:] + before.offset, before.disturbances)
        noise, others = ca.sqrt(ca.diag(joint[order:, order:])), ca.DM.ones(readings.numel() - width)
        jump = ca.vertcat(ca.fmax(_JUMP, _JUMP_IN_NOISES * noise), _DISTURBANCE_JUMP * others)
        watch, is_believed = watch.judge(readings, expected, jump, self._logged)
        outputs, disturbances = split(ca.if_else(is_believed, readings, expected), width)

        innovation = outputs - result[order:]
        after = Estimate(
            state=result[:order] + gain @ innovation,
            covariance=(covariance + covariance.T) / 2,
            offset=before.offset + self._rate * (innovation - before.offset),
            inputs=inputs,
            disturbances=disturbances,
        )
        return after, watch, ca.logic_not(is_believed), gain

    def _steady(self, readings: Symbols, action: Symbols, is_action_free: bool) -> list[Symbols]:
        """The state, offset and action at which these readings last, by damped Gauss-Newton steps."""
        model, order, width = self._model, self._order, self._width
        size, known = order + width + self._actions, ca.vertcat(action, readings)
        unknown, given = ca.SX.sym("unknown", size), ca.SX.sym("given", known.numel())
        (state, offset, held) = split(unknown, order, width)
        (wanted, shown, disturbances) = split(given, self._actions, width)
        result = self._step(state, ca.vertcat(held, disturbances)[model.taps[:, 0].tolist()])[0]
        change = (result[:order] + self._gain @ offset - state) / model.usual_changes
        small = (10 * offset, 1e-3 * held) if is_action_free else (1e-4 * offset, 1e3 * (held - wanted))
        errors = ca.vertcat(change, result[order:] + offset - shown, *small, 1e-5 * state)
        slope = ca.jacobian(errors, unknown)
        curvature = ca.densify(slope.T @ slope + 1e-9 * ca.DM.eye(size))
        normal = ca.Function("normal", [unknown, given], [curvature, slope.T @ errors])

        # It starts from the state that the linear part would show these readings in.
        to_state = np.linalg.pinv(model.linear[order:, :order], rcond=1e-2)
        point = ca.vertcat(to_state @ readings[:width], ca.DM.zeros(width), action)
        for _ in range(_STARTING_STEPS if model.width else 2):
            step = ca.solve(*normal(point, known), "ldl")
            point -= step / ca.fmax(2 * ca.mmax(ca.fabs(step)), 1) if model.width else step
        return split(point, order, width)
