"""A problem in one library and type, beside the reference's results for it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ..._devices.arrays import NumPyArray
from ..._layers import Array
from ..._stream import Stream
from .comparison import MismatchError, assert_identical, compare
from .libraries import Library
from .problems import Problem, named


class Trial:
    """Each way of running it returns the largest error, as a share of the tolerance."""

    def __init__(
        self, problem: Problem, library: Library, type_name: str, precision: str | None = None
    ) -> None:
        self._library, self._type_name = library, precision or type_name
        # The reference starts from the same rounded values as the kernels.
        rounded = problem.converted(lambda a: library.download(library.upload(a, type_name)))
        self.problem = rounded.converted(lambda array: library.upload(array, type_name))
        self._exact = rounded.exact()
        if precision:
            self.problem = self.problem.with_options(precision=precision)

    def train(self) -> float:
        return self.judge("training", self.problem.solve())

    def infer(self) -> float:
        return self.judge("inference", self.problem.infer())

    def stream(self) -> float:
        """One step, a run and another step. The problem must have no option but its state."""
        x = self.problem.x
        stream = Stream(self.problem.layers, x.shape[1], self.problem.options["state"])
        stream.step(x[0])
        y = stream.run(x[1:-1])
        results = named(last=stream.step(x[-1]), state=stream.state)
        with _during("Stream.run"):
            error = compare(self._fetch({"y": y}), {"y": self._exact["y"][1:-1]}, self._type_name)
        return max(error, self.judge("Stream.step", results))

    def repeat(self) -> float:
        """A race between threads shows as other bits, even if its error is small."""
        first = self.problem.solve()
        error = self.judge("training", first)
        with _during("the same call again"):
            assert_identical(self._fetch(self.problem.solve()), self._fetch(first))
        return error

    def judge(self, activity: str, results: Mapping[str, Array]) -> float:
        exact = {name: self._exact[name] for name in results}
        with _during(activity):
            return compare(self._fetch(results), exact, self._type_name)

    def _fetch(self, results: Mapping[str, Array]) -> dict[str, NumPyArray]:
        return {name: self._library.download(array) for name, array in results.items()}


@contextmanager
def _during(activity: str) -> Iterator[None]:
    try:
        yield
    except MismatchError as error:
        raise MismatchError(f"in {activity}, {error}") from None
