"""Controls fastrnn._emulator, the CUDA module with an interpreter of PTX in place of a GPU."""

import ctypes
from contextlib import contextmanager
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import NamedTuple

import pytest

GPUS = ["sm_75", "sm_90"]  # A T4 and an H100.


class Launch(NamedTuple):
    name: str
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int
    cluster: int
    cooperative: bool


class Call(NamedTuple):
    """A "memset" of (bytes,), or a "gemm" of (m, n, k, count) as column-major cuBLAS sees it."""

    name: str
    sizes: tuple[int, ...]


class LaunchShape(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32 * 3) for name in ("grid", "block")),
        *((name, c_uint32) for name in ("cluster", "shared_bytes", "cooperative")),
    )


class _Hooks(ctypes.Structure):
    _fields_ = (
        ("on_launch", CFUNCTYPE(None, c_char_p, POINTER(LaunchShape))),
        ("on_call", CFUNCTYPE(None, c_char_p, POINTER(c_int64), c_int)),
        ("edit_ptx", CFUNCTYPE(c_void_p, c_char_p, c_char_p)),
    )


class _DlTensor(ctypes.Structure):
    """Only its start."""

    CUDA = 2
    _fields_ = (("data", c_void_p), ("device_type", c_int32))


_open_capsule = ctypes.PYFUNCTYPE(POINTER(_DlTensor), ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def import_module():
    return pytest.importorskip("fastrnn._emulator", reason="`make test-emulated` builds it")


class Emulator:
    """Makes one of `GPUS` the module's device, or skips the test if the build lacks it."""

    def __init__(self, name):
        self.name, self.module, self._hooks = name, import_module(), _Hooks()
        self._library = ctypes.CDLL(self.module.__file__)
        self._library.emulator_reset.restype = ctypes.c_bool
        self._library.emulator_run.restype = c_char_p
        if not self._library.emulator_reset(int(name.removeprefix("sm_"))):
            pytest.skip(f"this build of the emulator leaves out {name}")
        self.module.load_cublas(self.module.__file__)
        self.is_dry = False

    def adopt(self, capsule, start, size):
        """Passes a DLPack capsule off as on the GPU, with the `size` bytes from `start`."""
        _open_capsule(capsule, b"dltensor").contents.device_type = _DlTensor.CUDA
        self._declare_memory(start, size)
        return capsule

    def run(self, ptx, arrays, blocks=1, threads=32, cluster=1, cooperative=False):
        """Runs a kernel of your own, whose parameters point to these NumPy arrays."""
        for array in arrays:
            self._declare_memory(array.ctypes.data, array.nbytes)
        pointers = (c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        shape = LaunchShape((blocks, 1, 1), (threads, 1, 1), cluster, 0, cooperative)
        if fault := self._library.emulator_run(ptx.encode(), ctypes.byref(shape), pointers):
            raise RuntimeError(fault.decode())

    @contextmanager
    def log(self, run=True):
        """A list of each `Launch` and `Call`. Unless they `run`, they are only checked."""
        entries = []

        def on_launch(name, pointer):
            shape = pointer.contents
            x, y, z = shape.block
            needs = shape.shared_bytes, shape.cluster, bool(shape.cooperative)
            entries.append(Launch(name.decode(), tuple(shape.grid), x * y * z, *needs))

        def on_call(name, sizes, count):
            entries.append(Call(name.decode(), tuple(sizes[:count])))

        with self._hook("on_launch", on_launch), self._hook("on_call", on_call):
            self._set_dry(not run)
            try:
                yield entries
            finally:
                self._set_dry(False)

    def edit_launches(self, edit):
        """`edit(kernel, shape)` may change each launch's `LaunchShape`."""
        return self._hook("on_launch", lambda name, shape: edit(name.decode(), shape.contents))

    def edit_ptx(self, edit):
        """`edit(kernel, text)` returns the PTX to run in place of each kernel's own."""
        edited = None  # It must outlive the callback.

        def edit_ptx(name, text):
            nonlocal edited
            edited = ctypes.create_string_buffer(edit(name.decode(), text.decode()).encode())
            return ctypes.addressof(edited)

        return self._hook("edit_ptx", edit_ptx)

    def _declare_memory(self, start, size):
        self._library.emulator_declare_memory(c_uint64(start), c_uint64(size))

    def _set_dry(self, is_dry):
        self.is_dry = is_dry
        self._library.emulator_set_dry(ctypes.c_bool(is_dry))

    @contextmanager
    def _hook(self, name, function):
        prototype = dict(_Hooks._fields_)[name]
        assert not getattr(self._hooks, name), f"{name} is in use"
        try:
            self._set_hook(name, prototype(function))
            yield
        finally:
            self._set_hook(name, prototype())

    def _set_hook(self, name, callback):
        setattr(self._hooks, name, callback)
        self._library.emulator_set_hooks(ctypes.byref(self._hooks))
