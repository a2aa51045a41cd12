"""Peak memory, measured in a fresh process."""

import sys

import pytest

from problems import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PRELUDE = """
import re, numpy as np, fastrnn
from fastrnn import GRU, LSTM, Bidirectional, Elman

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.parametrize(
    ("shape", "layers", "threads"),
    [
        ((128, 1024, 256), "Elman.random(256, 256)", 2),
        ((128, 1024, 256), "Elman.random(256, 256)", 16),
        ((128, 128, 1024), "Elman.random(1024, 1024)", 2),
        ((1000, 4096, 1), "Elman.random(1, 6)", 2),
        ((100, 1024, 40), "[Elman.random(n, 128) for n in (40, 128, 128)]", 2),
        (
            (200, 512, 80),
            "[Bidirectional(Elman.random(n, 128), Elman.random(n, 128)) for n in (80, 256, 256)]",
            2,
        ),
    ],
)
def test_training_needs_one_x_two_weights_and_the_states(shape, layers, threads):
    script = f"""
fastrnn.set_num_threads({threads})
layers, x = {layers}, np.ones({shape}, np.float32)
weights = fastrnn.parameters(layers)
dy = np.ones((*x.shape[:2], fastrnn.forward(x[0], layers).y.shape[-1]), np.float32)
before = peak()
out = fastrnn.forward(x, layers)
grads = fastrnn.backward(out, dy)

weight_bytes = sum(array.nbytes for array in weights)
state_bytes = sum(array.nbytes for array in weights[2::4]) * x.shape[1]
results = out.y.nbytes + out.last.nbytes + grads.x.nbytes + weight_bytes + 2 * state_bytes
print((peak() - before - results) / (x.nbytes + 2 * weight_bytes + len(x) * state_bytes))
"""
    assert 0.5 < float(run_python(PRELUDE + script)) <= 1.25


def test_memory_kept_for_reuse_does_not_add_up():
    script = """
layer, x = Elman.random(1, 16), np.ones((2000, 1000, 1), np.float32)
size = fastrnn.forward(x, layer, save=False).y.nbytes
before = peak()
for steps in [100, 150, 250, 400, 600, 900, 1300, 2000] * 2:
    fastrnn.forward(x[:steps], layer, save=False)
print((peak() - before) / size)
"""
    assert float(run_python(PRELUDE + script)) < 0.5


def test_results_take_their_own_size_and_give_it_back():
    script = """
def in_use():
    status = open("/proc/self/smaps_rollup").read()
    rss, lazy = (int(re.search(rf"{name}:\\s*(\\d+)", status)[1]) for name in ("Rss", "LazyFree"))
    return 1024 * (rss - lazy)

layer, x, before = Elman.random(1, 16), np.ones((130, 256, 1), np.float32), in_use()
results = [fastrnn.forward(x, layer, save=False).y for _ in range(150)]
size, held = sum(y.nbytes for y in results), in_use() - before
del results
print(held / size, (in_use() - before) / size)
"""
    held, kept = map(float, run_python(PRELUDE + script).split())
    assert 0.9 < held < 1.1
    assert kept < 0.2


def test_a_freed_result_leaves_room_under_a_limit_on_address_space():
    script = """
import resource
fastrnn.set_num_threads(1)
layer, x = Elman.random(1, 16), np.ones((6400, 1024, 1), np.float32)
used = 1024 * int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_AS, (used + (600 << 20),) * 2)
size = fastrnn.forward(x, layer, save=False).y.nbytes
print(size >> 20, np.empty(400 << 20, np.uint8).nbytes >> 20)
"""
    assert run_python(PRELUDE + script) == "400 400\n"


def test_checkpointed_training_keeps_x_and_the_checkpoints():
    """The plain call would keep 75 kB for each step."""
    script = """
fastrnn.set_num_threads(2)
layers = [LSTM.random(n, 128) for n in (16, 128, 128)]
x, before = np.ones((4000, 8, 16), np.float32), peak()
out = fastrnn.forward(x, layers, sequences=False, checkpoint=256)
grads = fastrnn.backward(out, dlast=out.last)
kept = x.nbytes + len(x) / 256 * 6 * out.last.nbytes
print(peak() - before - grads.x.nbytes - kept)
"""
    kept_at_100_000_steps = 60.8e6
    assert float(run_python(PRELUDE + script)) + kept_at_100_000_steps < 100e6


def test_a_checkpointed_bidirectional_stack_keeps_the_rows_between_levels():
    script = """
