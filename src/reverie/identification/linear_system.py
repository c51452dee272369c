"""A state-space model near an operating point, as an ordinary linear system."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import least_squares

from reverie.identification.state_space import StateSpace

Vector = Float[np.ndarray, " size"]
Matrix = Float[np.ndarray, "rows columns"]

# How much more it matters to show the given outputs than to stay there.
_OUTPUT_WEIGHT = 100.0


class LinearSystem(NamedTuple):
    """x' = A x + B u and y = C x + D u, in deviations from the operating point."""

    A: Matrix
    B: Matrix
    C: Matrix
    D: Matrix

    def step_responses(self, rows: int) -> Float[np.ndarray, "rows outputs inputs"]:
        """To a step of 1 at row 0."""
        state, responses = np.zeros(self.B.shape), []
        for _ in range(rows):
            responses.append(self.C @ state + self.D)
            state = self.A @ state + self.B
        return np.array(responses)

    def pruned(self, keep: int = 0) -> "LinearSystem":
        """Without the states that no input reaches or that reach no output, apart from the first `keep`."""
        links, reached, shown = self.A != 0, self.B.any(axis=1), self.C.any(axis=0)
        for _ in self.A:
            reached, shown = reached | links @ reached, shown | shown @ links
        kept = (reached & shown) | (np.arange(len(self.A)) < keep)
        return LinearSystem(self.A[np.ix_(kept, kept)], self.B[kept], self.C[:, kept], self.D)


def held(model: StateSpace, state: Vector, inputs: Vector) -> Vector:
    """The model's z, with inputs that have been constant."""
    return np.concatenate([state, inputs[model.taps[:, 0]], [1.0]])


def operating_state(model: StateSpace, outputs: Vector, inputs: Vector) -> Vector:
    """The state that shows these outputs and changes least under these inputs. All are standardised."""
    weights = np.concatenate([1 / model.usual_changes, np.full(len(outputs), _OUTPUT_WEIGHT)])

    def errors(state: Vector) -> Vector:
        return np.concatenate([weights * (model.step(held(model, state, inputs)) - [*state, *outputs]), 1e-4 * state])

    return least_squares(errors, np.zeros(model.order)).x


def resting_point(model: StateSpace, actions: int, aim: Vector | float = 0.0) -> tuple[Vector, Vector, Vector]:
    """The state, inputs and outputs of a steady state whose outputs are near `aim`. Only the first inputs move."""
    order, count = model.order, len(model.units.input_mean)

    def at(point: Vector) -> tuple[Vector, Vector, Vector]:
        inputs = np.pad(point[order:], (0, count - actions))
        return point[:order], inputs, model.step(held(model, point[:order], inputs))

    def errors(point: Vector) -> Vector:
        state, _, result = at(point)
        return np.concatenate([1e3 * (result[:order] - state) / model.usual_changes, result[order:] - aim, 0.1 * point])

    state, inputs, result = at(least_squares(errors, np.zeros(order + actions), max_nfev=200).x)
    return state, inputs, result[order:]


def linear_system(model: StateSpace, state: Vector, inputs: Vector, has_feedthrough: bool = False) -> LinearSystem:
    """Its state is the model's, then the earlier inputs, newest first, and without feedthrough the outputs."""
    order, count, width = model.order, len(inputs), len(model.noise)
    jacobian, waiting = model.jacobian(held(model, state, inputs)), model.longest_delay * count
    on_inputs = jacobian[:, order:-1] @ np.eye(waiting + count)[model.taps[:, 1] * count + model.taps[:, 0]]
    # Columns: the state, the earlier inputs, and the present one.
    moves = np.hstack([jacobian[:, :order], on_inputs[:, count:], on_inputs[:, :count]])
    shift = np.roll(np.eye(waiting, waiting + count), -count, axis=1)
    rows = np.vstack([moves[:order], np.pad(shift, ((0, 0), (order, 0))), moves[order:]])
    size = order + waiting
    if has_feedthrough:
        return LinearSystem(rows[:size, :size], rows[:size, size:], rows[size:, :size], rows[size:, size:])
    transition = np.pad(rows[:, :size], ((0, 0), (0, width)))
    return LinearSystem(transition, rows[:, size:], np.eye(width, size + width, size), np.zeros((width, count)))
