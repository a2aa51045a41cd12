"""Instructions, with the scheduling that ptxas encodes in them, from `cuobjdump -sass`."""

import re
from typing import NamedTuple

_ENCODED = re.compile(r"/\*([0-9a-f]{4,})\*/ +([^;]*);[^\n]*\n +/\* 0x([0-9a-f]{16})")
_PARTIAL_WAIT = re.compile(r"SB(\d), 0x(\w+)")
_NO_SCOREBOARD = 7
_SCOREBOARDS_OF_MASK = [tuple(i for i in range(6) if mask >> i & 1) for mask in range(64)]
_MULTIPLY_ADDS = frozenset({"FFMA", "DFMA", "HMMA", "DMMA"})
_FP64 = frozenset({"DADD", "DMUL", "DFMA", "DSETP", "DMNMX", "DMMA"})


class Instruction(NamedTuple):
    address: int
    text: str
    opcode: str  # With its modifiers: LDG.E.128.
    name: str  # Without them: LDG.
    stall: int  # Cycles before the warp may issue again.
    writes: int | None  # The scoreboard that is held until the result is there.
    reads: int | None  # The scoreboard that is held until the operands have been read.
    waits: tuple[int, ...]  # The scoreboards that must be free first.

    def __str__(self) -> str:
        return f"{self.address:#x} {self.text}"

    @property
    def bytes_per_thread(self) -> int:
        """Of an access to memory. Narrower ones take as long as a word."""
        modifiers = self.opcode.split(".")
        if self.name == "LDSM":
            return 4 * int(modifiers[-1]) if modifiers[-1] in ("2", "4") else 4
        return 16 if "128" in modifiers else 8 if "64" in modifiers else 4

    @property
    def partial_wait(self) -> tuple[int, int] | None:
        """A scoreboard, and how many of the newest operations on it need not be waited for."""
        found = _PARTIAL_WAIT.search(self.text) if self.name == "DEPBAR" else None
        return (int(found[1]), int(found[2], 16)) if found else None

    @property
    def is_multiply_add(self) -> bool:
        return self.name in _MULTIPLY_ADDS

    @property
    def is_fp64(self) -> bool:
        return self.name in _FP64 or "F64" in self.opcode or self.opcode.endswith("64H")

    @property
    def is_spill(self) -> bool:
        return self.name in ("LDL", "STL")

    @property
    def is_block_barrier(self) -> bool:
        return self.name == "BAR" and ".ARV" not in self.opcode

    @property
    def is_cluster_wait(self) -> bool:
        return "TRYWAIT" in self.opcode or self.name == "UCGABAR_WAIT"

    @property
    def is_wait(self) -> bool:
        return self.is_block_barrier or self.is_cluster_wait

    @property
    def is_poll(self) -> bool:
        """A load that passes the L1 cache to see what other blocks wrote."""
        return self.name in ("LDG", "LD") and (
            "STRONG.GPU" in self.opcode or "STRONG.SYS" in self.opcode
        )

    @property
    def is_prefetch(self) -> bool:
        """Any other load from global memory. LDGDEPBAR stands for a batch of `cp.async`."""
        return self.name in ("LDG", "LD", "LDGDEPBAR") and not self.is_poll


def parse(listing: str) -> list[Instruction]:
    """The instructions of one function."""
    instructions = []
    for address, text, upper_word in _ENCODED.findall(listing):
        opcode = text.split(None, 2)[text[0] == "@"]
        control = int(upper_word, 16) >> 41
        writes, reads = control >> 5 & 7, control >> 8 & 7
        instructions.append(
            Instruction(
                int(address, 16),
                text.rstrip(),
                opcode,
                opcode.partition(".")[0],
                control & 15,
                None if writes == _NO_SCOREBOARD else writes,
                None if reads == _NO_SCOREBOARD else reads,
                _SCOREBOARDS_OF_MASK[control >> 11 & 63],
            )
        )
    return instructions
