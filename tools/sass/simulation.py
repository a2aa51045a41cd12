"""Issues a loop's instructions, cycle by cycle, for the warps of one sub-core.

The other sub-cores run the same code at the same time, so they only slow the pipes that all share.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .listing import Instruction
from .machines import PIPES_OF_THE_SM, SUB_CORES, WARP, Machine, demand_of
from .names import Kernel


class Timeline(NamedTuple):
    issued: list[float]  # When the last warp issues each instruction of the path.
    period: float  # Of an iteration.


@dataclass
class _Warp:
    issued: list[float] = field(default_factory=list)
    ready: float = 0  # For its next instruction, but for the pipe. Infinite at a barrier.
    # For each scoreboard, when it is free of each operation that has held it and all before that.
    released: list[list[float]] = field(default_factory=lambda: [[0] for _ in range(6)])

    def hold(self, scoreboard: int | None, until: float) -> None:
        if scoreboard is not None:
            history = self.released[scoreboard]
            history.append(max(history[-1], until))

    def prepare(self, instruction: Instruction, earliest: float) -> None:
        for scoreboard in instruction.waits:
            earliest = max(earliest, self.released[scoreboard][-1])
        if partial := instruction.partial_wait:
            history = self.released[partial[0]]
            earliest = max(earliest, history[max(len(history) - 1 - partial[1], 0)])
        self.ready = earliest


def simulate(
    path: Sequence[Instruction],
    kernel: Kernel,
    threads: int,
    machine: Machine,
    awaits_peers: bool = True,
) -> Timeline:
    """Runs two iterations, so that the second has the first one's loads in flight."""
    demands = [demand_of(instruction, machine, kernel) for instruction in path]
    block_warps = math.ceil(threads / WARP)
    length = len(path)
    sharers = min(block_warps, SUB_CORES)
    warps = [_Warp() for _ in range(math.ceil(block_warps / SUB_CORES))]
    is_wait = [instruction.is_wait for instruction in path]
    pipe_free: dict[str | None, float] = defaultdict(float)
    port_free = posted = 0.0
    waiting: list[_Warp] = []
    running = list(warps)

    def earliest_issue(warp: _Warp) -> float:
        pipe = demands[len(warp.issued) % length].pipe
        # The SM's pipes have queues, so a warp goes on while they are occupied.
        return max(warp.ready, port_free, 0 if pipe in PIPES_OF_THE_SM else pipe_free[pipe])

    while running:
        warp = min(running, key=earliest_issue) if len(running) > 1 else running[0]
        now = earliest_issue(warp)
        index = len(warp.issued) % length
        instruction, (pipe, cycles, latency) = path[index], demands[index]
        warp.issued.append(now)
        port_free = now + 1
        done = now
        if pipe:
            done = max(now, pipe_free[pipe]) + cycles * (sharers if pipe in PIPES_OF_THE_SM else 1)
            pipe_free[pipe] = done
        if pipe == "cluster":
            posted = done
        warp.hold(instruction.writes, done + latency)
        warp.hold(instruction.reads, now + machine.operand_latency)
        following = path[(index + 1) % length]
        warp.prepare(following, now + instruction.stall)
        if len(warp.issued) > 2 * length:
            running.remove(warp)
        elif is_wait[index]:
            running.remove(warp)
            waiting.append(warp)
            if len(waiting) == len(warps):
                if instruction.is_block_barrier:
                    release = max(now, pipe_free["shared"]) + machine.block_link
                else:
                    release = posted + machine.cluster_link if awaits_peers else now
                for warp in waiting:
                    warp.ready = max(warp.ready, release)
                running, waiting = waiting, []

    # Measured between waits, where the warps are in step.
    last_wait = max(index for index in range(length) if is_wait[index])
    period = max(w.issued[length + last_wait] for w in warps) - max(
        w.issued[last_wait] for w in warps
    )
    issued = warps[-1].issued[length : 2 * length]
    return Timeline([cycle - issued[0] for cycle in issued], period)
