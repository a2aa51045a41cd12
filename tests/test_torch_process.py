"""fastrnn.torch among processes and threads."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("torch")

import torch

from problems import run_python
from torch_problems import assert_same, twins

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc and Linux's lo")

RANK = """
    import torch, torch.distributed as dist, fastrnn.torch

    dist.init_process_group("gloo", "file://{folder}/store", rank={rank}, world_size=2)
    weights, x, lengths = torch.load("{folder}/problem")
    rnn = fastrnn.torch.LSTM(3, 4, 2, batch_first=True, bidirectional=True)
    rnn.load_state_dict(weights)
    model = torch.nn.parallel.DistributedDataParallel(rnn)
    for _ in range(2):  # The second step uses the buckets that the first one ordered.
        model.zero_grad()
        model(x[{rank}::2], lengths=lengths[{rank}::2])[0].square().mean().backward()
    torch.save([weight.grad for weight in rnn.parameters()], "{folder}/gradients{rank}")
    dist.barrier()  # Gloo's threads abort the process if they still hold a step's work at exit.
    del model
    dist.destroy_process_group()
"""


def test_two_processes_give_the_gradients_of_one(tmp_path):
    ours, _ = twins("lstm", 3, 4, 2, batch_first=True, bidirectional=True)
    x, lengths = torch.randn(6, 5, 3), torch.tensor([5, 0, 2, 4, 5, 1])
    torch.save((ours.state_dict(), x, lengths), tmp_path / "problem")
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}

    def run_rank(rank):
        run_python(RANK.format(folder=tmp_path, rank=rank), env=loopback)
        return torch.load(tmp_path / f"gradients{rank}")

    with ThreadPoolExecutor(2) as pool:
        got = list(pool.map(run_rank, range(2)))
    loss = ours(x, lengths=lengths)[0].square().mean()
    assert_same(got, [torch.autograd.grad(loss, [*ours.parameters()])] * 2)


@pytest.mark.parametrize("imports", ["torch, fastrnn", "fastrnn, torch"])
def test_pytorch_and_fastrnn_share_one_thread_pool(imports):
    script = f"""
        import os, {imports}, fastrnn.torch

        def threads():
            return set(os.listdir("/proc/self/task"))

        torch.set_num_threads(2)
        assert fastrnn.get_num_threads() == 2
        rnn, x = fastrnn.torch.GRU(64, 64), torch.empty(50, 64, 64)
        x.numpy().fill(1)
        before = threads()
        y = rnn(x)[0]
        ours = threads()
        assert ours > before
        y.tanh().sum().backward()
        assert threads() == ours
        torch.set_num_threads(1)
        assert fastrnn.get_num_threads() == 1
    """
    run_python(script)


def test_importing_and_eager_training_leave_the_compiler_unloaded():
    script = """
        import sys, torch, fastrnn.torch

        rnn, x = fastrnn.torch.accelerate(torch.nn.GRU(3, 4)), torch.randn(5, 2, 3)
        rnn(x)[0].sum().backward()
        assert not {"torch._dynamo", "torch.utils.flop_counter"} & sys.modules.keys()

        torch.testing.assert_close(torch.compile(rnn, fullgraph=True, backend="eager")(x), rnn(x))
        from torch.utils.flop_counter import FlopCounterMode
        with FlopCounterMode(display=False) as counter:
            rnn(x)
        assert counter.get_total_flops() == 2 * 10 * 12 * 7
    """
    run_python(script)


@pytest.mark.parametrize("kept", [[], ["_len_torch_dispatch_stack", "_current_level"]])
def test_eager_use_needs_no_private_name(kept):
    """Without the two that may be kept, every call takes the operator or the composed version."""
    script = f"""
        import importlib.util, pathlib, re, torch
        from operator import attrgetter

        folder = pathlib.Path(importlib.util.find_spec("fastrnn").origin).parent
        source = (folder / "torch" / "_internals.py").read_text()
        names = re.findall(r'(?:_private|_holder_of)\\(\\s*"(.*?)"', source)
        assert len(names) > 10
        hidden = []
        for name in names:
            path, _, last = name.rpartition(".")
            holder = attrgetter(path)(torch)
            if last in getattr(holder, "__dict__", ()) and last not in {kept}:
                hidden.append((holder, last, getattr(holder, last)))
                delattr(holder, last)
        import fastrnn.torch
        for each in hidden:  # PyTorch itself needs them.
            setattr(*each)

        for kind, x in ("LSTM", torch.randn(5, 2, 3)), ("GRUCell", torch.randn(2, 3)):
            gradients = []
            for library in torch.nn, fastrnn.torch:
                torch.manual_seed(0)
                rnn = getattr(library, kind)(3, 4)
                rnn(x)[0].sum().backward()
                gradients.append([weight.grad for weight in rnn.parameters()])
            torch.testing.assert_close(*gradients)
    """
    run_python(script)
