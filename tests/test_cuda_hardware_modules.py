"""The PyTorch modules on a real GPU: beside cuDNN, under autocast and in CUDA graphs."""

import pytest

pytest.importorskip("torch")

import torch
from torch.nn.utils.rnn import pack_padded_sequence

from gpu import Gpu
from problems import TORCH_KINDS
from torch_problems import assert_same, draw_state, loss_of, results, tensors, twins


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    gpu = Gpu("real", monkeypatch)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield gpu


def draw_input(packed):
    x = torch.randn(20, 9, 12, device="cuda")
    lengths = [20, 3, 7, 20, 1, 12, 19, 5, 8]
    return pack_padded_sequence(x, lengths, enforce_sorted=False) if packed else x


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("units", [16, 128, 300])
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_the_modules_match_cudnn(kind, units, packed):
    ours, theirs = twins(kind, 12, units, 2, bidirectional=True, device="cuda")
    x, hx = draw_input(packed), draw_state(ours, 9)
    assert_same(results(ours, x, hx), results(theirs, x, hx))


@pytest.mark.parametrize("kind", ["tanh", "gru", "lstm"])
def test_autocast_gives_cudnns_types_and_values(kind):
    ours, theirs = twins(kind, 12, 64, 2, device="cuda")
    x = draw_input(False)
    with torch.autocast("cuda", torch.float16):
        (outputs, gradients), want = results(ours, x), results(theirs, x)
    assert_same(outputs, want[0], roundings=8)
    assert_same(gradients, want[1], roundings=8 * 2**13)  # float16's, counted in float32's.


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_a_captured_training_step_replays_on_new_input(gpu, kind, packed):
    ours, theirs = twins(kind, 12, 40, 2, device="cuda")
    x = draw_input(packed)

    def train(module):
        outputs = module(x)
        gradients = torch.autograd.grad(loss_of(outputs), [*module.parameters()])
        return [tensor.detach() for tensor in tensors([outputs, gradients])]

    replay, got = gpu.library.capture(lambda: train(ours))
    x.data.mul_(-0.5)
    replay()
    assert_same(got, train(theirs))


def test_a_captured_module_draws_new_masks_at_each_replay(gpu):
    module, _ = twins("lstm", 12, 40, 2, dropout=0.5, device="cuda")
    x = draw_input(False)
    replay, y = gpu.library.capture(lambda: module(x)[0].detach())
    replay()
    first = y.clone()
    replay()
    assert not y.equal(first)
