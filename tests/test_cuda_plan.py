"""The GPU planner, for devices that the tests need not run on."""

import itertools
from importlib import util

import pytest

from fastrnn import _cuda

DEVICES = {  # Multiprocessors, shared memory, largest cluster, cooperative launches.
    "H100": (132, 227 << 10, 16, True),
    "A100": (108, 163 << 10, 1, True),
    "T4": (40, 64 << 10, 1, True),
    "slice": (16, 227 << 10, 8, False),
}


@pytest.fixture(params=["stand_in"])
def plan():
    module = pytest.importorskip("fastrnn._stand_in", reason="`make test-emulated` builds it")

    def make(device, batch, units, element_bytes=4, bidirectional=False):
        settings = module.Settings(module.Device(*DEVICES[device]))
        return module.plan(settings, batch, units, bidirectional, element_bytes)

    return make


@pytest.mark.parametrize(
    ("device", "batch", "units", "element_bytes", "family", "link"),
    [
        ("H100", 32, 6, 4, "scalar", "block"),
        ("H100", 128, 128, 4, "scalar", "block"),
        ("H100", 4096, 128, 4, "tensor", "block"),
        ("H100", 1, 256, 4, "scalar", "cluster"),
        ("H100", 1024, 256, 4, "tensor", "cluster"),
        ("H100", 64, 1024, 4, "tensor", "l2"),
        ("H100", 56, 1024, 2, "tensor", "cluster"),
        ("H100", 64, 1024, 2, "tensor", "l2"),
        ("H100", 8, 2048, 4, "stepwise", None),
        ("H100", 8, 256, 8, "stepwise", None),
        ("A100", 1, 256, 4, "tensor", "l2"),
        ("T4", 8, 1024, 4, "tensor", "l2"),
        ("slice", 8, 1024, 2, "stepwise", None),
    ],
)
def test_choices(plan, device, batch, units, element_bytes, family, link):
    chosen = plan(device, batch, units, element_bytes)
    assert (chosen.family.name, chosen.kernel and chosen.kernel.link.name) == (family, link)


@pytest.mark.parametrize("device", DEVICES)
def test_every_plan_can_run(plan, device):
    multiprocessors, _, largest_cluster, cooperative = DEVICES[device]
    shapes = itertools.product([1, 9, 500], [1, 33, 129, 257, 513, 1025], [2, 4, 8], [False, True])
    for batch, units, element_bytes, bidirectional in shapes:
        chosen = plan(device, batch, units, element_bytes, bidirectional)
        if kernel := chosen.kernel:
            assert units <= kernel.width
            assert chosen.groups >= 1
            if kernel.link.name == "cluster":
                assert kernel.blocks <= largest_cluster
            if kernel.link.name == "l2":
                assert cooperative
                assert chosen.groups * kernel.blocks * (1 + bidirectional) <= multiprocessors


@pytest.mark.skipif(util.find_spec("fastrnn._native_cuda") is not None, reason="built with CUDA")
def test_without_the_module_the_error_says_how_to_build_it(torch):
    with pytest.raises(RuntimeError, match=r"built without CUDA.*CUDAARCHS"):
        _cuda.backend_for("PyTorch", "cuda:0", "float32")
