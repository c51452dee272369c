"""Runs an exported policy. It needs NumPy, and onnxruntime for ONNX or jax and flatbuffers for StableHLO.

Import `Policy` from here, or run this file to play one episode in Gymnasium.
"""

import json
import re
import sys
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

MODEL = Path(__file__).with_name("policy.onnx")


class CannotLoad(RuntimeError):
    pass


class Policy:
    """Call `reset` when an episode starts, and `act` once for each environment step."""

    def __init__(self, model: str | Path = MODEL) -> None:
        self.about = json.loads(Path(f"{model}.json").read_text(encoding="utf-8"))
        self._ports = {port["name"]: port for port in self.about["inputs"]}
        self.run = load(Path(model), self.about)
        self.reset()

    def reset(self, *, keep_belief: bool = False) -> None:
        """An agent that infers its task can keep its belief for another episode on that task."""
        if keep_belief and "keep_belief" not in self._ports:
            raise ValueError("This policy keeps no belief from one episode to the next.")
        self._flags = {"keep_belief": keep_belief, "is_last": False}
        if not keep_belief:
            self.carry = np.zeros(self._ports["carry"]["shape"], np.float32)

    def observe(self, observation: Any, reward: float | None = None) -> None:
        """Hand over an episode's last step, when no action follows."""
        self._flags["is_last"] = True
        self.act(observation, reward)

    def act(self, observation: Any, reward: float | None = None) -> Any:
        ports = [port for port in self._ports.values() if "path" in port]
        observation = with_names(observation, ports)
        inputs = {port["name"]: pick(observation, port, self.about.get("text", {})) for port in ports} | {
            "carry": self.carry
        }
        if "reward" in self._ports:
            inputs["reward"] = np.array(reward or 0, np.float32)
        outputs = self.run(inputs | {name: np.array(on) for name, on in self._flags.items() if name in self._ports})
        if not outputs["ok"]:
            raise ValueError("The observation is NaN, infinite or out of range, so the policy made no decision.")
        self.carry, self._flags = outputs["next_carry"], dict.fromkeys(self._flags, False)
        parts = [port for port in self.about["outputs"] if "path" in port]
        return nest({tuple(port["path"]): np.array(outputs[port["name"]])[()] for port in parts})


def load(model: Path, about: dict[str, Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    is_onnx = about["format"] == "onnx"
    try:
        run = load_onnx(model) if is_onnx else load_stablehlo(model)
        # JAX compiles at the first call, and only then finds what it no longer supports.
        run(zeros(about))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        needs = "onnxruntime"
        if not is_onnx:
            needs = f"flatbuffers and jax=={about['jax_version']}, which wrote it on {about['exported_on']}"
        raise CannotLoad(f"{model.name} cannot be loaded ({cause}). Install {needs}, or export it again.") from error
    return run


def zeros(about: dict[str, Any]) -> dict[str, np.ndarray]:
    return {port["name"]: np.zeros(port["shape"], port["dtype"]) for port in about["inputs"]}


def load_onnx(model: Path) -> Callable[[dict[str, Any]], dict[str, Any]]:
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def load_stablehlo(model: Path) -> Callable[[dict[str, Any]], dict[str, Any]]:
    import jax

    return jax.jit(jax.export.deserialize(bytearray(model.read_bytes())).call)


def with_names(observation: Any, ports: list[dict[str, Any]]) -> Any:
    """A model that was fitted to named columns also takes one vector of them, in order."""
    if isinstance(observation, Mapping) or not all(port["path"] and isinstance(port["path"][0], str) for port in ports):
        return observation
    ends = np.cumsum([np.prod(port["shape"], dtype=int) for port in ports])
    parts = np.split(np.ravel(observation), ends[:-1])
    return {port["path"][0]: part for port, part in zip(ports, parts, strict=True)}


def pick(observation: Any, port: dict[str, Any], text: dict[str, Any]) -> np.ndarray:
    """One part of an observation, in the type and shape that the model takes."""
    for key in port["path"]:
        observation = observation[key]
    if port["name"] in text.get("inputs", ()):
        plain = unicodedata.normalize("NFKC", observation).lower().replace("\u2019", "'")
        words = re.findall(text["word_pattern"], plain)
        numbers, (length,) = [text["words"].get(word, text["unknown"]) for word in words], port["shape"]
        return np.array((numbers + [text["end"]] * length)[:length], np.int32)
    values = np.asarray(observation)
    if values.ndim == 3 and [*values.shape[:2], 3] == port["shape"]:
        values = values[..., :3]  # A rendering may have an alpha channel.
    if port["dtype"] == "uint8" and values.dtype != np.uint8:
        values = np.clip(np.rint(values), 0, 255)
    # A picture of another shape is left for the runtime to refuse, as reshaping would scramble it.
    return np.asarray(values if values.ndim > 1 else values.reshape(port["shape"]), port["dtype"])


def nest(parts: dict[tuple[Any, ...], Any]) -> Any:
    """The parts of an action, by their paths, as dicts and tuples."""
    if () in parts:
        return parts[()]
    keys = dict.fromkeys(path[0] for path in parts)
    children = {key: nest({path[1:]: part for path, part in parts.items() if path[0] == key}) for key in keys}
    return children if isinstance(next(iter(keys)), str) else tuple(children.values())


def play(policy: Policy, env: Any) -> float:
    """The return of one episode."""
    task = {"options": {"task": policy.about["task"]}} if "task" in policy.about else {}
    observation, _ = env.reset(seed=0, **task)
    policy.reset()
    reward = total = 0.0
    for _ in range(policy.about["episode_steps"] or 10_000):
        action = policy.act(env.render() if policy.about["observe"] == "pixels" else observation, reward)
        observation, reward, terminated, truncated, _ = env.step(action)
        total += reward
        if terminated or truncated:
            break
    return total


def main() -> None:
    try:
        policy = Policy()
    except CannotLoad as error:
        sys.exit(str(error))
    about = policy.about
    # The module of a module:Id may lie in the working directory.
    sys.path.append(str(Path.cwd()))
    try:
        import gymnasium

        rendering = {"render_mode": "rgb_array"} if about["observe"] == "pixels" else {}
        module = "reverie.families:" if (about["env_id"] or "").startswith("reverie/") else ""
        env = gymnasium.make(module + (about["env_id"] or ""), **about["env_kwargs"] | rendering)
    except Exception as error:
        reason = error if about["env_id"] else "it has no id"
        print(f"The environment cannot be made here ({reason}), so the policy gets zeros.")
        outputs = policy.run(zeros(about))
        print(*(f"{name}: {value}" for name, value in outputs.items() if name != "next_carry"), sep="\n")
    else:
        print(f"Return in {about['env']}: {play(policy, env):.6g}")


if __name__ == "__main__":
    main()
