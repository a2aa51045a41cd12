"""Lets a loop of training calls on a GPU share one snapshot of its weights.

Only the GPU can tell whether the weights have changed, and the host never waits for it. So each
call takes a snapshot of its own, and has the GPU compare that with the one before. A later call
finds the answer, and gives up the snapshot if it was the same.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from threading import Lock
from typing import Any
from weakref import WeakSet, WeakValueDictionary, ref

from .._layers import WEIGHTS, Array, Record
from .gpu_arrays import GpuArrays

# An ordinary training loop still holds the last step's result, and is spared the comparison.
_FEWEST_OF_A_LOOP = 3


@dataclass(eq=False)
class Snapshot:
    model: Any  # The extension reads it.
    memory: Array
    series: _Series  # Which lives as long as any of its snapshots does.


@dataclass(eq=False)
class _Series:
    """The snapshots that have been taken of one stack, on one stream."""

    living: WeakSet[Snapshot] = field(default_factory=WeakSet)
    latest: Callable[[], Snapshot | None] = lambda: None
    # A snapshot, the one before it, and a function that says whether they are equal once it knows.
    asked: deque[tuple[ref[Snapshot], ref[Snapshot], Callable[[], bool | None]]] = field(
        default_factory=deque
    )

    def merge_equals(self) -> None:
        while self.asked and (is_equal := self.asked[0][2]()) is not None:
            later, earlier = (weak() for weak in self.asked.popleft()[:2])
            if is_equal and later and earlier:
                later.model, later.memory = earlier.model, earlier.memory


class Snapshots:
    def __init__(self, arrays: GpuArrays) -> None:
        self._arrays, self._lock = arrays, Lock()
        self._series: WeakValueDictionary[Hashable, _Series] = WeakValueDictionary()

    def add(self, model: Any, memory: Array, records: list[Record]) -> Snapshot:
        arrays = self._arrays
        kinds = tuple(record[:WEIGHTS] for record in records)
        key = arrays.address_of(records[0][WEIGHTS][0]), len(memory), kinds, arrays.stream()
        with self._lock:
            series = self._series.get(key) or self._series.setdefault(key, _Series())
            snapshot = Snapshot(model, memory, series)
            series.living.add(snapshot)
            # Each replay of a graph takes its snapshot again, so that one cannot be shared.
            if len(series.living) >= _FEWEST_OF_A_LOOP and not arrays.is_capturing():
                series.merge_equals()
                if earlier := series.latest():
                    is_equal = arrays.compare_later(memory, earlier.memory)
                    series.asked.append((ref(snapshot), ref(earlier), is_equal))
                series.latest = ref(snapshot)
        return snapshot
