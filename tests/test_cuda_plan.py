"""The GPU planner, for devices that the tests need not run on."""

import itertools
from importlib import util
from typing import NamedTuple

import pytest

import emulator
from fastrnn import LSTM, Bidirectional, _devices
from gpu import Gpu
from problems import assert_close, make_problem


class Device(NamedTuple):
    multiprocessors: int
    shared_bytes: int
    clusters: dict
    cooperative: bool
    architecture: int
    fast_tensor_cores: bool


DEVICES = {
    "H100": Device(132, 227 << 10, {2: 66, 4: 32, 8: 15, 16: 7}, True, 90, True),
    "H100 with more clusters": Device(132, 227 << 10, {16: 8}, True, 90, True),
    "A100": Device(108, 163 << 10, {}, True, 80, True),
    "RTX 4090": Device(128, 99 << 10, {}, True, 80, False),
    "T4": Device(40, 64 << 10, {}, True, 75, False),
    "H100 with code for sm_75": Device(132, 227 << 10, {}, True, 75, False),
    "slice": Device(16, 227 << 10, {2: 8, 4: 4, 8: 2}, False, 90, True),
}


@pytest.fixture(params=["emulator"])  # So that `-k emulator` selects these tests.
def native():
    return emulator.import_module()


def plan(native, device, form, batch, units, type_name="float32", bidirectional=False, **options):
    """A plan, and its kernel."""
    settings = native.Settings(native.Device(*DEVICES[device]))
    chosen = native.plan(
        settings, native.Form[form], batch, units, bidirectional, native.Type[type_name], **options
    )
    return chosen, None if chosen.kernel is None else native.KERNELS[chosen.kernel]


@pytest.mark.parametrize(
    ("device", "form", "batch", "units", "type_name", "family", "link"),
    [
        ("H100", "elman", 32, 6, "float32", "scalar", "block"),
        ("H100", "elman", 128, 128, "float32", "scalar", "block"),
        ("H100", "elman", 4096, 128, "float16", "tensor", "block"),
        ("H100", "elman", 1, 256, "float32", "scalar", "cluster"),
        ("H100", "elman", 512, 256, "float32", "tensor", "cluster"),
        ("H100", "elman", 1024, 256, "float16", "tensor", "block"),
        ("H100", "elman", 1024, 255, "float16", "tensor", "l2"),
        ("H100", "elman", 64, 1024, "float32", "tensor", "l2"),
        ("H100", "elman", 56, 1024, "float16", "tensor", "cluster"),
        ("H100", "elman", 64, 1024, "float16", "tensor", "l2"),
        ("H100", "elman", 8, 2048, "float32", "stepwise", None),
        ("H100", "elman", 8, 256, "float64", "stepwise", None),
        ("A100", "elman", 1, 256, "float32", "tensor", "l2"),
        ("T4", "elman", 8, 1024, "float32", "tensor", "l2"),
        ("T4", "elman", 8, 1024, "bfloat16", "stepwise", None),
        ("slice", "elman", 8, 1024, "float16", "stepwise", None),
        ("H100", "gru", 32, 6, "float32", "scalar", "block"),
        ("H100", "gru", 128, 128, "float32", "scalar", "block"),
        ("H100", "lstm", 64, 128, "float32", "scalar", "cluster"),
        ("H100", "lstm", 128, 128, "float32", "scalar", "block"),
        ("H100", "lstm", 4096, 128, "float16", "tensor", "block"),
        ("H100", "gru", 1, 256, "float32", "scalar", "cluster"),
        ("H100", "lstm", 1024, 256, "float32", "tensor", "l2"),
        ("H100", "lstm", 64, 512, "float32", "tensor", "l2"),
        ("H100", "gru", 32, 512, "float16", "tensor", "cluster"),
        ("H100", "lstm", 64, 1024, "float32", "tensor", "l2"),
        ("H100", "lstm", 8, 2048, "float16", "stepwise", None),
        ("H100", "gru_reset_before", 8, 16, "float32", "stepwise", None),
        ("H100", "lstm_projected", 8, 16, "float32", "stepwise", None),
        ("A100", "gru", 8, 1024, "float32", "tensor", "l2"),
        ("A100", "lstm", 8, 1024, "float16", "tensor", "l2"),
        ("RTX 4090", "lstm", 8, 128, "float32", "scalar", "block"),
        ("RTX 4090", "lstm", 8, 512, "float32", "tensor", "l2"),
        ("RTX 4090", "lstm", 8, 1024, "float32", "stepwise", None),
        ("T4", "lstm", 8, 128, "float32", "tensor", "l2"),
        ("T4", "lstm", 64, 128, "float32", "tensor", "l2"),
    ],
)
@pytest.mark.parametrize("backward", [False, True])
def test_choices(native, device, form, batch, units, type_name, family, link, backward):
    chosen, kernel = plan(native, device, form, batch, units, type_name, backward=backward)
    assert (chosen.family.name, kernel and kernel.link.name) == (family, link)


