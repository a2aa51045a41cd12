"""Everything that is found out about one function."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .binaries import Function, disassemble
from .cycles import Step, estimate
from .listing import Instruction
from .machines import MACHINES
from .names import Kernel
from .rules import faults_of
from .step_loop import find_step_loop

type Batch = dict[Function, Kernel | None]  # The chosen functions of one cubin.


@dataclass(frozen=True)
class Analysis:
    function: Function
    kernel: Kernel | None  # If it is a persistent one.
    spills: int  # Loads and stores of local memory, anywhere in it.
    step: Step | None = None
    faults: list[str] = field(default_factory=list)


def analyse(function: Function, kernel: Kernel | None, code: Sequence[Instruction]) -> Analysis:
    spills = sum(instruction.is_spill for instruction in code)
    if not kernel:
        return Analysis(function, kernel, spills)
    if not function.threads:
        return Analysis(function, kernel, spills, faults=["it has no launch bounds"])
    loop = find_step_loop(code, kernel.family)
    if not loop:
        return Analysis(function, kernel, spills, faults=["no step loop was found"])
    step = estimate(loop, kernel, function.threads, MACHINES[kernel.architecture])
    faults = list(faults_of(kernel, loop, function.threads))
    return Analysis(function, kernel, spills, step, faults)


def analyse_batch(batch: Batch) -> list[Analysis]:
    """A kernel that an architecture cannot run is empty there."""
    return [
        analyse(function, batch[function], code)
        for function, code in disassemble(list(batch))
        if any(instruction.is_prefetch for instruction in code)
    ]
