"""What each instruction occupies on a multiprocessor (SM), and how long its result takes.

The links, the fence and the rates of the cluster and the L2 cache were fitted to thirteen
recurrences timed on an H100, which they give to within 20%. The other figures are nominal. Nothing
was timed on sm_75, which differs here only in its rates and in FP64.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from .listing import Instruction
from .names import Kernel

WARP = 32
SUB_CORES = 4

# The other pipes exist once in each sub-core.
PIPES_OF_THE_SM = frozenset({"fp64", "shared", "cluster", "l2"})


@dataclass(frozen=True)
class Machine:
    imad_pipe: str  # sm_90 has two FMA pipes. While one takes an IMAD, FFMAs go to the other.
    # Cycles for which one warp's instruction occupies its pipe.
    fma_cycles: float
    tensor_cycles: float
    fp64_cycles: float
    # Bytes in a cycle, for one SM.
    shared_rate: float
    cluster_rate: float
    l2_rate: float
    # Cycles until a scoreboard is released.
    operand_latency: float
    special_latency: float
    shared_latency: float
    constant_latency: float
    fp64_latency: float
    l2_latency: float
    memory_latency: float
    # Cycles from a post until the others can see it.
    block_link: float
    cluster_link: float
    l2_link: float
    fence: float


_H100 = Machine(
    imad_pipe="imad",
    fma_cycles=1,
    tensor_cycles=6,
    fp64_cycles=0.5,
    shared_rate=128,
    cluster_rate=14,
    l2_rate=25,
    operand_latency=10,
    special_latency=18,
    shared_latency=23,
    constant_latency=28,
    fp64_latency=16,
    l2_latency=280,
    memory_latency=600,
    block_link=29,
    cluster_link=150,
    l2_link=650,
    fence=720,
)
_T4 = replace(
    _H100,
    imad_pipe="fma",
    fma_cycles=2,
    tensor_cycles=8,
    fp64_cycles=16,
    fp64_latency=40,
    shared_rate=64,
)
MACHINES = {75: _T4, 90: _H100}


class Demand(NamedTuple):
    pipe: str | None
    cycles: float  # For which the pipe is occupied.
    latency: float = 0  # From then until the result. Fixed latencies are in the stall counts.


_LEAST_ACCESS_CYCLES = 2  # The SM accepts a warp's access to memory in every other cycle.
_FLOAT = frozenset({"FFMA", "FMUL", "FADD"})
_HALF_RATE_FMA = frozenset({"IMAD", "VIADD", "HFMA2", "HADD2", "HMUL2"})
_SPECIAL = frozenset({"MUFU", "F2F", "F2I", "I2F", "FRND", "POPC", "FLO", "BREV"})
_SHARED = frozenset({"LDS", "LDSM", "STS", "ATOMS", "LDL", "STL"})
_CONSTANT = frozenset({"LDC", "S2R", "S2UR", "R2UR", "SYNCS", "REDUX"})
_CONTROL = frozenset(
    {"BRA", "BRX", "BSSY", "BSYNC", "BAR", "CALL", "DEPBAR", "NOP", "WARPSYNC", "YIELD", "MEMBAR"}
)


def demand_of(instruction: Instruction, machine: Machine, kernel: Kernel) -> Demand:
    name = instruction.name
    if name in _FLOAT:
        return Demand("fma", machine.fma_cycles)
    if name in _HALF_RATE_FMA:
        return Demand(machine.imad_pipe, 2)
    if name == "HMMA":
        return Demand("tensor", machine.tensor_cycles)
    if name in _SPECIAL:
        return Demand("special", 8, machine.special_latency - 8)
    if instruction.is_fp64:
        return Demand("fp64", machine.fp64_cycles, machine.fp64_latency)
    if name in _CONSTANT:
        return Demand(None, 0, machine.constant_latency)
    if name in _CONTROL or name[0] == "U":
        return Demand(None, 0)
    size = WARP * instruction.bytes_per_thread
    if name == "STAS":
        remote = 1 - 1 / kernel.blocks
        return Demand("cluster", remote * size / machine.cluster_rate)
    if instruction.is_poll:
        return Demand("l2", size / machine.l2_rate, machine.l2_latency)
    if name == "LDS" and kernel.family == "scalar":
        size //= 2  # Its lanes share addresses, which halves the time of a wide load.
    # Shuffles and the L1 cache use the same hardware as shared memory.
    cycles = max(size / machine.shared_rate, _LEAST_ACCESS_CYCLES)
    if name == "SHFL" or name in _SHARED:
        return Demand("shared", cycles, machine.shared_latency)
    if instruction.is_prefetch:
        return Demand("shared", cycles, machine.memory_latency)
    if name in ("STG", "ST", "LDGSTS"):
        return Demand("shared", cycles)
    return Demand("alu", 2)
