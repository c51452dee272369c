"""Inside a worker process: make environments, and carry out orders for them until the parent has gone."""

import contextlib
import ctypes
import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import IO, Any, NoReturn

import gymnasium
from gymnasium.envs.registration import EnvSpec

from reverie.envs.rendering import opengl
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.stepping.simulator import LocalSimulator, Order
from reverie.errors import ReverieError
from reverie.messages import read_message, write_message

SECONDS_TO_CLOSE = 10.0
_PR_SET_PDEATHSIG = 1


def serve_afresh() -> NoReturn:
    """In a new interpreter, whose standard streams are the pipes. They are moved out of the environment's reach."""
    orders, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    config = read_message(orders)
    opengl.proven_backends.update(config["backends"])
    if config["spec"]:
        spec = EnvSpec.from_json(config["spec"])
        gymnasium.registry[spec.id] = spec
    source = EnvSource(config["id"], config["kwargs"], config["tasks"])
    serve(source, EnvironmentSpec.from_json(config["env_spec"]), orders, replies)


def serve(source: EnvSource, env_spec: EnvironmentSpec, orders: IO[bytes], replies: IO[bytes]) -> NoReturn:
    status = 1
    try:
        _leave_signals_to_the_parent()
        simulators: list[LocalSimulator] = []
        for message in _messages(orders):
            write_message(replies, _reply(message, source, env_spec, simulators))
        status = 0
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else 1
    finally:
        with contextlib.suppress(BaseException):
            source.close()
            sys.stdout.flush()
            sys.stderr.flush()
        # A forked process must never return into its parent's code, or run its exit handlers.
        os._exit(status)


def _reply(message: Any, source: EnvSource, env_spec: EnvironmentSpec, simulators: list[LocalSimulator]) -> Any:
    try:
        if "make" in message:
            simulators.append(LocalSimulator(source.make_for(**message["make"]), env_spec))
            return {}
        simulator = simulators[message["slot"]]
        simulator.send(Order(**message["order"]))
        return vars(simulator.receive())
    except Exception as error:
        line = str(error) if isinstance(error, ReverieError) else f"A worker failed: {error!r}. Try workers=0."
        return {"error": line, "traceback": traceback.format_exc()}


def _messages(orders: IO[bytes]) -> Iterator[dict[str, Any]]:
    """A thread reads them, so that the parent never blocks on a full pipe, and its death is noticed during a step."""
    waiting: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while (message := read_message(orders)) is not None:
                waiting.put(message)
        waiting.put(None)
        time.sleep(SECONDS_TO_CLOSE)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    return iter(waiting.get, None)


def _leave_signals_to_the_parent() -> None:
    # A handler that does nothing, as programs that the environment starts would inherit SIG_IGN.
    for number in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, lambda *_: None)
    if sys.platform == "linux":
        # The kernel kills this process when its parent dies, even if the simulator never releases the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
