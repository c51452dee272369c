"""Worker processes, as their parent sees them."""

import contextlib
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.stepping.processes import CAN_FORK, Fork, Process, recipe_for, start_afresh
from reverie.envs.stepping.simulator import Order, Outcome, Simulator
from reverie.envs.stepping.worker import SECONDS_TO_CLOSE
from reverie.errors import ReverieError
from reverie.messages import read_message, write_message


class WorkerTraceback(Exception):
    """Stands as the cause of an error that was raised in a worker."""


class RemoteSimulator(Simulator):
    """A worker answers in the order that it was asked, so those that share one must receive in that order."""

    def __init__(self, process: Process, slot: int) -> None:
        self._process, self._slot = process, slot

    def send(self, order: Order) -> None:
        _send(self._process, {"slot": self._slot, "order": vars(order)})

    def receive(self) -> Outcome:
        return Outcome(**_receive(self._process))


class WorkerPool:
    def __init__(self, source: EnvSource, env_spec: EnvironmentSpec) -> None:
        self._source, self._env_spec = source, env_spec
        self._recipe = recipe_for(source, env_spec)
        self._processes: list[Process] = []
        self._was_killed = False

    @property
    def forks(self) -> bool:
        return self._recipe is None

    def start(self, workers: int, purposes: Sequence[Mapping[str, Any]]) -> list[RemoteSimulator]:
        """A simulator for each set of arguments to `EnvSource.make_for`, dealt to the workers in turn."""
        if self.forks and not CAN_FORK:
            raise ReverieError(
                "On this system, workers can only make an environment that they can import. Give it as "
                "module:Class with plain env_kwargs, or set workers to 0."
            )
        try:
            return self._start(workers, purposes)
        except ReverieError:
            if self.forks or not CAN_FORK or self._was_killed:
                raise
        # It relies on something that the user's script did, such as making a module in memory.
        self.close()
        self._recipe = None
        return self._start(workers, purposes)

    def kill(self) -> None:
        """From any thread. Whoever waits for an answer gets an error."""
        self._was_killed = True
        for process in list(self._processes):
            process.kill()

    def close(self) -> None:
        processes, self._processes = self._processes, []
        for process in processes:
            _send(process, None)
            for pipe in (process.stdin, process.stdout):
                with contextlib.suppress(OSError):
                    pipe.close()
        try:
            for process in processes:
                _end(process)
        finally:
            for process in processes:
                process.kill()

    def _start(self, workers: int, purposes: Sequence[Mapping[str, Any]]) -> list[RemoteSimulator]:
        try:
            for _ in range(workers):
                process = Fork(self._source, self._env_spec, self._processes) if self.forks else start_afresh()
                self._processes.append(process)
                if self._recipe:
                    _send(process, self._recipe)
        except OSError as error:
            raise ReverieError(f"Cannot start {workers} workers: {error.strerror or error}. Lower workers.") from error
        homes = [self._processes[index % workers] for index in range(len(purposes))]
        for process, purpose in zip(homes, purposes, strict=True):
            _send(process, {"make": purpose})
        for process in homes:
            _receive(process)
        return [RemoteSimulator(process, index // workers) for index, process in enumerate(homes)]


def _send(process: Process, message: Any) -> None:
    # A worker that has died is reported when its answer is due.
    with contextlib.suppress(OSError):
        write_message(process.stdin, message)


def _receive(process: Process) -> dict[str, Any]:
    try:
        reply = read_message(process.stdout)
    except (EOFError, OSError, ValueError):
        status = _end(process)
        how = f"was ended by a signal ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
        raise ReverieError(
            f"The environment's worker process {how}. Run again to resume, as saved work is kept; "
            "with workers=0 the environment runs in this process."
        ) from None
    if "error" in reply:
        raise ReverieError(reply["error"]) from WorkerTraceback(reply["traceback"])
    return reply


def _end(process: Process) -> int:
    try:
        return process.wait(SECONDS_TO_CLOSE)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()
