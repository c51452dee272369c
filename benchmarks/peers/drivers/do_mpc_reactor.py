"""do-mpc with the reactor's true equations. It answers each line of two readings and a setpoint with an action."""

import sys
import warnings

import casadi
import numpy as np

with warnings.catch_warnings(action="ignore"):
    import do_mpc

model = do_mpc.model.Model("continuous")
concentration, temperature = (model.set_variable("_x", name) for name in ("concentration", "temperature"))
coolant, setpoint = model.set_variable("_u", "coolant"), model.set_variable("_tvp", "setpoint")
reaction = 7.2e10 * casadi.exp(-8750 / temperature) * concentration
model.set_rhs("concentration", 1 - concentration - reaction)
model.set_rhs("temperature", 350 - temperature + 209.2 * reaction + 2.092 * (coolant - temperature))
model.setup()

mpc = do_mpc.controller.MPC(model)
mpc.set_param(n_horizon=40, t_step=0.025, nlpsol_opts={"ipopt.print_level": 0, "ipopt.sb": "yes", "print_time": 0})
cost = (model.x["concentration"] - model.tvp["setpoint"]) ** 2
mpc.set_objective(mterm=cost, lterm=cost)
# Its coolant then chatters about as much as Reverie's. Without any cost of moves, its error is 4% lower.
mpc.set_rterm(coolant=0.1)
mpc.bounds["lower", "_u", "coolant"], mpc.bounds["upper", "_u", "coolant"] = 250, 350
mpc.scaling["_x", "temperature"] = mpc.scaling["_u", "coolant"] = 100
coming = mpc.get_tvp_template()
mpc.set_tvp_fun(lambda _: coming)
mpc.setup()
mpc.x0, mpc.u0 = np.array([0.8773, 324.48]), np.array([300.0])
mpc.set_initial_guess()

for line in sys.stdin:
    *readings, coming["_tvp", :, "setpoint"] = map(float, line.split())
    print(mpc.make_step(np.array(readings)).item(), flush=True)
