"""The budget: what a step loop must not do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from .listing import Instruction
from .machines import MACHINES
from .names import Kernel
from .simulation import simulate
from .step_loop import StepLoop

_INSTRUCTION_BUDGETS = {
    Kernel(90, "float32", "elman", "scalar", "block", 128, 1, pass_): 175
    for pass_ in ("plain", "plain_fused")
}

# The part of a step that must lie between a prefetch and the wait for it. ptxas spreads a batch
# of loads among the instructions around it, so a whole step cannot be asked.
_LEAST_LEAD = 0.75


def faults_of(kernel: Kernel, loop: StepLoop, threads: int) -> Iterator[str]:
    if kernel.type != "float64":
        yield from _forbid("FP64", [i for i in loop.body if i.is_fp64])
        yield from _forbid("a spill", [i for i in loop.body if i.is_spill])
    yield from _early_waits(kernel, loop, threads)
    budget = _INSTRUCTION_BUDGETS.get(kernel)
    if budget and loop.instructions_per_step > budget:
        yield f"a step has {loop.instructions_per_step:g} instructions, and its budget is {budget}"


def _forbid(what: str, found: Sequence[Instruction]) -> Iterator[str]:
    if found:
        yield f"{what} in the step loop: {found[0]}{_and_more(len(found))}"


def _and_more(count: int) -> str:
    return f" (and {count - 1} more)" if count > 1 else ""


def _early_waits(kernel: Kernel, loop: StepLoop, threads: int) -> Iterator[str]:
    """A scoreboard only counts, so a wait for an old load also waits for the newest one on it."""
    path, length = loop.path, len(loop.path)
    machine = MACHINES[kernel.architecture]
    # On a clock that the waits in question do not stretch.
    issued, period = simulate(path, kernel, threads, replace(machine, memory_latency=0))
    # In a long step, a load has arrived well before the step is over.
    least = min(_LEAST_LEAD * period / loop.steps, machine.memory_latency)
    clock = [*issued, *(cycle + period for cycle in issued)]
    early: dict[int, tuple[float, Instruction]] = {}
    for index, load in enumerate(path):
        if load.is_prefetch and (waiter := _first_wait(path, index)) is not None:
            lead = clock[waiter - 1] - clock[index]
            if lead < early.get(waiter % length, (least,))[0]:
                early[waiter % length] = lead, load
    if early:
        waiter, (lead, load) = min(early.items(), key=lambda entry: entry[1][0])
        yield (
            f"{path[waiter]} waits on scoreboard {load.writes} for the load {load}, issued "
            f"{lead:.0f} cycles before where {least:.0f} are needed{_and_more(len(early))}"
        )


def _first_wait(path: Sequence[Instruction], load: int) -> int | None:
    """The index of what waits for a load, counting on into the next iteration."""
    scoreboard, newer = path[load].writes, 0
    if scoreboard is None:
        return None
    for index in range(load + 1, load + len(path) + 1):
        instruction = path[index % len(path)]
        partial = instruction.partial_wait
        if scoreboard in instruction.waits or (
            partial and partial[0] == scoreboard and partial[1] <= newer
        ):
            return index
        newer += instruction.writes == scoreboard
    return None
