"""Runs jobs in another process, so that one that crashes or hangs does not stop the rest."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any, Literal

from .comparison import MismatchError

type Status = Literal["passed", "wrong", "error", "crash", "hang", "not run"]

# The worker imports from where this process does, and never from the current folder by accident.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve()"
_START_SECONDS = 120  # PyTorch and the GPU's driver can be slow to load.
_EXIT_SECONDS = 10
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Job:
    name: str
    run: Callable[[], Any]  # It is pickled, and so is what it returns.


@dataclass(frozen=True)
class Outcome:
    name: str
    status: Status
    detail: str = ""
    seconds: float = 0
    value: Any = None


class Worker:
    """Each new process first calls `prepare`, whose time does not count against a job's."""

    def __init__(self, prepare: Callable[[], Any] = os.getpid) -> None:
        self._prepare = Job("starting", prepare)
        self._process: _Process | None = None
        self._obstacle = ""

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def run(self, job: Job, timeout: float) -> Outcome:
        if not self._process and not self._obstacle:
            self._start(max(timeout, _START_SECONDS))
        if not self._process:
            return Outcome(job.name, "not run", self._obstacle)
        outcome = self._process.run(job, timeout)
        if outcome.status not in ("passed", "wrong"):  # After a CUDA error, every call may fail.
            self._stop()
        return outcome

    def _start(self, timeout: float) -> None:
        self._process = _Process()
        started = self._process.run(self._prepare, timeout)
        if started.status != "passed":
            self._obstacle = f"a worker process could not start: {started.detail}"
            self._stop()

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process = None


class _Process:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115, since `kill` closes it.
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                # The reference's threads would spin beside the kernels'.
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for this process, which then ends the worker.
            )

    def run(self, job: Job, timeout: float) -> Outcome:
        start, printed = time.monotonic(), self._output.tell()
        try:
            self._connection.send(job.run)
            if self._connection.poll(timeout):
                status, detail, value = self._connection.recv()
            else:
                status, detail, value = "hang", f"no answer in {timeout:g} s (see --timeout)", None
        except (EOFError, OSError):
            status, detail, value = "crash", self._describe_end(printed), None
        return Outcome(job.name, status, detail, time.monotonic() - start, value)

    def kill(self) -> None:
        self._child.kill()
        self._wait()
        self._connection.close()
        self._output.close()

    def _wait(self) -> None:
        with suppress(subprocess.TimeoutExpired):  # A driver can hold on to a process.
            self._child.wait(_EXIT_SECONDS)

    def _describe_end(self, printed_before: int) -> str:
        self._wait()
        code = self._child.returncode or 0
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        self._output.seek(printed_before)
        last_line = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"the process ended ({cause})" + (f": {last_line}" if last_line else "")


def serve() -> None:
    """The worker's side. It ends with its parent, even from inside a kernel that hangs."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    connection: Connection[Any, Any] = Connection(int(sys.argv[1]))
    with suppress(EOFError):
        while True:
            connection.send(_attempt(connection.recv()))


def _attempt(run: Callable[[], Any]) -> tuple[Status, str, Any]:
    try:
        return "passed", "", run()
    except MismatchError as error:
        return "wrong", str(error), None
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        return "error", f"{type(error).__name__}: {first_line}", None
