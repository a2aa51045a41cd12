"""What the first release stored still opens, and gives the same values."""

import pickle

import numpy as np
import pytest

import fastrnn


@pytest.fixture
def folder(public_data):
    return public_data / "released"


@pytest.fixture
def expected(folder):
    return np.load(folder / "expected.npz")


def assert_gives(y, want):
    np.testing.assert_allclose(y, want, rtol=0, atol=1e-6)


def test_pickled_layers(folder, expected):
    layers = pickle.loads((folder / "layers.pkl").read_bytes())
    assert_gives(fastrnn.forward(expected["x"], layers).y, expected["layers"])


def test_saved_modules(torch, folder, expected):
    modules, x = torch.load(folder / "modules.pt", weights_only=False), torch.tensor(expected["x"])
    y = torch.cat([module.eval()(x)[0] for module in modules], -1)
    assert_gives(y.detach(), expected["modules"])


def test_an_exported_program_infers_and_trains(torch, folder, expected):
    pytest.importorskip("fastrnn.torch")
    program = torch.export.load(folder / "exported.pt2").module()
    y = program(torch.tensor(expected["x"]), lengths=torch.tensor([5, 3]))[0]
    assert_gives(y.detach(), expected["exported"])
    y.sum().backward()
    assert all(weight.grad.any() for weight in program.parameters())
