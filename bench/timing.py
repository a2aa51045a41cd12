"""Times calls in interleaved rounds."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from math import isclose
from statistics import median
from typing import Any

type Call = Callable[[], Any]

_TURN_SECONDS = 0.02
_WARMED_SECONDS = 0.12  # A call this long warms the caches for itself.
_IDLE_POLL_SECONDS = 0.011  # Another thread's time is counted at ticks, up to 10 ms apart.
_MOST_IDLE_POLLS = 100

# A rival sits out while even its fastest time is this far behind the leader's median.
_MARGIN_ON_FIRST_CALL, _MARGIN_ON_TWO_TIMES, _MARGIN_ON_MORE = 2.0, 1.3, 1.1
_TELLING_SECONDS = 0.25  # In shorter first calls, setting up may outweigh the work.


def nothing() -> None:
    """The hook for when there is none."""


def time_first_call(run: Call) -> tuple[float, Any]:
    _wait_for_idle_threads()
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def time_in_rounds(
    runs: Mapping[str, Call],
    rounds: int,
    rivals: Mapping[str, float] | None = None,
    before_call: Call = nothing,
    after_first_turn: Call = nothing,
) -> dict[str, float]:
    """Each run's median over rounds in which all take a turn. The hooks are not timed.

    `rivals` names the runs of which only the fastest matters, with the times of their first calls.
    Those are part of no median, but stand in for that of a rival that never gets a turn.
    """
    first_calls = rivals or {}
    telling = min(first_calls.values(), default=0) >= _TELLING_SECONDS
    turns: dict[str, list[float]] = {name: [] for name in runs}

    def typical(name: str) -> float:
        return median(turns[name] or [first_calls[name]])

    def is_beaten(name: str) -> bool:
        first, times, leader = first_calls[name], turns[name], min(map(typical, first_calls))
        if not times:
            return telling and first > _MARGIN_ON_FIRST_CALL * leader
        if telling or isclose(first, times[0], rel_tol=0.25):
            times = [first, *times]
        margin = _MARGIN_ON_TWO_TIMES if len(times) == 2 else _MARGIN_ON_MORE
        return len(times) > 1 and min(times) > margin * leader  # One slow turn may be chance.

    for _ in range(rounds):
        playing = [name for name in runs if name not in first_calls or not is_beaten(name)]
        for name in playing:
            _wait_for_idle_threads()
            turns[name].append(_time_one_turn(runs[name], before_call))
            if name == playing[0]:
                after_first_turn()
    return {name: typical(name) for name in runs}


def _wait_for_idle_threads() -> None:
    """Thread pools spin for a while after their work, and would slow the next library."""
    for _ in range(_MOST_IDLE_POLLS):
        before = time.process_time()
        time.sleep(_IDLE_POLL_SECONDS)
        if time.process_time() - before < 0.1 * _IDLE_POLL_SECONDS:
            return


def _time_one_turn(run: Call, before_call: Call) -> float:
    """The median of the calls that fit in a turn. The first warms up, unless it is long."""
    times: list[float] = []
    began, elapsed = time.perf_counter(), 0.0
    while elapsed < (_WARMED_SECONDS if len(times) < 2 else _TURN_SECONDS):
        before_call()
        start = time.perf_counter()
        run()
        end = time.perf_counter()
        times.append(end - start)
        elapsed = end - began
    return median(times[1:] or times)
