"""Python threads, worker processes, and too many or too few OpenMP threads."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastrnn
from problems import (
    KINDS,
    assert_close,
    assert_identical,
    make_problem,
    mixed_stack,
    named,
    random_cell,
    run_python,
)
from test_process import environment


def threaded_problem(seed):
    """Large enough for the planner to split: by units if `seed` is odd, else by sequences."""
    batch, units = (2, 300) if seed % 2 else (150, 70)
    layer = random_cell(KINDS[-1 - seed // 2 % 4], 40, units, seed=seed)
    return make_problem(layer, 20, batch, seed, lengths=20 - np.arange(batch) % 9)


def check(seed):
    problem = threaded_problem(seed)
    assert_close(problem.solve(), problem.exact())
    return os.getpid()


def test_eight_python_threads():
    """Each has a problem and a stream of its own, and all differentiate one result."""
    shared = make_problem(mixed_stack(), 30, 40)
    out = fastrnn.forward(shared.x, shared.layers, **shared.options)

    def solve(problem):
        stream = fastrnn.Stream(problem.layers, problem.x.shape[1])
        steps = [stream.step(row) for row in problem.x[:3]]
        return problem.solve() | named(steps=steps, shared=fastrnn.backward(out, **shared.seeds).x)

    def repeat(problem, alone):
        start.wait()
        for _ in range(25):
            assert_identical(solve(problem), alone)

    problems, start = list(map(threaded_problem, range(8))), threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(repeat, problems, list(map(solve, problems))))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_of_a_process_that_has_used_its_threads(method):
    check(0)
    with multiprocessing.get_context(method).Pool(3, maxtasksperchild=3) as pool:
        pending = pool.map_async(check, range(12), chunksize=1)
        check(1)  # The pool replaces its workers meanwhile.
        assert len(set(pending.get(timeout=300)) - {os.getpid()}) >= 4
    check(2)


@pytest.mark.parametrize("split", [None, (1, 64), (64, 1), (8, 8), (2, 32, True)], ids=str)
def test_more_threads_than_cores(force, split):
    if split is None:
        force(max(64, 4 * os.cpu_count()))
    else:
        force(**dict(zip(["teams", "members", "pipeline"], split, strict=False)))
    for seed in range(8):
        check(seed)


@pytest.mark.parametrize("variable", ["OMP_THREAD_LIMIT=1", "OMP_DYNAMIC=true"])
def test_openmp_grants_fewer_threads_than_asked(variable):
    script = """
        import fastrnn
        from slow.test_concurrency import check

        fastrnn.set_num_threads(16)
        print(len([check(seed) for seed in range(8)]))
    """
    assert run_python(script, env=environment(**dict([variable.split("=")]))) == "8\n"
