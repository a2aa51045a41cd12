"""Runs problems on a real GPU, or on the emulator, which interprets the kernels' PTX on the CPU."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import fastrnn
from emulator import GPUS as EMULATED_GPUS
from emulator import Emulator
from fastrnn import _devices
from fastrnn._commands.check.libraries import TorchLibrary
from fastrnn._devices import arrays, cuda, gpu_arrays
from problems import ACTIVATIONS, GATED, KINDS, convert

GPUS = [*EMULATED_GPUS, "real"]
FAMILIES = ["scalar", "tensor", "stepwise"]
PATHS = [  # Each kind of cell with each family that has it.
    (kind, family)
    for kind in KINDS
    for family in FAMILIES
    if family == "stepwise" or kind in [*ACTIVATIONS, "gru", "lstm"]
]


class Gpu:
    def __init__(self, kind, monkeypatch):
        self.torch = pytest.importorskip("torch")
        self.monkeypatch, self.is_real = monkeypatch, kind == "real"
        self.place = "cuda:0" if self.is_real else "cpu"
        self.library = TorchLibrary(place=self.place)
        if self.is_real:
            if not self.torch.cuda.is_available():
                pytest.skip("there is no GPU")
            self.module, self.arrays = cuda._extension_with_cublas(), gpu_arrays.TorchArrays
        else:
            self._use_emulator(Emulator(kind))
        self.force()

    def _use_emulator(self, emulator):
        """Tensors in the CPU's memory then count as being on the GPU."""
        torch, real_device_of = self.torch, arrays.device_of
        self._real_device_of = real_device_of
        self.emulator, self.module = emulator, emulator.module

        def device_of(value):
            return "cuda:0" if isinstance(value, torch.Tensor) else real_device_of(value)

        def capsule_of(tensor):
            storage = tensor.untyped_storage()
            return emulator.adopt(torch.to_dlpack(tensor), storage.data_ptr(), storage.nbytes())

        class EmulatedArrays(gpu_arrays.TorchArrays):
            def __init__(self, index, type_name):
                super().__init__(index, type_name)
                self._place, self.capsule = "cpu", capsule_of

            def empty(self, shape, type_name):  # Full of NaN, so that an unwritten element shows.
                array = super().empty(shape, type_name)
                poison = 255 if type_name == "uint8" else torch.nan
                return array if emulator.is_dry else array.fill_(poison)

            def stream(self):
                return 0

            def is_capturing(self):
                return False

            def _record_event(self):
                return SimpleNamespace(query=lambda: True)

            def _upload(self, array):
                return torch.from_numpy(array)

        self.arrays = EmulatedArrays
        self.monkeypatch.setattr(cuda, "TorchArrays", EmulatedArrays)
        self.monkeypatch.setattr(cuda, "_extension_with_cublas", lambda: self.module)
        for user in (_devices, arrays, gpu_arrays):
            self.monkeypatch.setattr(user, "device_of", device_of)

    def leave_tensors_to_the_cpu(self, monkeypatch):
        for user in () if self.is_real else (_devices, arrays):
            monkeypatch.setattr(user, "device_of", self._real_device_of)

    def force(self, family=None, link=None, kernel=None, tiles=None, multiprocessors=None):
        overrides = {
            "family": family and getattr(self.module.Family, family),
            "link": link and getattr(self.module.Link, link),
            "kernel": kernel,
            "tiles": tiles,
        }
        device = self.module.describe_device(0)
        device.multiprocessors = min(device.multiprocessors, multiprocessors or math.inf)
        self.settings = self.module.Settings(device, **overrides)
        self.monkeypatch.setitem(_devices.settings, "cuda:0", self.settings)
        _devices.configure("cuda:0", self.settings)

    def plan(self, kind, batch, units, type_name="float32", **options):
        form, type_ = (
            self.module.Form[kind if kind in GATED else "elman"],
            self.module.Type[type_name],
        )
        return self.module.plan(self.settings, form, batch, units, False, type_, **options)

    def tensor(self, array):
        return self.torch.from_numpy(np.array(array)).to(self.place)

    def move(self, problem, type_name=None):
        x, options, seeds = convert([problem.x, problem.options, problem.seeds], self.tensor)
        layers = fastrnn.map_arrays(self.tensor, problem.layers)
        if type_name:
            layers = fastrnn.map_arrays(lambda t: t.to(getattr(self.torch, type_name)), layers)
        return replace(problem, x=x, layers=layers, options=options, seeds=seeds)

    def fetch(self, results):
        return {name: self.library.download(tensor) for name, tensor in results.items()}

    def solve(self, problem, type_name=None):
        return self.fetch(self.move(problem, type_name).solve())