fastrnn.set_num_threads(2)
layers = [Bidirectional(LSTM.random(n, 16), LSTM.random(n, 16)) for n in (1, 32, 32)]
x, before = np.ones((8000, 32, 1), np.float32), peak()
out = fastrnn.forward(x, layers, sequences=False, checkpoint=100)
after_forward = peak()
fastrnn.backward(out, dlast=out.last)
print((after_forward - before) / (32 * x.nbytes), (peak() - before) / (32 * x.nbytes))
"""
    forward, both = map(float, run_python(PRELUDE + script).split())
    assert 2 < forward < 2.5
    assert both < 4.8  # And the gradients of one level's input and output.


TENSORS = """
import torch
layers = fastrnn.map_arrays(lambda array: torch.from_numpy(array).bfloat16(), layers)
x = torch.ones((32_000, 16, 32), dtype=torch.bfloat16)
fastrnn.forward(x[:100], layers)  # Loads PyTorch's code.
"""
FLAGS = """
x, layers = np.ones((8000, 1000, 1), np.float32), Elman.random(1, 2)
options = {"mask": np.ones(x.shape[:2], np.float16), "reset": np.zeros(x.shape[:2], bool)}
options["reset"][::20] = True
"""
INFERENCE = {
    "in place": "x = mapped(np.float32)",
    "float64": "x = mapped(float)",
    "integers": "x = mapped(np.int16)",
    "swapped bytes": "x = mapped('>f4')",
    "strided": "x = mapped(np.float32)[..., ::-1]",
    "reversed": "x, layers = mapped(float), Elman.random(32, 32, reverse=True)",
    "batch first": "x, options = mapped(float).reshape(16, -1, 32), {'batch_first': True}",
    "float16": "x, layers = mapped(np.float16), fastrnn.map_arrays(np.float16, layers)",
    "bfloat16": TENSORS,
    "flags": FLAGS,
}


@pytest.mark.parametrize("case", INFERENCE)
def test_inference_needs_little_besides_x_and_y(case, tmp_path):
    """In one piece, each case but the first would need 64 MB or more."""
    if case == "bfloat16":
        pytest.importorskip("torch")
    script = f"""
def mapped(dtype):
    array = np.memmap("x", dtype, "w+", shape=(32_000, 16, 32))
    array[:] = 1  # Its pages now count as resident.
    return array

fastrnn.set_num_threads(2)
layers, options = [GRU.random(32, 8), Elman.random(8, 32)], {{}}
{INFERENCE[case]}
before = peak()
for sequences in (False, True):
    y = fastrnn.forward(x, layers, save=False, sequences=sequences, **options).y
    print(peak() - before - (y.nbytes if sequences else 0))
"""
    without_y, with_y = map(int, run_python(PRELUDE + script, cwd=tmp_path).split())
    (tmp_path / "x").unlink(missing_ok=True)
    assert without_y < 24e6
    assert with_y < 24e6


LOOPS = {
    "forward": "fastrnn.forward(x, layer)",
    "forward in float16": "fastrnn.forward(x, halves)",
    "forward on transposed weights": "fastrnn.forward(x, columns)",
    "forward with checkpoints": "fastrnn.forward(x, layer, checkpoint=8)",
    "forward on prepared weights": "fastrnn.forward(x, model)",
    "streams": "fastrnn.Stream(model)",
    "module": "module(tensor)",
    "module with checkpoints": "checkpointed(tensor)",
    "module in bfloat16": "narrow(tensor.bfloat16())",
    "module under autocast": "torch.autocast('cpu')(narrow)(tensor)",
    "cell": "cell(tensor[0])",
    "operator": "module(tensor.as_subclass(Tagged))",
}


def test_a_loop_of_steps_keeps_no_copy_of_the_weights_for_each(torch):
    script = f"""
import torch, fastrnn.torch
class Tagged(torch.Tensor): pass
layer, x, tensor = LSTM.random(256, 256), np.ones((1, 1, 256), np.float32), torch.ones(1, 1, 256)
halves, model = fastrnn.map_arrays(np.float16, layer), fastrnn.prepare(layer)
columns = fastrnn.map_arrays(np.asfortranarray, layer)
module, cell = fastrnn.torch.LSTM(256, 256), fastrnn.torch.LSTMCell(256, 256)
checkpointed = fastrnn.torch.LSTM(256, 256, checkpoint=8)
narrow, kept = fastrnn.torch.LSTM(256, 256).bfloat16(), []
for call in {[*LOOPS.values()]}:
    kept.append(eval(call))
    before = peak()
    kept += [eval(call) for _ in range(100)]
    print((peak() - before) / (2 * layer.w_hh.nbytes))
"""
    copies = dict(zip(LOOPS, map(float, run_python(PRELUDE + script).split()), strict=True))
    assert max(copies.values()) < 10, copies
