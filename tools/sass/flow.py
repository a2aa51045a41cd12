"""The basic blocks of a function, and the loops that they form."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from .listing import Instruction

_JUMPS = frozenset({"BRA", "CALL"})
_INDIRECT_JUMPS = frozenset({"BRX", "BRXU"})
_ENDS_BLOCK = _JUMPS | _INDIRECT_JUMPS | {"EXIT", "RET", "BPT"}


@dataclass(eq=False)
class Block:
    instructions: Sequence[Instruction]
    successors: list["Block"] = field(default_factory=list, repr=False)
    predecessors: list["Block"] = field(default_factory=list, repr=False)


@dataclass(eq=False)
class Loop:
    blocks: list[Block]  # The header first, and each block before those that it leads on to.

    @property
    def instructions(self) -> list[Instruction]:
        return [instruction for block in self.blocks for instruction in block.instructions]

    def contains(self, other: "Loop") -> bool:
        return other is not self and other.blocks[0] in self.blocks


def find_loops(code: Sequence[Instruction]) -> list[Loop]:
    """Addresses do not show the loops, since ptxas moves rare blocks to the function's end."""
    order = _reverse_postorder(_blocks_of(code)[0])
    rank = {block: index for index, block in enumerate(order)}
    loops = []
    for header in order:
        pending = [block for block in header.predecessors if rank.get(block, -1) >= rank[header]]
        if not pending:
            continue
        members = {header}
        while pending:
            block = pending.pop()
            if block not in members and rank.get(block, -1) > rank[header]:
                members.add(block)
                pending += block.predecessors
        loops.append(Loop(sorted(members, key=rank.__getitem__)))
    return loops


def _target(jump: Instruction) -> int | None:
    found = re.search(r"0x([0-9a-f]+)$", jump.text) if jump.name in _JUMPS else None
    return int(found[1], 16) if found else None


def _falls_through(last: Instruction) -> bool:
    if last.name not in _ENDS_BLOCK or last.name == "CALL" or last.text[0] == "@":
        return True
    return last.opcode == "BRA.DIV" or (last.name == "BRA" and "," in last.text)  # On a condition.


def _blocks_of(code: Sequence[Instruction]) -> list[Block]:
    index_of = {instruction.address: index for index, instruction in enumerate(code)}
    starts = {0, len(code)}
    for index, instruction in enumerate(code):
        if instruction.name in _ENDS_BLOCK:
            starts |= {index + 1, index_of.get(_target(instruction) or 0, 0)}
    blocks = {
        code[start].address: Block(code[start:end]) for start, end in pairwise(sorted(starts))
    }

    def connect(source: Block, destination: Block) -> None:
        source.successors.append(destination)
        destination.predecessors.append(source)

    for block, following in pairwise(blocks.values()):
        if _falls_through(block.instructions[-1]):
            connect(block, following)
    diverged = set()  # Slow copies of the shuffles, for warps whose lanes have parted.
    for block in blocks.values():
        last = block.instructions[-1]
        if (target := _target(last)) is None or target not in blocks:
            continue
        if last.opcode == "BRA.DIV":
            diverged.add(blocks[target])
        else:
            connect(block, blocks[target])
    # The listing lacks the jump tables. Their cases are the blocks that nothing else leads to.
    switch = None
    for block in blocks.values():
        if switch and not block.predecessors and block not in diverged:
            connect(switch, block)
        if block.instructions[-1].name in _INDIRECT_JUMPS:
            switch = block
    return list(blocks.values())


def _reverse_postorder(entry: Block) -> list[Block]:
    finished, seen, stack = [], {entry}, [(entry, iter(entry.successors))]
    while stack:
        successors = stack[-1][1]
        if unseen := next((other for other in successors if other not in seen), None):
            seen.add(unseen)
            stack.append((unseen, iter(unseen.successors)))
        else:
            finished.append(stack.pop()[0])
    return finished[::-1]
