"""That `fastrnn check` finds and names faults, and that the commands are honest about GPUs."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from fastrnn import _native
from fastrnn.__main__ import main
from fastrnn._commands.check import command, cpu_cases, devices, timings
from fastrnn._commands.check.comparison import MismatchError, assert_identical, compare
from fastrnn._commands.check.devices import Agenda, Timing
from fastrnn._commands.check.worker import Job, Outcome, Worker
from fastrnn._devices import cuda

REAL_CASE = next(cpu_cases.list_jobs())
NO_CODE = "CUDA could not load kernels for this GPU; build with its architecture in CUDAARCHS"


def spoil_a_gradient():
    def backward(*arguments, real=_native.Backend.backward):
        dx, *rest = real(*arguments)
        dx[0, 0, 0] += 1e-4
        return dx, *rest

    with mock.patch.object(_native.Backend, "backward", backward):
        return REAL_CASE.run()


def crash():
    os.write(2, b"last words\n")
    os.kill(os.getpid(), signal.SIGKILL)


def hang(pid_file=None):
    """As a kernel might: with the GIL held."""
    if pid_file:
        Path(pid_file).write_text(f"{os.getpid()}\n")
    ctypes.PyDLL(None).sleep(600)


def break_the_process():
    """As a sticky CUDA error does."""
    _native.Backend.backward = None
    raise RuntimeError("an illegal memory access")


def check(capsys, tmp_path, *options):
    path, status = tmp_path / "check.json", 0
    try:
        main(["check", "--json", str(path), *options])
    except SystemExit as stop:
        status = stop.code
    return status, capsys.readouterr().out, json.loads(path.read_text())


def plant(monkeypatch, *cases, **fields):
    agenda = Agenda("cpu", cases=list(cases), **fields)
    monkeypatch.setattr(devices, "processor_agenda", lambda: agenda)


def test_this_machine_passes(capsys, tmp_path):
    status, printed, report = check(capsys, tmp_path, "--device", "cpu", "--timeout", "120")
    (cpu,) = report["devices"]
    assert (status, report["passed"], cpu["status"]) == (0, True, "passed"), printed
    assert {case["name"].split()[0] for case in cpu["cases"]} == {
        isa.name for isa in _native.supported_isas()
    }
    assert all(0 < case["error"] <= 1 for case in cpu["cases"])
    assert "cases done" in printed
    assert "\r" not in printed


def test_each_fault_is_named_and_the_other_cases_still_run(capsys, tmp_path, monkeypatch):
    faults = {"wrong": spoil_a_gradient, "crash": crash, "hang": hang, "error": break_the_process}
    pairs = [(Job(f"planted {name}", run), REAL_CASE) for name, run in faults.items()]
    plant(monkeypatch, *(job for pair in pairs for job in pair), prepare=spoil_nothing)
    status, printed, report = check(capsys, tmp_path, "--device", "cpu", "--timeout", "3")
    (cpu,) = report["devices"]
    assert (status, report["passed"], cpu["status"]) == (1, False, "failed")
    assert [case["status"] for case in cpu["cases"][0::2]] == list(faults)
    assert [case["status"] for case in cpu["cases"][1::2]] == ["passed"] * len(faults)
    assert "WRONG: planted wrong: in training, dx has 1 of" in printed
    assert "CRASH: planted crash: the process ended (Killed): last words" in printed
    assert "HANG: planted hang: no answer in 3 s" in printed
    assert "ERROR: planted error: RuntimeError: an illegal memory access" in printed
    assert "cpu: FAILED; 4 of 8 cases passed" in printed


def spoil_nothing():
    """Has the worker import this module before a case's time begins."""


def test_timings_are_reported_and_a_fault_in_one_fails_the_check(capsys, tmp_path, monkeypatch):
    timed = partial(timings.time_on_threads, timings.NAMED["toy"], 1)
    plant(monkeypatch, REAL_CASE, timings=[Timing(Job("a", crash), 2), Timing(Job("b", timed), 1)])
    status, printed, report = check(capsys, tmp_path, "--device", "cpu")
    assert status == 1
    assert "CRASH: the timing of a on 2 threads" in printed
    rows = report["devices"][0]["timings"]
    assert [(row["threads"], row["mode"]) for row in rows] == [(1, "infer"), (1, "train")]


def test_a_slow_machine_loses_timings_and_no_cases(capsys, tmp_path, monkeypatch):
    plant(monkeypatch, REAL_CASE, timings=[Timing(Job("a", crash))], timing_deadline=0)
    status, printed, _ = check(capsys, tmp_path, "--device", "cpu")
    assert status == 0
    assert "timings are left out" in printed
    assert "cpu: 1 of 1 cases passed" in printed


def test_a_device_that_cannot_be_opened_again_fails(capsys, tmp_path, monkeypatch):
    plant(monkeypatch, REAL_CASE, REAL_CASE, prepare=break_the_process)
    status, printed, _ = check(capsys, tmp_path, "--device", "cpu")
    assert status == 1
    assert printed.count("NOT RUN") == 1
    assert "cpu: FAILED; 0 of 2 cases passed" in printed


def test_a_worker_that_hangs_is_ended():
    with Worker() as worker:
        pid = worker.run(Job("", os.getpid), 60).value
        assert worker.run(Job("", hang), 0.1).status == "hang"
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
def test_no_worker_outlives_the_command(tmp_path, stop):
    pid_file, path = tmp_path / "pid", tmp_path / "check.json"
    script = f"""if True:
        from test_check import *
        signal.signal(signal.SIGINT, signal.default_int_handler)
        cases = [REAL_CASE, Job("", partial(hang, {str(pid_file)!r}))]
        devices.processor_agenda = lambda: Agenda("cpu", cases=cases)
        main(["check", "--json", {str(path)!r}])
    """
    options = {"cwd": Path(__file__).parent, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **options) as process:
        wait_until(lambda: pid_file.exists() and pid_file.read_text())
        process.send_signal(stop)
        assert process.stderr.read() == b""
    wait_until(lambda: not is_running(int(pid_file.read_text())))
    if stop == signal.SIGINT:
        report = json.loads(path.read_text())
        assert (process.returncode, report["passed"]) == (130, False)
        assert report["devices"][0]["status"] == "interrupted"


