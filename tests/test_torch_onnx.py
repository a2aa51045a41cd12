"""fastrnn.torch through both ONNX exporters, and then in ONNX Runtime."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("onnxscript")
pytest.importorskip("onnxruntime")

import onnx
import onnxruntime
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from torch_problems import Tagger, assert_same, draw_state, tensors, twins

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters have much to say.


def export(model, path, dynamo, x, hx=None, lengths=None):
    """Returns the model's node types, and a function that runs it. T and B are left open."""
    x_axes = dict(enumerate("BT" if model.rnn.batch_first else "TB"))
    state_axes = hx if hx is None else ({1: "B"}, {1: "B"}) if isinstance(hx, tuple) else {1: "B"}
    axes = x_axes, state_axes, None if lengths is None else {0: "B"}
    names = [f"input{index}" for index, _ in enumerate(tensors([x, hx, lengths]))]
    dynamic = {"dynamic_shapes": axes}
    if not dynamo:
        dynamic = {"dynamic_axes": dict(zip(names, tensors(axes), strict=True))}
    torch.onnx.export(
        model, (x, hx, lengths), path, input_names=names, dynamo=dynamo, verbose=False, **dynamic
    )
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)

    def run(*arguments):
        feeds = {name: t.numpy() for name, t in zip(names, tensors(arguments), strict=True)}
        return [*map(torch.from_numpy, session.run(None, feeds))]

    return [node.op_type for node in onnx.load(path).graph.node], run


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    ("kind", "node", "options", "given"),
    [
        ("tanh", "RNN", {"bias": False}, ""),
        ("relu", "RNN", {"bidirectional": True}, "lengths"),
        ("gru", "GRU", {"batch_first": True, "dropout": 0.5}, "state"),
        ("lstm", "LSTM", {"batch_first": True, "bidirectional": True}, "state lengths"),
    ],
)
def test_each_level_is_one_standard_node(kind, node, options, given, dynamo, tmp_path):
    model = Tagger(twins(kind, 3, 4, 2, **options)[0]).eval()

    def draw(steps, batch):
        x = torch.randn(*((batch, steps) if model.rnn.batch_first else (steps, batch)), 3)
        hx = draw_state(model.rnn, batch) if "state" in given else None
        return x, hx, torch.arange(batch) * 2 % steps if "lengths" in given else None

    nodes, run = export(model, tmp_path / "model.onnx", dynamo, *draw(7, 5))
    assert nodes.count(node) == 2
    for arguments in (draw(20, 6), draw(2, 1)):
        assert_same(run(*arguments), tensors(model(*arguments)))


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_module_can_be_exported_alone(dynamo, tmp_path):
    ours, _ = twins("gru", 3, 4)
    x, path = torch.randn(5, 2, 3), tmp_path / "model.onnx"
    torch.onnx.export(ours.eval(), (x,), path, input_names=["x"], dynamo=dynamo, verbose=False)
    outputs = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    assert_same([*map(torch.from_numpy, outputs)], ours(x))


@pytest.mark.parametrize("kind", ["tanh", "lstm"])
def test_an_exported_program_can_be_exported_further(kind, tmp_path):
    ours, theirs = twins(kind, 3, 4, 2, bidirectional=True, batch_first=True)
    axes = [{0: torch.export.Dim("B"), 1: torch.export.Dim("T")}]
    program = torch.export.export(ours.eval(), (torch.randn(5, 2, 3),), dynamic_shapes=axes)
    torch.onnx.export(program, f=tmp_path / "model.onnx", input_names=["x"], verbose=False)
    x = torch.randn(3, 9, 3)
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x.numpy()})
    assert_same([*map(torch.from_numpy, outputs)], tensors(theirs(x)))


class Packing(Tagger):
    def forward(self, x, hx, lengths):
        y, state = self.rnn(pack_padded_sequence(x, lengths), hx)
        return pad_packed_sequence(y)[0], state


def test_the_tracing_exporter_still_folds_packing(tmp_path):
    model = Packing(twins("gru", 3, 4)[0])
    example = torch.randn(5, 2, 3), draw_state(model.rnn, 2), torch.tensor([5, 3])
    nodes, run = export(model, tmp_path / "model.onnx", False, *example)
    assert nodes.count("GRU") == 1
    arguments = torch.randn(7, 3, 3), draw_state(model.rnn, 3), torch.tensor([7, 4, 1])
    assert_same(run(*arguments), tensors(model(*arguments)))


class Masking(Tagger):
    def forward(self, x, hx, lengths):
        return self.rnn(x, mask=x[..., 0] > 0)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    ("wrap", "kind", "name"), [(Tagger, "lstm_projected", "proj_size"), (Masking, "gru", "mask")]
)
def test_what_onnx_lacks_is_refused(wrap, kind, name, dynamo, tmp_path):
    with pytest.raises(RuntimeError, match=f"ONNX's recurrent nodes have no {name}"):
        export(wrap(twins(kind, 3, 4)[0]), tmp_path / "model.onnx", dynamo, torch.randn(5, 2, 3))
