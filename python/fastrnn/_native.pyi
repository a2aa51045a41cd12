from collections.abc import Callable
from enum import Enum
from typing import Any

from ._call import Arguments, States, Wanted
from ._devices.arrays import Arrays, NumPyArray
from ._layers import Array, Kind, Record, Weights

MOST_THREADS: int
CELLS: dict[Kind, tuple[int, int, list[str]]]

class Isa(Enum):
    baseline = 0
    avx2 = 1
    avx512 = 2

class Precision(Enum):
    exact = 0
    bfloat16 = 1
    int8 = 2

class Format(Enum):
    exact = 0
    bfloat16 = 1
    int8 = 2
    widened_int8 = 3

class Settings:
    def __init__(
        self,
        *,
        isa: Isa | None = None,
        l2_bytes: int | None = None,
        threads: int | None = None,
        teams: int | None = None,
        members: int | None = None,
        group_size: int | None = None,
        block_rows: int | None = None,
        pack: bool | None = None,
        prefetch: bool | None = None,
        pipeline: bool | None = None,
    ) -> None: ...
    @property
    def isa(self) -> Isa: ...

class Plan:
    isa: Isa
    format: Format
    teams: int
    members: int
    pipeline: bool
    group_size: int
    block_rows: int
    prefetch: bool
    packed: list[tuple[bool, bool]]

class Guard:
    def __call__(self, body: Callable[[], Any], /) -> Any:
        """Calls it, or raises RuntimeError if another call is under way."""

class Stream:
    @property
    def guard(self) -> Guard:
        """`step` and `run` take it themselves."""
    def step(self, x: Array, /) -> NumPyArray: ...
    def run(self, x: Array, /) -> NumPyArray: ...

class Backend:
    """The core, for one library, device and type. The GPU's module has the same class.

    It raises ValueError or TypeError, with a `fault` of the argument's name and the array's index.
    """

    def __init__(self, settings: Settings, arrays: Arrays, /) -> None: ...
    @property
    def arrays(self) -> Arrays: ...
    def forward(
        self, arguments: Arguments, batch_first: bool, sequences: bool, save: bool, /
    ) -> tuple[Any, Any, list[Any], Any]:
        """Returns y, last, the flattened final state, and the tape."""
    def forward_stacked(
        self, arguments: Arguments, batch_first: bool, save: bool, /
    ) -> tuple[Any, None, list[Any], Any]:
        """The same with states of [layers, B, H], here and in `backward`."""
    def forward_step(
        self, arguments: Arguments, save: bool, /
    ) -> tuple[None, None, list[Any], Any]:
        """The same for an x of [B, I] or [I]. The final h is the output."""
    def forward_into(
        self, arguments: Arguments, y: NumPyArray, /
    ) -> tuple[Any, Any, list[Any], None]: ...
    def backward(
        self, tape: Any, weights: Any, dy: Array | None, dstates: States, wanted: Wanted, /
    ) -> tuple[Any, list[Any], list[Weights]]:
        """Returns the gradients of x, of the flattened state and of each record's arrays."""
    def snapshot(self, records: list[Record], /) -> Any:
        """A copy of the weights for both passes."""
    def prepare(self, records: list[Record], /) -> Any:
        """A copy of the weights in the form that the forward pass reads fastest."""
    def unprepare(self, prepared: Any, /) -> list[Weights]: ...
    def check(self, arguments: Arguments, batch_first: bool, /) -> Any:
        """Checks shapes and lengths alone. `check_gradients` takes the result, or a tape."""
    def check_layers(self, records: list[Record], /) -> None: ...
    def check_gradients(self, tape: Any, dy: Any, dlast: Any, dstates: States, /) -> None: ...

    # On the CPU alone.
    @property
    def precision(self) -> Precision: ...
    def in_precision(self, precision: Precision, /) -> Backend: ...
    def plan(self, arguments: Arguments, save: bool, threads: int, /) -> Plan: ...
    def defer(self, weights: Any, wanted: Wanted, /) -> Any:
        """Empty sums of the weights' gradients, for `backward` to leave its rows with."""
    def finish(self, deferred: Any, /) -> list[Weights]: ...
    def stream(self, prepared: Any, state: tuple[NumPyArray, ...], /) -> Stream: ...

def empty_bytes(count: int, /) -> NumPyArray: ...
def choose_format(precision: Precision, isa: Isa, /) -> Format: ...
def supported_isas() -> list[Isa]: ...
def thread_limit() -> int: ...
def usable_threads() -> int: ...
def set_core_quota(cores: int, /) -> None: ...
def set_thread_limit(threads: int, /) -> None: ...
def peak_flops(settings: Settings, /) -> float: ...
def cache_rate(settings: Settings, size: int, /) -> float: ...