@pytest.mark.parametrize(("batch", "sequences"), [(128, 8), (256, 16), (512, 32), (1024, 64)])
def test_groups_grow_with_the_batch(native, batch, sequences):
    chosen, _ = plan(native, "H100", "lstm", batch, 256)
    assert (chosen.groups, 8 * chosen.tiles) == (16, sequences)


def test_the_clusters_that_fit_are_the_devices_own(native):
    for device, link in ("H100", "l2"), ("H100 with more clusters", "cluster"):
        assert plan(native, device, "elman", 64, 1024, "float16")[1].link.name == link


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("form", ["elman", "gru", "lstm", "gru_reset_before", "lstm_projected"])
def test_every_plan_can_run(native, device, form):
    limits, yes_and_no = DEVICES[device], [False, True]
    widths = [1, 33, 64, 65, 128, 129, 256, 257, 512, 513, 1024, 1025]
    shapes = itertools.product([1, 9, 500], widths, native.Type, yes_and_no, yes_and_no)
    for batch, units, type_, bidirectional, backward in shapes:
        shape = form, batch, units, type_.name, bidirectional
        chosen, kernel = plan(native, device, *shape, backward=backward)
        if kernel:
            layout = kernel.layout(native.Form[form], type_, backward)
            assert layout.shared_bytes(chosen.tiles) <= limits.shared_bytes
            assert units <= kernel.width
            assert units % layout.lanes == 0
            assert chosen.groups >= 1
            assert 1 <= chosen.tiles <= layout.most_tiles
            if kernel.link.name == "cluster":
                assert kernel.blocks in limits.clusters
            if kernel.link.name == "l2":
                assert limits.cooperative
                assert chosen.groups * kernel.blocks * (1 + bidirectional) <= limits.multiprocessors


@pytest.mark.parametrize(("kind", "launches"), [("sm_75", 2), ("sm_90", 1)])
def test_directions_go_in_turn_where_both_do_not_fit(monkeypatch, kind, launches):
    gpu = Gpu(kind, monkeypatch)
    layer = Bidirectional(LSTM.random(8, 512, seed=0), LSTM.random(8, 512, seed=1))
    problem = make_problem(layer, 12, 8)
    with gpu.emulator.log() as entries:
        got = gpu.fetch(gpu.move(problem).infer())
    exact = problem.exact()
    assert_close(got, {name: exact[name] for name in got})
    assert sum("run_persistent" in entry.name for entry in entries) == launches


@pytest.mark.parametrize("kind", ["sm_90"])
def test_the_backward_pass_may_go_stepwise_alone(monkeypatch, kind):
    gpu = Gpu(kind, monkeypatch)
    moved = gpu.move(make_problem(LSTM.random(8, 300, seed=0), 100, 128))
    with gpu.emulator.log(run=False) as entries:
        moved.solve()
    assert sum("run_persistent" in entry.name for entry in entries) == 1
    assert sum(entry.name == "gemm" for entry in entries) > 100


@pytest.mark.skipif(util.find_spec("fastrnn._native_cuda") is not None, reason="built with CUDA")
def test_without_the_module_the_error_says_how_to_build_it(torch):
    with pytest.raises(RuntimeError, match=r"built without CUDA.*CUDAARCHS"):
        _devices.backend_for("PyTorch", "cuda:0", "float32")
