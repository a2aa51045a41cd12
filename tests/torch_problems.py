"""Twin modules from fastrnn.torch and torch.nn, and the comparison of all that they compute."""

import types
import weakref

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence

import fastrnn.torch
from fastrnn.torch import _kernels
from problems import named, torch_module

# torch.nn's own remark on one of its slower paths.
quiet = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported")

HAS_TORCHSCRIPT = hasattr(torch.jit, "script")
torchscript = pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this PyTorch has no TorchScript")


def twins(kind, *arguments, recurrent_dropout=0.0, checkpoint=None, **options):
    """Ours and theirs, from the same seed. Only ours gets the two added options."""
    added = {"recurrent_dropout": recurrent_dropout, "checkpoint": checkpoint}
    torch.manual_seed(0)
    ours = torch_module(
        types.SimpleNamespace(nn=fastrnn.torch), kind, *arguments, **options, **added
    )
    torch.manual_seed(0)
    return ours, torch_module(torch, kind, *arguments, **options)


def draw_state(module, *batch):
    def draw(units):
        layers = module.num_layers * (1 + module.bidirectional)
        return torch.randn(layers, *batch, units).to(module.weight_ih_l0)

    h = draw(module.proj_size or module.hidden_size)
    return (h, draw(module.hidden_size)) if module.mode == "LSTM" else h


def tensors(tree):
    return list(named(tree=tree).values())


def loss_of(outputs):
    """A sum in which each element of each output has a weight of its own."""
    total = 0
    for output in tensors(outputs):
        if output.is_floating_point():
            weights = torch.arange(output.numel(), device=output.device).cos()
            total = total + (output * weights.reshape(output.shape)).sum()
    return total


def results(module, x, hx=None, *, call=None, **options):
    """The outputs, and the gradients of x, the state and the parameters. Dropout is seeded."""

    def leaf(tensor):
        return tensor.detach().requires_grad_()

    x = x._replace(data=leaf(x.data)) if isinstance(x, PackedSequence) else leaf(x)
    if hx is not None:
        hx = tuple(map(leaf, hx)) if isinstance(hx, tuple) else leaf(hx)
    torch.manual_seed(1)
    outputs = (module if call is None else call)(x, hx, **options)
    leaves = [leaf for leaf in (*tensors([x, hx]), *module.parameters()) if leaf.requires_grad]
    return outputs, torch.autograd.grad(loss_of(outputs), leaves)


def assert_same(got, want, roundings=64):
    """The same nesting, shapes and types, and values within roundings of each tensor's largest."""
    got, want = named(result=got), named(result=want)
    assert got.keys() == want.keys()
    for name, tensor in want.items():
        bound = 0
        if tensor.is_floating_point() and tensor.numel():
            bound = roundings * torch.finfo(tensor.dtype).eps * max(tensor.abs().max().item(), 1)
        torch.testing.assert_close(
            got[name], tensor, rtol=0, atol=bound, msg=lambda text, name=name: f"{name}: {text}"
        )


def watch_tapes(monkeypatch):
    """A list that gains a weak reference for each tape that is made."""
    made, forward = [], _kernels.forward

    def watch(*arguments):
        outputs, tape = forward(*arguments)
        made.extend([weakref.ref(tape)] if tape else [])
        return outputs, tape

    monkeypatch.setattr(_kernels, "forward", watch)
    return made


class Tagger(torch.nn.Module):
    """A recurrent module between other operations."""

    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn
        width = (1 + rnn.bidirectional) * (rnn.proj_size or rnn.hidden_size)
        self.head = torch.nn.Linear(width, 2)

    def forward(self, x, hx=None, lengths=None):
        y, state = self.rnn(2 * x, hx, lengths=lengths)
        return self.head(y), state


def cell_twins(kind, *arguments, **options):
    """Our cell and torch.nn's, from the same seed."""
    name = {"gru": "GRUCell", "lstm": "LSTMCell"}.get(kind, "RNNCell")
    if name == "RNNCell":
        options["nonlinearity"] = kind
    cells = []
    for library in fastrnn.torch, torch.nn:
        torch.manual_seed(0)
        cells.append(getattr(library, name)(*arguments, **options))
    return cells
