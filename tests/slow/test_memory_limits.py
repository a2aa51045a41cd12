"""Long use and greedy use, each in a process of its own."""

import pytest

from problems import run_python
from test_process import environment

PRELUDE = """
import contextlib, re, numpy as np, fastrnn
from problems import *

def status(name):
    return 1024 * int(re.search(rf"{name}:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""

CALLS = {
    "training": """
        problems = [draw_problem(seed, widest=8, longest=4)[0] for seed in range(10)]
        def call(i):
            problems[i % 10].solve()
    """,
    "mapped results": """
        layer, x = Elman.random(1, 8), np.ones((2000, 4, 1), np.float32)
        def call(i):
            fastrnn.forward(x[: 600 + i % 1400], layer, lengths=[1, 2, 3, 4], save=False)
    """,
    "streams": """
        layer, x = LSTM.random(3, 5), np.ones((2, 1, 3))
        def call(i):
            stream = fastrnn.Stream(layer)
            stream.step(x[0]), stream.run(x), stream.state
    """,
    "refusals": """
        layers = [GRU.random(3, 5), GRU.random(4, 5)]
        def call(i):
            with contextlib.suppress(ValueError):
                fastrnn.forward(np.ones((2, 1, 3)), layers)
                raise SystemExit("it should have been refused")
    """,
    "modules": """
        import torch, fastrnn.torch
        module = fastrnn.torch.LSTM(3, 5)
        def call(i):
            module(torch.ones(2, 1, 3))[0].sum().backward()
    """,
}


@pytest.mark.parametrize("kind", CALLS)
def test_memory_is_flat_over_100_000_calls(kind):
    if kind == "modules":
        pytest.importorskip("torch")
    script = f"""
exec(textwrap.dedent({CALLS[kind]!r}))
for count in (5_000, 100_000):
    for i in range(count):
        call(i)
    print(status("VmRSS"))
"""
    warm, last = map(int, run_python(PRELUDE + script, env=environment()).split())
    assert last - warm < 8 * 100_000  # Less than any one allocation in each call.


@pytest.mark.parametrize(
    "job",
    [
        "fastrnn.forward(blank(10**5, 10**3, 64), layer, save=False)",
        "fastrnn.forward(blank(10**5, 10**3, 64), layer, sequences=False)",
        "fastrnn.forward(blank(10**5, 10**3, 64), layer, checkpoint=100)",
        "fastrnn.forward(blank(10**5, 10**3, 64, dtype=float), layer)",
        "fastrnn.forward(blank(1, 10**10, 64), layer, save=False, sequences=False)",
        "fastrnn.forward(blank(9, 9, 64), Elman(blank(10**5, 64), blank(10**5, 10**5)))",
        "fastrnn.backward(fastrnn.forward(blank(10**7, 9, 64), layer, lengths=[1] * 9, "
        "sequences=False), dlast=blank(9, 64))",
        "fastrnn.Stream(layer, 10**9)",
        "fastrnn.Stream(layer, 10).run(blank(10**7, 10, 64))",
    ],
    ids=["y", "tape", "checkpoint", "cast", "batch", "weights", "dx", "stream", "stream's y"],
)
def test_a_job_far_too_large_is_refused_before_any_work(job):
    script = f"""
from guards import cap_memory

def blank(*shape, dtype=np.float32):
    return np.broadcast_to(np.zeros(shape[-1], dtype), shape)

layer = LSTM.random(64, 64, seed=0)
problem = make_problem(layer, 30, 40)
cap_memory(2 << 30)
before = status("VmHWM")
try:
    {job}
except MemoryError:
    print(status("VmHWM") - before)
assert_close(problem.solve(), problem.exact())
"""
    touched = run_python(PRELUDE + script, env=environment(OMP_NUM_THREADS="2"))
    assert int(touched) < 32 << 20
