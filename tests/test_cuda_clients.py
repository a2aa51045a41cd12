"""`Stream` and the PyTorch modules on the GPU's kernels. test_checkpoint.py does `checkpoint`."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch.nn.utils.rnn import pack_padded_sequence

import fastrnn
from fastrnn._chunks import sizes
from problems import KINDS, TORCH_KINDS, assert_close, make_problem, named, random_cell
from torch_problems import assert_same, draw_state, quiet, results, twins

pytestmark = quiet


def on_cpu(tree):
    return [tensor.cpu() for tensor in named(tree=tree).values()]


def test_a_stream_gives_what_one_call_would(gpu):
    layers = [random_cell(kind, 5 + i, 6 + i, seed=i) for i, kind in enumerate(KINDS)]
    problem = make_problem(layers, 6, 3, reset=np.arange(6)[:, None] == [-1, 4, -1])
    moved, exact = gpu.move(problem), problem.exact()
    stream, x = fastrnn.Stream(moved.layers, 3, moved.options["state"]), moved.x
    for array in fastrnn.parameters(moved.layers):
        array.zero_()  # The stream has its own.
    pieces = [stream.step(x[0])[None], stream.run(x[1:4]), stream.run(x[:0])]
    stream.reset([1])
    got = gpu.fetch(named(y=torch.cat([*pieces, stream.run(x[4:])]), state=stream.state))
    assert_close(got, {name: exact[name] for name in got})


@pytest.mark.parametrize("form", ["padded", "batch_first", "unbatched", "packed"])
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_the_modules_match_torch_nn(gpu, kind, form):
    ours, theirs = twins(kind, 4, 7, 2, bidirectional=True, batch_first=form == "batch_first")
    x = torch.randn(*{"batch_first": (3, 5), "unbatched": (5,)}.get(form, (5, 3)), 4)
    hx = draw_state(ours) if form == "unbatched" else draw_state(ours, 3)
    if form == "packed":
        x = pack_padded_sequence(x, [2, 5, 3], enforce_sorted=False)
    want = results(theirs, x, hx)
    hx = tuple(part.to(gpu.place) for part in hx) if isinstance(hx, tuple) else hx.to(gpu.place)
    assert_same(on_cpu(results(ours.to(gpu.place), x.to(gpu.place), hx)), on_cpu(want))


@pytest.mark.parametrize("checkpoint", [None, 2])
@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_what_the_modules_add_matches_the_cpu(gpu, monkeypatch, kind, checkpoint):
    monkeypatch.setattr(sizes, "least_steps", lambda *_: 1)
    # Each device's generator would draw its own seed.
    monkeypatch.setattr(
        torch, "randint", lambda _, size, device: torch.full(size, 5, device=device)
    )
    added = {"dropout": 0.3, "recurrent_dropout": 0.2, "checkpoint": checkpoint}
    module, _ = twins(kind, 4, 7, 2, bidirectional=True, **added)
    x, steps = (
        torch.randn(5, 3, 4),
        {"lengths": torch.tensor([5, 0, 3]), "reset": torch.rand(5, 3) < 0.3},
    )
    with monkeypatch.context() as on_host:
        gpu.leave_tensors_to_the_cpu(on_host)
        want = results(module, x, **steps)
    steps = {name: tensor.to(gpu.place) for name, tensor in steps.items()}
    assert_same(on_cpu(results(module.to(gpu.place), x.to(gpu.place), **steps)), on_cpu(want))
