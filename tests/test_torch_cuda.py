"""What PyTorch asks of the tensors that come back from the GPU's kernels."""

import pytest

pytest.importorskip("torch")

import torch

from fastrnn._chunks import sizes
from torch_problems import assert_same, draw_state, results, tensors, twins


@pytest.fixture
def place(gpu, monkeypatch):
    monkeypatch.setattr(sizes, "least_steps", lambda *_: 1)
    return gpu.place


@pytest.mark.parametrize("checkpoint", [None, 2])
def test_outputs_may_be_changed_in_place_and_compiled(place, checkpoint):
    ours, _ = twins("lstm", 3, 4, batch_first=True, checkpoint=checkpoint)
    x, hx = torch.randn(2, 5, 3).to(place), draw_state(ours.to(place), 2)

    def doubled(x, hx):
        return [output.mul_(2) for output in tensors(ours(x, hx))]

    want = results(ours, x, hx, call=lambda x, hx: [2 * output for output in tensors(ours(x, hx))])
    torch.compiler.reset()
    for call in (doubled, torch.compile(doubled, fullgraph=True, backend="aot_eager")):
        assert_same(results(ours, x, hx, call=call), want, 0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_come_back_as_they_went_in(place, dtype):
    ours, theirs = twins("gru", 3, 4, 2, dtype=dtype)
    x, hx = torch.randn(5, 2, 3, dtype=dtype), draw_state(ours, 2)
    got = tensors(results(ours.to(place), x.to(place), hx.to(place)))
    want = tensors(results(theirs.float(), x.float(), hx.float()))
    assert_same([tensor.cpu() for tensor in got], [tensor.to(dtype) for tensor in want], 4)
