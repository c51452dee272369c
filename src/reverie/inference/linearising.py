"""A model near an operating point, as the matrices that control design starts from."""

import warnings
from dataclasses import dataclass
from typing import Any

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.agents import Agent
from reverie.control.signals import Signals
from reverie.core import Step
from reverie.errors import ReverieError
from reverie.identification.linear_system import LinearSystem, Matrix, linear_system, operating_state
from reverie.identification.signals import disturbances_of, outputs_of
from reverie.identification.state_space import StateSpace
from reverie.inference.snapshot import Snapshot
from reverie.jax_settings import jit
from reverie.models.forecasting import beliefs_along

_SETTLING_ROWS, _FAR_WORSE = 64, 2.0


@dataclass(frozen=True, eq=False)
class LinearModel:
    """x' = A x + B u and y = C x + D u. The inputs and outputs are deviations, in the data's units."""

    A: Matrix
    B: Matrix
    C: Matrix
    D: Matrix
    dt: float | None
    """Seconds per row, where that is known."""
    inputs: list[str]
    """The actions, and then any disturbances."""
    outputs: list[str]

    def to_control(self) -> Any:
        """As a discrete-time `StateSpace` of python-control."""
        try:
            import control
        except ImportError:
            raise ReverieError("This needs python-control. Install it: pip install control") from None
        # Dots have a meaning in its names.
        inputs, outputs = ([name.replace(".", "_") for name in names] for names in (self.inputs, self.outputs))
        return control.ss(self.A, self.B, self.C, self.D, self.dt or True, inputs=inputs, outputs=outputs)


def identified_model(snapshot: Snapshot, subject: str) -> tuple[StateSpace, Signals]:
    """In the user's order and units."""
    signals = Signals(snapshot.env_spec, subject)
    model = signals.adopt(snapshot.state_space(subject))
    found = None if snapshot.agent.settings.state_space else snapshot.identification
    if found and (ratio := found.error / found.errors.get("neural", np.inf)) > _FAR_WORSE:
        warnings.warn(
            f"{subject} takes the state-space model, whose error is {ratio:.2g} times the neural cell's. "
            "To plan with that cell, use policy(reward_fn=...).",
            stacklevel=3,
        )
    return model, signals


def linearise(snapshot: Snapshot, observation: Any, action: Any) -> LinearModel:
    snapshot.check_has_model()
    signals, spec = Signals(snapshot.env_spec, "linearise"), snapshot.agent.spec
    outputs, inputs = signals.operating_point(observation, action)
    if snapshot.agent.settings.state_space:
        model = signals.adopt(snapshot.state_space("linearise"))
        units = model.units
        standard = (inputs - units.input_mean) / units.input_std
        state = operating_state(model, (outputs - units.output_mean) / units.output_std, standard)
        system = linear_system(model, state, standard, snapshot.env_spec.actions_lead)
        input_units, output_units = units.input_std, units.output_std
    else:
        steps = signals.held_steps(outputs, inputs, _SETTLING_ROWS)
        a, b, c = (np.array(each, float) for each in _jacobians(snapshot.agent, snapshot.state, steps))
        system = LinearSystem(a, b[:, signals.input_places], c[signals.output_places], np.zeros((len(c), len(inputs))))
        if snapshot.env_spec.actions_lead:
            system = LinearSystem(system.A, system.B, system.C @ system.A, system.C @ system.B)
        input_units = np.concatenate([signals.half_range, np.ones(len(inputs) - spec.action_size)])
        output_units = np.ones(len(outputs))
    a, b, c, d = system.pruned()
    c, d = output_units[:, None] * c, output_units[:, None] * d
    names = [*signals.actions, *signals.disturbances]
    return LinearModel(
        a, b / input_units, c, d / input_units, snapshot.env_spec.seconds_per_row, names, signals.outputs
    )


@jit(static_argnums=0)
def _jacobians(agent: Agent, state: Any, steps: Step) -> tuple[Array, Array, Array]:
    """For any cell, at the belief that these steps leave. Its state is all that the belief holds."""
    model, key = agent.world_model(state), jax.random.key(0)
    cell, last = model.dynamics, jax.tree.map(lambda each: each[-1], steps)
    belief = cell.at(beliefs_along(model, steps, key), -1)
    flat, unflatten = jax.flatten_util.ravel_pytree(belief)
    measured = {each.name: last.observation[each.name] for each in disturbances_of(agent.spec)}

    def advance(flat: Float[Array, " state"], action: Array, disturbances: dict[str, Array]) -> Array:
        before, scaled = unflatten(flat), model.scale(disturbances, key)
        if scaled:
            # A disturbance acts from the row at which it is measured.
            values = jnp.concatenate([scaled[name] for name in sorted(scaled)], axis=-1)
            before = before._replace(memory=jnp.concatenate([before.memory[:, : -values.shape[1]], values], axis=-1))
        return jax.flatten_util.ravel_pytree(cell.predict(before, action, jnp.zeros((1, cell.latent_size))))[0]

    def shown(flat: Float[Array, " state"]) -> Array:
        observations = model.observations(cell.all_features(unflatten(flat)))
        return jnp.concatenate([observations[each.name].mean(axis=0)[0] for each in outputs_of(agent.spec)])

    on_state, *on_inputs = jax.jacfwd(advance, (0, 1, 2))(flat, last.action, measured)
    on_inputs = [each[:, 0] for each in jax.tree.leaves(on_inputs)]
    return on_state, jnp.concatenate(on_inputs, axis=1), jax.jacrev(shown)(flat)
