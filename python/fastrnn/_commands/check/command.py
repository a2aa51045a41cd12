"""Tests every kernel that this machine can run, and times a few workloads."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..info import describe_host, print_setup
from ..options import at_least, check_writable
from . import devices, progress
from .devices import Agenda
from .examination import examine, show_fault
from .findings import Findings
from .worker import Job, Outcome, Worker

_SURVEY_SECONDS = 120


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=["cpu", "cuda"],
        help="check only this; with cuda, a GPU that cannot be checked is a failure",
    )
    parser.add_argument("--no-timings", action="store_true", help="only compare results")
    parser.add_argument(
        "--timeout",
        type=at_least(1),
        metavar="SECONDS",
        help="when a case counts as hung (default: 15 on the CPU and 60 on a GPU)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every result to this file")


def run(arguments: argparse.Namespace) -> None:
    if arguments.json:
        check_writable(arguments.json)
    print_setup(describe_host())
    found: list[Findings] = []
    finished = False
    try:
        for findings in _find_devices(arguments.device, arguments.timeout or 0):
            found.append(findings)
            if findings.agenda.cases:
                examine(findings, arguments.timeout, not arguments.no_timings)
        finished = True
    finally:  # A check that is stopped early still says what it has found.
        accepted = ["passed"] if arguments.device else ["passed", "not checked"]
        passed = finished and all(findings.status in accepted for findings in found)
        if arguments.json:
            _write_json(arguments.json, found, passed)
        progress.say()
        for findings in found:
            progress.say(findings.verdict())
        if not finished:
            progress.say("The check was stopped before its end.")
    if not passed:
        sys.exit(1)


def _find_devices(only: str | None, timeout: float) -> Iterator[Findings]:
    if only != "cuda":
        yield Findings(devices.processor_agenda())
    if only == "cpu":
        return
    count = _survey(Job("looking for GPUs", devices.count_gpus), timeout)
    if count.status != "passed":
        yield Findings(Agenda("cuda", omission=count.detail), other_faults=[count])
    elif isinstance(count.value, str):
        yield Findings(Agenda("cuda", omission=count.value))
    else:
        for index in range(count.value):
            opened = _survey(Job("opening the GPU", partial(devices.gpu_agenda, index)), timeout)
            if opened.status == "passed":
                yield Findings(opened.value)
            else:
                agenda = Agenda(f"cuda:{index}", omission=opened.detail)
                yield Findings(agenda, other_faults=[opened])


def _survey(job: Job, timeout: float) -> Outcome:
    """A broken driver can crash or hang as well as a kernel can."""
    with Worker() as worker:
        outcome = worker.run(job, max(timeout, _SURVEY_SECONDS))
    show_fault(outcome)
    return outcome


def _write_json(path: Path, found: list[Findings], passed: bool) -> None:
    records = [findings.as_record() for findings in found]
    report = {"setup": describe_host(), "passed": passed, "devices": records}
    path.write_text(json.dumps(report, indent=2) + "\n", "utf-8")
