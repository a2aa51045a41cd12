"""What a check has found on one device, as a sentence and as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...bench.measure import Result
from ...bench.report import as_record
from .devices import Agenda
from .worker import Outcome


@dataclass
class Findings:
    agenda: Agenda
    cases: list[Outcome] = field(default_factory=list)
    other_faults: list[Outcome] = field(default_factory=list)  # In timing or finding the device.
    timings: list[tuple[int | None, Result]] = field(default_factory=list)  # With their threads.

    @property
    def faults(self) -> list[Outcome]:
        return [case for case in self.cases if case.status != "passed"] + self.other_faults

    @property
    def status(self) -> str:
        if self.faults:
            return "failed"
        if not self.agenda.cases:
            return "not checked"
        return "passed" if len(self.cases) == len(self.agenda.cases) else "interrupted"

    def verdict(self) -> str:
        agenda, passed = self.agenda, sum(case.status == "passed" for case in self.cases)
        parts = [f"{passed} of {len(agenda.cases)} cases passed"] if agenda.cases else []
        if self.faults:
            parts.insert(0, "FAILED")
        parts += [f"{fault.status} in {fault.name}" for fault in self.other_faults]
        if agenda.omission:
            parts.append(f"NOT CHECKED: {agenda.omission}")
        return f"{agenda.device}: {'; '.join(parts)}"

    def as_record(self) -> dict[str, Any]:
        return {
            "device": self.agenda.device,
            "name": self.agenda.name,
            "status": self.status,
            "not_checked": self.agenda.omission or None,
            "faults": [
                {"name": fault.name, "status": fault.status, "detail": fault.detail}
                for fault in self.faults
            ],
            "cases": [
                {"name": c.name, "status": c.status, "seconds": c.seconds, "error": c.value}
                for c in self.cases
            ],
            "timings": [{"threads": threads} | as_record(row) for threads, row in self.timings],
        }
