from enum import Enum
from typing import Any

from ._arrays import NumPyArray
from ._stack import Record

MOST_THREADS: int

class Isa(Enum):
    baseline = 0
    avx2 = 1
    avx512 = 2

class Settings:
    def __init__(
        self,
        *,
        isa: Isa | None = None,
        l2_bytes: int | None = None,
        teams: int | None = None,
        members: int | None = None,
        group_size: int | None = None,
        block_rows: int | None = None,
        pack: bool | None = None,
    ) -> None: ...
    @property
    def isa(self) -> Isa: ...

class Plan:
    isa: Isa
    teams: int
    members: int
    group_size: int
    forward_rows: int
    backward_rows: int
    packed: list[tuple[bool, bool]]

class Saved: ...

def forward(
    x: NumPyArray,
    records: tuple[Record, ...],
    states: tuple[NumPyArray | None, ...],
    lengths: NumPyArray | None,
    mask: NumPyArray | None,
    reset: NumPyArray | None,
    batch_first: bool,
    sequences: bool,
    save: bool,
    settings: Settings,
    /,
) -> list[Any]: ...
def backward(
    saved: Saved,
    dy: NumPyArray | None,
    dstates: tuple[NumPyArray | None, ...],
    input_grad: bool,
    /,
) -> list[Any]: ...
def plan(
    x: NumPyArray,
    records: tuple[Record, ...],
    states: tuple[NumPyArray | None, ...],
    lengths: NumPyArray | None,
    mask: NumPyArray | None,
    reset: NumPyArray | None,
    save: bool,
    threads: int,
    settings: Settings,
    /,
) -> Plan: ...
def supported_isas() -> list[Isa]: ...
def thread_limit() -> int: ...
def set_thread_limit(threads: int, /) -> None: ...
def peak_flops(settings: Settings, /) -> float: ...
def cache_rate(settings: Settings, size: int, /) -> float: ...
