import os
from pathlib import Path

import pytest

import fastrnn
from fastrnn import _devices, _native
from fastrnn._devices.arrays import HOST
from gpu import GPUS, Gpu


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except RuntimeError as error:
        if "this build of the emulator leaves out" in str(error):
            pytest.skip(str(error))
        raise


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def isa(request):
    isa = getattr(_native.Isa, request.param)
    if isa not in _native.supported_isas():
        pytest.skip(f"this processor does not run {request.param}")
    return isa


@pytest.fixture
def force():
    """Takes choices away from the planner until the test ends. Threads may outnumber the cores."""
    usual = _devices.settings[HOST]

    def apply(threads=None, **choices):
        if "teams" in choices:
            threads = choices["teams"] * choices["members"]
        fastrnn.set_num_threads(threads)
        _devices.configure(HOST, _native.Settings(threads=threads, **choices))

    yield apply
    fastrnn.set_num_threads(None)
    _devices.configure(HOST, usual)


@pytest.fixture(params=[fastrnn, fastrnn.reference], ids=["kernels", "reference"])
def module(request):
    return request.param


@pytest.fixture(autouse=True)
def _forget_emulated_backends():
    yield
    _devices.configure("cuda:0", None)


@pytest.fixture(params=GPUS)
def gpu(request, monkeypatch):
    return Gpu(request.param, monkeypatch)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def public_data():
    if not os.environ.get("FASTRNN_DATA"):
        pytest.skip("FASTRNN_DATA does not name a folder of public data")
    return Path(os.environ["FASTRNN_DATA"])
