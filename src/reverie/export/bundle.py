"""Writing an export: the model, its description and its example."""

import datetime
import importlib.resources
import importlib.util
import json
from typing import Any

import jax

from reverie.errors import ReverieError
from reverie.export.destination import Destination
from reverie.export.graph import PolicyGraph
from reverie.inference.snapshot import Snapshot
from reverie.jax_settings import jax_defaults

FORMAT_VERSION = 1
_PACKAGES = {"onnx": "onnx", "stablehlo": "flatbuffers"}
_NAME_IN_EXAMPLE = '"policy.onnx"'


@jax_defaults()
def write_bundle(
    snapshot: Snapshot, destination: Destination, planner: str | None = None, seed: int | None = None
) -> dict[str, Any]:
    """Returns the description. A `planner` of None is the learned policy for ONNX, and the run's for StableHLO."""
    if importlib.util.find_spec(_PACKAGES[destination.format]) is None:
        raise ReverieError("Exporting needs the export extra. In Reverie's folder: pip install '.[export]'")
    snapshot.check_has_a_goal("Fit logs with rewards, or act in Python with agent.policy(reward_fn=...).")
    snapshot = _policy_alone(snapshot, planner) if destination.format == "onnx" else snapshot.with_planner(planner)
    if seed is not None and snapshot.agent.settings.planner.planner == "policy":
        raise ReverieError("--seed has no effect when the policy acts alone. Leave it out.")
    policy = PolicyGraph(snapshot.agent, snapshot.state, snapshot.env_spec, seed or 0)
    manifest = _manifest(snapshot, policy, destination.format)
    text = json.dumps(manifest, indent=2) + "\n"
    if destination.format == "onnx":
        from reverie.export import onnx_format

        model = onnx_format.serialise(policy, {"reverie": text})
    else:
        model = policy.to_stablehlo()
    example = importlib.resources.files(__package__).joinpath("example.py").read_text(encoding="utf-8")
    example = example.replace(_NAME_IN_EXAMPLE, repr(destination.model.name))
    destination.outputs.write(
        {destination.model: model, destination.manifest: text.encode(), destination.example: example.encode()}
    )
    return manifest


def _policy_alone(snapshot: Snapshot, planner: str | None) -> Snapshot:
    if planner not in (None, "policy"):
        raise ReverieError(f"ONNX holds the learned policy alone. For the planner {planner}, use --format stablehlo.")
    try:
        return snapshot.with_planner("policy")
    except ReverieError as error:
        cause = str(error).partition(". ")[0]
        raise ReverieError(f"{cause}, and ONNX cannot hold a planner. Use --format stablehlo.") from None


def _manifest(snapshot: Snapshot, policy: PolicyGraph, format_name: str) -> dict[str, Any]:
    config, env_spec = snapshot.config, snapshot.env_spec
    # The example plays an episode in the environment that is named here, which must not be a real plant.
    can_be_tried = config.env_kwargs_are_exact and not config.settings.is_real
    return {
        "format_version": FORMAT_VERSION,
        "format": format_name,
        "exported_on": datetime.date.today().isoformat(),
        "jax_version": jax.__version__,
        "env": config.env_name,
        "env_id": config.env_id if can_be_tried else None,
        "env_kwargs": config.env_kwargs,
        "observe": config.observe,
        "steps": snapshot.checkpoint.steps,
        "updates": snapshot.checkpoint.updates,
        "planner": str(snapshot.agent.settings.planner.planner),
        "seed": policy.seed,
        "dt": env_spec.dt,
        "action_repeat": env_spec.action_repeat,
        "episode_steps": env_spec.episode_steps,
        "inputs": [port.to_json() for port in policy.inputs],
        "outputs": [port.to_json() for port in policy.outputs],
        "initial_carry": "zeros",
    } | ({"task": (config.test_tasks or config.tasks)[0]} if config.tasks else {})
