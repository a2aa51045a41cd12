"""The three figures by which the planner knows a step."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from .machines import PIPES_OF_THE_SM, SUB_CORES, WARP, Machine, demand_of
from .names import Kernel
from .simulation import Timeline, simulate
from .step_loop import StepLoop


class Cost(NamedTuple):
    """Cycles of one step."""

    latency: int  # For a block alone on its SM, whose mail is always there.
    link: int  # What waiting for the mail adds.
    busy: int  # Of the SM's most used resource, which bounds blocks that share it.


@dataclass(frozen=True)
class Step:
    loop: StepLoop
    cost: Cost
    resource: str  # The most used one.
    timeline: Timeline


def estimate(loop: StepLoop, kernel: Kernel, threads: int, machine: Machine) -> Step:
    timeline = simulate(loop.path, kernel, threads, machine)
    cycles = timeline.period / loop.steps
    used = _use_of_resources(loop, kernel, threads, machine)
    fence = machine.fence if any(i.name == "MEMBAR" for i in loop.body) else 0
    if kernel.link == "cluster":
        # Work between a post and the wait hides part of the flight.
        unlinked = simulate(loop.path, kernel, threads, machine, awaits_peers=False)
        latency = unlinked.period / loop.steps
        link = max(cycles - latency, fence)
    elif kernel.link == "l2":
        # The first poll comes too early, and is repeated. The mail travels during a fence.
        polls = [demand_of(i, machine, kernel).cycles for i in loop.retry if i.is_poll]
        arrival = max(machine.l2_link, fence + machine.l2_latency)
        latency, link = cycles, arrival + sum(polls) * math.ceil(threads / WARP)
    else:
        latency, link = cycles - machine.block_link, machine.block_link + fence
    resource = max(used, key=used.__getitem__)
    return Step(loop, Cost(round(latency), round(link), round(used[resource])), resource, timeline)


def _use_of_resources(
    loop: StepLoop, kernel: Kernel, threads: int, machine: Machine
) -> dict[str, float]:
    """Cycles in a step. Blocks that share an SM spread their warps evenly over its sub-cores."""
    warps = math.ceil(threads / WARP)
    used = defaultdict(float, issue=loop.instructions_per_step * warps / SUB_CORES)
    for instruction in loop.path:
        pipe, cycles, _ = demand_of(instruction, machine, kernel)
        if pipe:
            copies = 1 if pipe in PIPES_OF_THE_SM else SUB_CORES
            used[pipe] += cycles * warps / copies / loop.steps
    return used
