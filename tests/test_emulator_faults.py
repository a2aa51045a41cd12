"""Faults planted in the real kernels, each of which the emulator must expose."""

import re

import numpy as np
import pytest

from emulator import GPUS
from gpu import Gpu
from problems import make_problem, random_cell

ON_ALL_GPUS = pytest.mark.parametrize("gpu", GPUS, indirect=True)


@pytest.fixture
def gpu(request, monkeypatch):
    return Gpu(request.param, monkeypatch)


def sound_check(gpu, family, link, units, type_name="float32"):
    """A comparison with the reference, which has passed once. Its steps go round any mailbox."""
    gpu.force(family, link)
    assert gpu.plan("tanh", 3, units, type_name).family.name == family
    problem = make_problem(random_cell("tanh", 3, units, seed=0), 12, 3, lengths=[12, 5, 9])
    exact = problem.exact()

    def check():
        eps = np.finfo(type_name).eps
        for name, got in gpu.solve(problem, type_name).items():
            assert np.abs(got - exact[name]).max() < 16 * eps * np.abs(exact[name]).max(), name

    check()
    return check


def assert_exposed(gpu, check, pattern, replacement, fault=None):
    """With this edit to the recurrent kernels, the results are wrong or the `fault` is named."""
    edits, symptom = [], None

    def edit(kernel, ptx):
        if "run_persistent" in kernel:
            ptx, count = re.subn(pattern, replacement, ptx)
            edits.append(count)
        return ptx

    with gpu.emulator.edit_ptx(edit):
        try:
            check()
        except (AssertionError, RuntimeError) as error:
            symptom = error
    assert any(edits), "the pattern matches nothing"
    assert symptom is not None, "the fault went unnoticed"
    if isinstance(symptom, RuntimeError):
        assert fault, symptom
        assert re.search(f"({fault}).*run_persistent", str(symptom), re.DOTALL)
    check()


@ON_ALL_GPUS
@pytest.mark.parametrize("family", ["scalar", "tensor"])
def test_a_missing_barrier(gpu, family):
    check = sound_check(gpu, family, "block", 128)
    assert_exposed(gpu, check, r"\bbar(rier)?\.sync\s[^;]*;", ";")


@ON_ALL_GPUS
def test_a_wrong_fragment(gpu):
    """Two registers of the first operand change places. sm_75 has mma only for float16."""
    check = sound_check(gpu, "tensor", "block", 128, "float16")
    assert_exposed(gpu, check, r"(\bmma\.[^}]*\},\s*\{)(%\w+),\s*(%\w+)", r"\1\3, \2")


@pytest.mark.parametrize("gpu", ["sm_90"], indirect=True)
@pytest.mark.parametrize("family", ["scalar", "tensor"])
def test_a_wrong_phase(gpu, family):
    """Every wait is for an even phase."""
    check = sound_check(gpu, family, "cluster", 256)
    pattern = r"(\bmbarrier\.try_wait\.parity[^\]]*\],)[^;]*;"
    assert_exposed(gpu, check, pattern, r"\1 0;", fault="livelock|deadlock|mbarrier|exited")


@ON_ALL_GPUS
def test_a_cached_mailbox_read(gpu):
    """Loads that go to the L2 cache become ordinary ones."""
    check = sound_check(gpu, "tensor", "l2", 256)
    pattern = r"\bld\.((relaxed|acquire)\.gpu\.global|global\.cg)\b"
    assert_exposed(gpu, check, pattern, "ld.global", fault="livelock")


@ON_ALL_GPUS
@pytest.mark.parametrize(
    ("field", "value", "limit"),
    [
        ("block", (1024, 1, 1), "threads in a block"),
        ("shared_bytes", 228 << 10, "bytes of dynamic shared memory"),
        ("cluster", 32, "blocks in a cluster"),
        ("grid", (1024, 1, 1), "blocks that must run at once"),
    ],
)
def test_a_launch_beyond_a_limit(gpu, field, value, limit):
    check = sound_check(gpu, "tensor", "l2", 256)

    def edit(kernel, shape):
        if "run_persistent" in kernel:
            setattr(shape, field, value)

    message = f"(?s){limit}, beyond the limit.*run_persistent"
    with gpu.emulator.edit_launches(edit), pytest.raises(RuntimeError, match=message):
        check()
