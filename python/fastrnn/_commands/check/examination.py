"""Works through a device's agenda, and shows each fault and time as it comes."""

from __future__ import annotations

import time

from ...bench.measure import Result
from ...bench.report import format_number
from . import progress
from .findings import Findings
from .worker import Outcome, Worker

_ROW = "  {:<22} {:>7} {:>9} {:>8} {:>9} {:>8}"


def examine(findings: Findings, timeout: float | None, timed: bool) -> None:
    """Fills in `findings` as it goes, so that an interruption loses nothing."""
    agenda = findings.agenda
    deadline, timeout = time.monotonic() + agenda.timing_deadline, timeout or agenda.job_seconds
    progress.say(f"\n{agenda.device} ({agenda.name}): {len(agenda.cases)} cases")
    with Worker(agenda.prepare) as worker:
        for done, job in enumerate(agenda.cases):
            progress.begin(job.name, done, len(agenda.cases))
            findings.cases.append(worker.run(job, timeout))
            show_fault(findings.cases[-1])
            if findings.cases[-1].status == "not run":
                return
        if timed:
            _time_workloads(findings, worker, timeout, deadline)


def show_fault(outcome: Outcome) -> None:
    if outcome.status != "passed":
        progress.say(f"  {outcome.status.upper()}: {outcome.name}: {outcome.detail}")


def _time_workloads(findings: Findings, worker: Worker, timeout: float, deadline: float) -> None:
    threads, gain = ("threads", "speed-up") if findings.agenda.device == "cpu" else ("", "vs cuDNN")
    progress.say(_ROW.format("workload", threads, "infer ms", gain, "train ms", gain))
    for timing in findings.agenda.timings:
        if time.monotonic() > deadline:
            progress.say("  The other timings are left out to save time; `fastrnn bench` has them.")
            return
        outcome = worker.run(timing.job, timeout)
        if outcome.status != "passed":
            name = f"the timing of {outcome.name}"
            name += f" on {timing.threads} threads" if timing.threads else ""
            findings.other_faults.append(Outcome(name, outcome.status, outcome.detail))
            show_fault(findings.other_faults[-1])
            continue
        findings.timings += [(timing.threads, result) for result in outcome.value]
        columns = (text for result in outcome.value for text in _columns(result, findings))
        progress.say(_ROW.format(outcome.name, timing.threads or "", *columns))


def _columns(result: Result, findings: Findings) -> tuple[str, str]:
    """The time, and the gain over one thread or over the rival."""
    gain = result.ratio
    for threads, other in findings.timings:
        if (threads, other.workload, other.mode) == (1, result.workload, result.mode):
            gain = other.seconds / result.seconds
    return format_number(1e3 * result.seconds), f"{gain:.2f}x" if gain else "-"