@pytest.mark.parametrize("path", [".", "missing/check.json"])
def test_a_bad_path_is_refused_before_any_work(capsys, path):
    with pytest.raises(SystemExit, match="cannot write"):
        main(["check", "--json", path])
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("type_name", "error"),
    [("float64", 1e-13), ("float32", 2e-5), ("float16", 5e-3), ("bfloat16", 4e-2)],
)
@pytest.mark.parametrize("scale", [1, 1e-9])
def test_one_wrong_element_fails_at_any_scale(type_name, error, scale):
    want = np.linspace(0, scale, 1000)
    assert compare({"y": want * (1 + error / 10)}, {"y": want}, type_name) > 0
    for wrong in (error * scale, np.nan, np.inf):
        with pytest.raises(MismatchError, match=r"y has 1 of 1000 elements wrong; at \[0\]"):
            compare({"y": np.r_[wrong, want[1:]]}, {"y": want}, type_name)


def test_identical_means_the_last_bit_and_the_type():
    ones = np.ones(3)
    for other in (np.nextafter(ones, 2), ones.astype(np.float32), ones[:1]):
        with pytest.raises(MismatchError):
            assert_identical({"y": other}, {"y": ones})


def test_threads_double_up_to_all():
    counts = [timings.thread_counts(most) for most in (1, 2, 6, 64)]
    assert counts == [[1], [1, 2], [1, 2, 4, 6], [1, 2, 4, 8, 16, 32, 64]]


@pytest.mark.parametrize(
    "start", ["-m fastrnn", "-Bmfastrnn", "-m fastrnn.__main__", "fastrnn", "example.py"]
)
def test_a_bad_instruction_set_is_one_line(tmp_path, start):
    for script in ("fastrnn", "example.py"):
        (tmp_path / script).write_text("from fastrnn.__main__ import main")
    environment = os.environ | {"FASTRNN_ISA": "mmx"}
    done = subprocess.run(
        [sys.executable, *start.split(), "info"], cwd=tmp_path, env=environment, capture_output=True
    )
    (line,) = done.stderr.decode().splitlines()
    assert line.startswith("fastrnn: FASTRNN_ISA is 'mmx'; this processor runs baseline")
    assert done.returncode == 1


@pytest.fixture
def two_gpus(monkeypatch):
    """The build has code only for the second. Returns the module."""

    def describe_device(index):
        if index == 0:
            raise RuntimeError(NO_CODE)

    module = SimpleNamespace(
        device_count=lambda: 2,
        device_name=["Old", "New"].__getitem__,
        describe_device=describe_device,
        load_cublas=mock.Mock(),
    )
    pathfinder = mock.Mock()
    pathfinder.load_nvidia_dynamic_lib.return_value.abs_path = "libcublas.so.13"
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", pathfinder)
    monkeypatch.setattr(cuda, "extension", lambda: module)
    monkeypatch.setattr(cuda, "_driver_major", lambda: 13)
    monkeypatch.setattr(cuda, "_extension_with_cublas", cuda._extension_with_cublas.__wrapped__)
    return module


@pytest.mark.usefixtures("two_gpus")
def test_info_and_bench_know_a_gpu_that_the_build_has_no_code_for(capsys):
    main(["info"])
    assert capsys.readouterr().out.splitlines()[-2:] == [
        f"CUDA: cuda:0 (Old) cannot be used: {NO_CODE}",
        "CUDA: cuda:1 (New) can be used",
    ]
    with pytest.raises(SystemExit, match=NO_CODE):
        main(["bench", "--device", "cuda"])


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(("options", "expected"), [([], 0), (["--device", "cuda"], 1)])
def test_a_gpu_that_was_not_checked_has_not_passed(
    capsys, tmp_path, monkeypatch, options, expected
):
    plant(monkeypatch, REAL_CASE)
    for library in ("torch", "cupy"):
        monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.setattr(command, "_survey", lambda job, _: Outcome("", "passed", value=job.run()))
    status, printed, report = check(capsys, tmp_path, *options)
    assert status == expected
    assert [device["status"] for device in report["devices"][-2:]] == ["not checked"] * 2
    assert f"cuda:0: NOT CHECKED: {NO_CODE}" in printed
    assert "cuda:1: NOT CHECKED: it needs PyTorch or CuPy" in printed


def test_cublas_13_is_not_loaded_beside_a_driver_for_cuda_12(two_gpus, monkeypatch, tmp_path):
    cuda.find_gpu(1)
    two_gpus.load_cublas.assert_called_with("libcublas.so.13")

    from_pip = tmp_path / "nvidia/cublas/lib/libcublas.so.12"
    from_pip.parent.mkdir(parents=True)
    from_pip.touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(cuda, "_driver_major", lambda: 12)
    for loaded, expected in ([None], from_pip.name), (OSError, str(from_pip)):
        with mock.patch.object(ctypes, "CDLL", side_effect=loaded):
            cuda.find_gpu(1)
        two_gpus.load_cublas.assert_called_with(expected)

    two_gpus.load_cublas.side_effect = RuntimeError("no such file")
    assert "pip install nvidia-cublas-cu12" in cuda.find_gpu(1).obstacle
