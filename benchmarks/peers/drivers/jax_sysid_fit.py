"""jax-sysid's linear model with a residual network, fitted from new starts until the seconds are used.

Arguments: an NPZ file with u0, y0 to fit and u1, y1... to test; seconds; the order; a seed. Prints each test's error.
"""

import contextlib
import json
import sys
import time

import jax.numpy as jnp
import numpy as np
from jax_sysid.models import Model

CONTEXT, WIDTH = 50, 16
started, data, (seconds, order, seed) = time.monotonic(), np.load(sys.argv[1]), map(int, sys.argv[2:])
(u_mean, u_std), (y_mean, y_std) = ((data[name].mean(), data[name].std()) for name in ("u0", "y0"))
logs = [((data[f"u{n}"] - u_mean) / u_std, (data[f"y{n}"] - y_mean) / y_std) for n in range(len(data) // 2)]
# Each step of its optimisers simulates all the rows, so fewer rows buy more steps.
inputs, outputs = (each[:12_000] for each in logs[0])
rng, best, longest = np.random.default_rng(seed), (np.inf, None), 0.0


def state(x: jnp.ndarray, u: jnp.ndarray, params: list[jnp.ndarray]) -> jnp.ndarray:
    a, b, _, _, on_state, on_input, bias, output = params
    return a @ x + b @ u + output @ jnp.tanh(on_state @ x + on_input @ u + bias)


def shown(x: jnp.ndarray, u: jnp.ndarray, params: list[jnp.ndarray]) -> jnp.ndarray:
    return params[2] @ x + params[3] @ u


with contextlib.redirect_stdout(sys.stderr):
    while (now := time.monotonic()) + longest < started + seconds:
        shapes = [(order, 1), (1, order), (1, 1), (WIDTH, order), (WIDTH, 1), (WIDTH,), (order, WIDTH)]
        sizes = [0.1, 0.1, 0.01, 0.5, 0.5, 0.5, 0.01]
        model = Model(order, 1, 1, state_fcn=state, output_fcn=shown)
        model.init(params=[0.5 * np.eye(order), *(rng.normal(0, *pair) for pair in zip(sizes, shapes, strict=True))])
        model.loss(rho_x0=1e-4, rho_th=1e-2 / len(inputs) if len(inputs) < 2000 else 1e-9)
        model.optimization(adam_epochs=500, adam_eta=0.01, lbfgs_epochs=2500, iprint=-1)
        model.fit(outputs, inputs)
        error = float(np.mean((model.predict(model.x0, inputs)[0] - outputs) ** 2))
        best, longest = min(best, (error, model), key=lambda each: each[0]), max(longest, time.monotonic() - now)
    fitting, model, errors = time.monotonic() - started, best[1], []
    for u, y in logs[1:]:
        forecast = model.predict(model.learn_x0(u[:CONTEXT], y[:CONTEXT], RTS_epochs=10, verbosity=False), u)[0]
        errors.append(round(float(np.sqrt(np.mean((forecast - y)[CONTEXT:] ** 2)) * y_std), 4))
print(json.dumps({"rmse": errors, "seconds": round(fitting)}))
