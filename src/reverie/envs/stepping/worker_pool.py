"""Worker processes, as their parent sees them. Nothing is pickled, and the user's script is not run again.

An environment that can be named is made in a new interpreter. Any other is reached by forking this one.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import IO, Any, Protocol

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from reverie.envs.rendering import opengl
from reverie.envs.source import EnvSource
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.stepping.simulator import Order, Outcome, Simulator
from reverie.envs.stepping.worker import SECONDS_TO_CLOSE, serve
from reverie.errors import ReverieError
from reverie.messages import read_message, write_message
from reverie.quiet import ignoring_warnings

# The system libraries of macOS crash in a fork of a process that has threads, as one with JAX does.
CAN_FORK = hasattr(os, "fork") and sys.platform != "darwin"
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[1:]; from reverie.envs.stepping.worker import serve_afresh; serve_afresh()"
)


class Process(Protocol):
    """The part of `subprocess.Popen` that a forked process shares."""

    stdin: Any
    stdout: Any

    def wait(self, timeout: float | None = None) -> int: ...

    def kill(self) -> None: ...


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
        self._config = config_for(source, env_spec)
        self._processes: list[Process] = []
        self._was_killed = False

    @property
    def forks(self) -> bool:
        return self._config is None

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
        self._config = None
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
                if self._config:
                    _send(process, self._config)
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


def config_for(source: EnvSource, env_spec: EnvironmentSpec) -> dict[str, Any] | None:
    """What a new interpreter needs to make the same environment, or None if JSON cannot say it."""
    name = source.id or (None if CAN_FORK else source.import_path)
    if name is None or name.startswith("__main__:"):
        return None
    spec = None
    try:
        if json.loads(json.dumps(source.kwargs)) != source.kwargs:
            return None
        if ":" not in name and not source.suite_domain:
            # The id may have been registered by the user's script, which the worker does not run.
            registered = gymnasium.spec(name)
            spec = registered.to_json()
            if EnvSpec.from_json(spec) != registered or str(registered.entry_point).startswith("__main__:"):
                return None
    except (TypeError, ValueError, gymnasium.error.Error):
        return None
    return {
        "id": name,
        "kwargs": source.kwargs,
        "tasks": source.tasks[:1],
        "spec": spec,
        "env_spec": env_spec.to_json(),
        "backends": sorted(opengl.proven_backends),
    }


def start_afresh() -> Process:
    # In a session of its own, Ctrl-C cannot reach it while it is still importing.
    command = [sys.executable, "-c", _BOOTSTRAP, *map(str, sys.path)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)


class Fork:
    def __init__(self, source: EnvSource, env_spec: EnvironmentSpec, siblings: Sequence[Process]) -> None:
        (orders, to_worker), (from_worker, replies) = os.pipe(), os.pipe()
        for stream in (sys.stdout, sys.stderr):
            # Whatever is buffered would be written twice.
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()
        # JAX and Python warn that their threads do not survive a fork. A worker uses none of them.
        with ignoring_warnings():
            self._pid = os.fork()
        if self._pid == 0:
            try:
                os.setsid()
                inherited = [pipe.fileno() for each in siblings for pipe in (each.stdin, each.stdout)]
                for descriptor in (to_worker, from_worker, *inherited):
                    os.close(descriptor)
                np.random.seed()
                source.disown()
                serve(source, env_spec, os.fdopen(orders, "rb"), os.fdopen(replies, "wb"))
            finally:
                os._exit(1)
        os.close(orders)
        os.close(replies)
        self.stdin: IO[bytes] = os.fdopen(to_worker, "wb")
        self.stdout: IO[bytes] = os.fdopen(from_worker, "rb")
        self._status: int | None = None

    def wait(self, timeout: float | None = None) -> int:
        started = time.monotonic()
        while (status := self._poll()) is None:
            if timeout is not None and time.monotonic() - started > timeout:
                raise subprocess.TimeoutExpired("worker", timeout)
            time.sleep(0.002)
        return status

    def kill(self) -> None:
        if self._status is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def _poll(self) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self._pid, os.WNOHANG)
            except ChildProcessError:  # The program ignores SIGCHLD, so the system has reaped it.
                pid, status = self._pid, 0
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status
