"""Living in a process: threads, forks, the environment and the floating-point mode."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import fastrnn
from fastrnn import Elman
from fastrnn._devices.cgroups import core_quota
from problems import assert_identical, make_problem, mixed_stack, run_python

PARALLEL_CHECK = """
import os
from fastrnn import _devices, _native
from fastrnn._devices.arrays import HOST
from problems import *

fastrnn.set_num_threads(6)

def check():
    problem = make_problem(mixed_stack(), 9, 11, lengths=np.arange(11) % 10)
    for pipeline in (False, True):
        choices = dict(teams=3, members=2, pipeline=pipeline, group_size=2, block_rows=5)
        _devices.configure(HOST, _native.Settings(**choices))
        assert_close(problem.solve(), problem.exact())
"""


def environment(**variables):
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | variables


def test_thread_control(force):
    force(5)
    assert fastrnn.get_num_threads() == 5
    assert ThreadPoolExecutor(1).submit(fastrnn.get_num_threads).result() == 5
    force(None)
    with threadpool_limits(3, "openmp"):
        assert fastrnn.get_num_threads() == 3


def test_environment_variables():
    script = "from fastrnn.__main__ import main; main(['info'])"
    printed = run_python(script, env=environment(OMP_NUM_THREADS="7", FASTRNN_ISA="baseline"))
    assert "threads: 7\n" in printed
    assert "instruction set: baseline\n" in printed
    with pytest.raises(AssertionError, match="FASTRNN_ISA is 'mmx'; this processor runs baseline"):
        run_python(script, env=environment(FASTRNN_ISA="mmx"))


STARTED_THREADS = """
import os, numpy as np, fastrnn

def started_threads():
    before = set(os.listdir("/proc/self/task"))
    fastrnn.forward(np.ones((50, 64, 64)), fastrnn.GRU.random(64, 64))
    return len(set(os.listdir("/proc/self/task")) - before)
"""
MANY = {"OMP_NUM_THREADS": "16", "OPENBLAS_NUM_THREADS": "1"}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")


@on_linux
@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("limit", ["os.sched_setaffinity(0, first)", "set_core_quota(len(first))"])
def test_no_more_threads_start_than_can_run(limit, cores):
    script = f"""
from fastrnn._native import set_core_quota
first = sorted(os.sched_getaffinity(0))[:{cores}]
{limit}
assert started_threads() == len(first) - 1
"""
    run_python(STARTED_THREADS + script, env=environment(**MANY))


@on_linux
def test_another_python_thread_follows_pytorch(torch):
    script = """
import torch
from concurrent.futures import ThreadPoolExecutor
torch.set_num_threads(1)
assert ThreadPoolExecutor(1).submit(started_threads).result() == 0
assert ThreadPoolExecutor(1).submit(fastrnn.get_num_threads).result() == 1
"""
    run_python(STARTED_THREADS + script, env=environment(**MANY))


VERSION_1 = "30 25 0:26 /docker/a1 /sys/fs/cgroup/cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct"
VERSION_2 = "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"
PERIOD_1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "mount", "files", "cores"),
    [
        ("0::/", VERSION_2, {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", VERSION_2, {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b:c", VERSION_2, {"a/cpu.max": "3000 1000", "a/b:c/cpu.max": "8000 1000"}, 3),
        ("3:cpu,cpuacct:/docker/a1", VERSION_1, {"cpu/cpu.cfs_quota_us": "50000\n", **PERIOD_1}, 1),
        ("3:cpu,cpuacct:/docker/a1", VERSION_1, {"cpu/cpu.cfs_quota_us": "-1\n", **PERIOD_1}, None),
    ],
)
def test_the_quota_is_read_from_the_cgroups(tmp_path, membership, mount, files, cores):
    assert core_quota(tmp_path) is None
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {
        "proc/self/cgroup": membership,
        "proc/self/mountinfo": mount,
        **files,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert core_quota(tmp_path) == cores


def test_a_program_can_catch_a_bad_instruction_set_and_keeps_its_tracebacks():
    script = "try:\n import fastrnn\nexcept ValueError:\n 1 / 0"
    with pytest.raises(AssertionError, match="ZeroDivisionError: division by zero"):
        run_python(script, env=environment(FASTRNN_ISA="mmx"))


@pytest.mark.parametrize("limit", ["1", "2", "4"])
def test_fewer_threads_than_planned(limit):
    script = PARALLEL_CHECK + "check(); print('right')"
    assert run_python(script, env=environment(OMP_THREAD_LIMIT=limit)) == "right\n"


def test_use_fork_and_use_again():
    script = """
check()
if os.fork() == 0:
    __import__("signal").alarm(60)
    check()
    os._exit(0)
check()
print(os.wait()[1])
"""
    assert run_python(PARALLEL_CHECK + script, env=environment()) == "0\n"


def test_a_fork_after_pytorch_has_started_the_threads(torch):
    script = """
import torch
torch.set_num_threads(2)
torch.ones(1000, 1000).exp()
if os.fork() == 0:
    __import__("signal").alarm(60)
    check()
    os._exit(0)
print(os.wait()[1])
"""
    assert run_python(PARALLEL_CHECK + script, env=environment(OPENBLAS_NUM_THREADS="1")) == "0\n"


def test_exit_while_a_daemon_thread_is_in_a_call():
    script = """
        import threading, time, numpy as np, fastrnn

        def work(x=np.ones((20, 20, 50)), layer=fastrnn.Elman.random(50, 50)):
            while True:
                fastrnn.forward(x, layer)

        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)
        print("done")
    """
    assert run_python(script) == "done\n"


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads /proc")
def test_backward_observes_a_lowered_limit():
    script = """
import threading
problem = make_problem(mixed_stack(), 9, 11)
out = fastrnn.forward(problem.x, problem.layers, **problem.options)
fastrnn.set_num_threads(1)

def on_a_thread_with_no_pool():
    before = len(os.listdir("/proc/self/task"))
    assert_close({"dx": fastrnn.backward(out, **problem.seeds).x}, {"dx": problem.exact()["dx"]})
    print(len(os.listdir("/proc/self/task")) - before)

threading.Thread(target=on_a_thread_with_no_pool).start()
"""
    assert run_python(PARALLEL_CHECK + script, env=environment()) == "0\n"


@pytest.mark.parametrize("pipeline", [False, True])
def test_calls_from_several_python_threads(force, pipeline):
    force(teams=2, members=2, pipeline=pipeline)
    problems = [make_problem(mixed_stack(), 30, 40, seed) for seed in range(4)] * 4
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda problem: problem.solve(), problems))
    for problem, got in zip(problems, together, strict=True):
        assert_identical(got, problem.solve())


@pytest.mark.parametrize("teams", [1, 2])
def test_decaying_gradients_skip_subnormals_and_leave_the_callers_mode(force, teams):
    force(teams=teams, members=1)
    layer = Elman(np.float32([[1]]), np.float32([[0.5]]), activation="identity")
    out = fastrnn.forward(np.zeros((200, 2, 1)), layer)
    dx = fastrnn.backward(out, dlast=np.ones((2, 1))).x
    smallest_normal = np.finfo(np.float32).tiny
    assert dx[dx > 0].min() == smallest_normal
    assert smallest_normal / np.float32(4) > 0


def test_import_needs_numpy_alone():
    script = """
        import sys, numpy
        before = set(sys.modules)
        import fastrnn
        added = {name.split(".")[0] for name in set(sys.modules) - before}
        print(*sorted(added - sys.stdlib_module_names - {"numpy"}))
    """
    assert run_python(script) == "fastrnn\n"
