"""Times calls that queue their work on a GPU, whichever library's arrays they use."""

from __future__ import annotations

from collections.abc import Mapping

from .._commands.check.libraries import GpuLibrary
from .timing import Call, time_in_rounds


def as_graphs_too(runs: Mapping[str, Call], library: GpuLibrary) -> dict[str, Call]:
    """The replays of the runs' graphs take their names, and the runs are marked as eager."""
    graphs = {name: library.capture(run)[0] for name, run in runs.items()}
    return graphs | {f"{name} eager": run for name, run in runs.items()}


def time_on_gpu(runs: Mapping[str, Call], rounds: int, library: GpuLibrary) -> dict[str, float]:
    def finished(run: Call) -> Call:
        def run_and_wait() -> None:
            run()
            library.synchronize()

        return run_and_wait

    return time_in_rounds({name: finished(run) for name, run in runs.items()}, rounds)
