"""Writing an export: the model, its description and its example."""

import datetime
import importlib.resources
import importlib.util
import json
from pathlib import Path
from typing import Any

import jax

from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.errors import ReverieError
from reverie.export.destination import Destination
from reverie.export.graph import PolicyGraph
from reverie.export.model_graph import ModelGraph
from reverie.export.observations import port_of
from reverie.export.ports import Graph
from reverie.export.student import StudentAgent, distil
from reverie.inference.snapshot import Snapshot
from reverie.jax_settings import jax_defaults
from reverie.runs.progress import say
from reverie.text import END, UNKNOWN, WORD

FORMAT_VERSION = 1
_LEAST_KEPT = 0.7
_NAME_IN_EXAMPLE = '"policy.onnx"'


@jax_defaults()
def write_bundle(
    snapshot: Snapshot,
    destination: Destination,
    planner: str | None = None,
    seed: int | None = None,
    minutes: float = 1.0,
    allow_worse: bool = False,
) -> dict[str, Any]:
    """Returns the description. ONNX cannot hold a planner, so it gets a student of that."""
    _check_is_installed(destination)
    snapshot.check_has_a_goal("Export its model with --model, or a controller with agent.controller(...).export.")
    snapshot = snapshot.with_planner(planner).for_acting()
    if seed is not None and (destination.format == "onnx" or snapshot.agent.settings.planner.planner == "policy"):
        raise ReverieError("--seed has no effect when a policy acts alone. Leave it out.")
    graph, facts = PolicyGraph(snapshot.agent, snapshot.state, snapshot.env_spec, seed or 0), dict[str, Any]()
    if destination.format == "onnx" and snapshot.agent.settings.planner.planner != "policy":
        graph, facts = _student_of(snapshot, minutes, allow_worse)
    example = importlib.resources.files(__package__).joinpath("example.py").read_text(encoding="utf-8")
    example = example.replace(_NAME_IN_EXAMPLE, repr(destination.model.name))
    acting = {"planner": str(snapshot.agent.settings.planner.planner), "seed": seed or 0}
    return _write(snapshot, graph, destination, acting | facts, {destination.example: example.encode()})


@jax_defaults()
def write_model(snapshot: Snapshot, destination: Destination) -> dict[str, Any]:
    _check_is_installed(destination)
    graph = ModelGraph(snapshot.agent.world_model(snapshot.state), snapshot.env_spec)
    return _write(snapshot, graph, destination, {"actions_lead": snapshot.env_spec.actions_lead}, {})


def _check_is_installed(destination: Destination) -> None:
    if destination.format == "onnx" and importlib.util.find_spec("onnx") is None:
        raise ReverieError("Exporting as ONNX needs the export extra. In Reverie's folder: pip install '.[export]'")


def _student_of(snapshot: Snapshot, minutes: float, allow_worse: bool) -> tuple[PolicyGraph, dict[str, Any]]:
    """The learned policy competes with the students. It stands alone where the planner cannot be rolled out."""
    env_spec, teacher, found = snapshot.env_spec, str(snapshot.agent.settings.planner.planner), None
    if snapshot.agent.settings.model.networks == "planet" and env_spec.has_pictures:
        raise ReverieError("PlaNet's networks add noise to frames, which ONNX cannot hold. Use --format stablehlo.")
    if snapshot.checkpoint.updates and snapshot.knows_rewards and not (env_spec.tasks or env_spec.masks_moves):
        say(f"ONNX cannot hold the planner {teacher}, so a policy is compared with it, and learns from it")
        found = distil(snapshot, 60 * minutes)
    student, scores = found or (None, None)
    facts: dict[str, Any] = {"planner": "student" if student else "policy"}
    if scores:
        means = {name: float(each.mean()) for name, each in scores._asdict().items()}
        facts["scores"] = means | {"kept": scores.kept}
        kept = "is within chance" if scores.kept is None else f"is {scores.kept:.0%} kept"
        say(
            f"Mean reward in the model: {means['teacher']:.4g} for the planner, {means['student']:.4g} for the policy "
            f"and {means['no_control']:.4g} with no control. The planner's gain {kept}."
        )
        if scores.kept is not None and scores.kept < _LEAST_KEPT and not allow_worse:
            raise ReverieError(
                f"The policy keeps only {scores.kept:.0%} of the planner's gain, so nothing was written. Raise "
                "--minutes, keep the planner with --format stablehlo, or give --allow-worse."
            )
    if student:
        state = snapshot.agent.world_model(snapshot.state), student
        return PolicyGraph(StudentAgent(snapshot.agent.spec), state, env_spec), facts
    if not snapshot.agent.settings.has_policy:
        raise ReverieError("This run has no policy, and no episodes to teach one on. Use --format stablehlo.")
    return PolicyGraph(snapshot.with_planner("policy").agent, snapshot.state, env_spec), facts


def _write(
    snapshot: Snapshot, graph: Graph, destination: Destination, facts: dict[str, Any], others: dict[Path, bytes]
) -> dict[str, Any]:
    manifest = _manifest(snapshot, graph, destination.format) | facts
    text = json.dumps(manifest, indent=2) + "\n"
    if destination.format == "onnx":
        from reverie.export import onnx_format

        model = onnx_format.serialise(graph, {"reverie": text})
    else:
        model = graph.to_stablehlo()
    destination.outputs(bool(others)).write({destination.model: model, destination.manifest: text.encode()} | others)
    return manifest


def _manifest(snapshot: Snapshot, graph: Graph, format_name: str) -> dict[str, Any]:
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
        "dt": env_spec.dt,
        "action_repeat": env_spec.action_repeat,
        "episode_steps": env_spec.episode_steps,
        "inputs": [port.to_json() for port in graph.inputs],
        "outputs": [port.to_json() for port in graph.outputs],
        "initial_carry": "zeros",
        **({"task": (config.test_tasks or config.tasks)[0]} if config.tasks else {}),
        **({"text": _about_text(env_spec)} if env_spec.spec.texts else {}),
    }


def _about_text(env_spec: EnvironmentSpec) -> dict[str, Any]:
    inputs = [port_of(codec).name for codec in env_spec.observation_codecs if codec.words]
    words = {word: number for number, word in enumerate(env_spec.vocabulary.counts, UNKNOWN) if number != UNKNOWN}
    return {"inputs": inputs, "word_pattern": WORD, "end": END, "unknown": UNKNOWN, "words": words}
