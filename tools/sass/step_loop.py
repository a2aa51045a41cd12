"""Finds a persistent kernel's loop over the steps, and the path that a warp takes through it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .flow import Block, Loop, find_loops
from .listing import Instruction

# As many as the smallest product has, and more than a loop that only copies or waits.
_LEAST_MULTIPLY_ADDS = 4


@dataclass(frozen=True)
class StepLoop:
    body: list[Instruction]  # On any path.
    path: list[Instruction]  # One iteration, as a warp usually runs it.
    steps: int  # In one iteration.
    retry: list[Instruction]  # The longest inner loop that polls, if there is one.

    @property
    def instructions_per_step(self) -> float:
        return len(self.path) / self.steps


class _Route(NamedTuple):
    tanhs: int
    multiply_adds: int
    detours: int  # Retries, fences, and calls of the slow cases of arithmetic.
    instructions: list[Instruction]

    def merit(self) -> tuple[int, ...]:
        # Of Elman's activations tanh is the usual one: a single instruction, or the one with the
        # most multiply-adds. These come before detours, or a path that skips a step would win.
        return self.tanhs, self.multiply_adds, -self.detours, len(self.instructions)


def find_step_loop(code: Sequence[Instruction], family: str) -> StepLoop | None:
    """The innermost loop that both multiplies and waits for other warps."""
    loops = find_loops(code)
    candidates = [loop for loop in loops if _multiplies_and_waits(loop.instructions)]
    innermost = [loop for loop in candidates if not any(map(loop.contains, candidates))]
    if not innermost:
        return None
    loop = max(innermost, key=lambda loop: _multiply_adds(loop.instructions))
    inner_loops = [inner for inner in loops if loop.contains(inner)]
    path = _usual_path(loop, inner_loops)
    if not _multiplies_and_waits(path):
        return None
    steps = sum(instruction.is_wait for instruction in path) if family == "scalar" else 1
    polling = [
        inner.instructions for inner in inner_loops if any(i.is_poll for i in inner.instructions)
    ]
    return StepLoop(loop.instructions, path, steps, max(polling, key=len, default=[]))


def _multiply_adds(code: Sequence[Instruction]) -> int:
    return sum(instruction.is_multiply_add for instruction in code)


def _multiplies_and_waits(code: Sequence[Instruction]) -> bool:
    return any(i.is_wait for i in code) and _multiply_adds(code) >= _LEAST_MULTIPLY_ADDS


def _usual_path(loop: Loop, inner_loops: Sequence[Loop]) -> list[Instruction]:
    """The longest path that takes no needless detour. An inner loop counts once."""
    retries = {inner.blocks[0] for inner in inner_loops}

    def extended(route: _Route, block: Block) -> _Route:
        code = block.instructions
        is_detour = block in retries or any(i.name in ("CALL", "MEMBAR") for i in code)
        return _Route(
            route.tanhs + sum(i.opcode.startswith("MUFU.TANH") for i in code),
            route.multiply_adds + _multiply_adds(code),
            route.detours + is_detour,
            [*route.instructions, *code],
        )

    def best_into(block: Block) -> _Route:
        arrivals = (routes[source] for source in block.predecessors if source in routes)
        return max(arrivals, key=_Route.merit, default=_Route(0, 0, 0, []))

    routes: dict[Block, _Route] = {}
    for block in loop.blocks:
        routes[block] = extended(best_into(block), block)
    return best_into(loop.blocks[0]).instructions
