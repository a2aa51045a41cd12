"""The files that PyTorch's two exporters write, against the modules that they came from."""

import copy

import numpy as np
import pytest

from fastrnn import from_onnx
from imported import B, H, I, T, assert_computes, normal
from problems import torch_module

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxscript")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:Convert"
)

X = normal(T, B, I)
SCRIPT = {"dynamo": False}
DYNAMO = {"dynamo": True, "verbose": False}
SCRIPT_AXES = SCRIPT | {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows", 1: "columns"}}}
DYNAMO_AXES = DYNAMO | {"dynamic_shapes": (({0: "rows", 1: "columns"},),)}
DYNAMO_BATCH = DYNAMO | {"dynamic_shapes": (({1: "batch"},),)}
DEEP = {"num_layers": 2, "bidirectional": True}


class Model(nn.Module):
    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.run(self, *inputs)


@pytest.fixture
def export(tmp_path):
    torch.manual_seed(0)

    def write(model, options, *inputs):
        path = tmp_path / "model.onnx"
        inputs = tuple(map(torch.as_tensor, inputs or [X]))
        torch.onnx.export(model.eval(), inputs, path, **options)
        return path

    return write


def assert_same(layers, *modules):
    """At other sizes than the export had."""
    x = normal(T + 2, B + 1, modules[0].input_size)
    y = torch.from_numpy(x)
    for module in modules:
        y = module(y)[0].detach()
    assert_computes(layers, x, y, batch_first=modules[0].batch_first)


@pytest.mark.parametrize(
    ("kind", "options", "exporter"),
    [
        *[(kind, DEEP, SCRIPT) for kind in ("tanh", "relu", "gru", "lstm")],
        ("gru", DEEP | {"batch_first": True}, SCRIPT_AXES | {"do_constant_folding": False}),
        ("lstm", {"num_layers": 3, "bias": False, "dropout": 0.5}, SCRIPT_AXES),
        ("lstm", {"num_layers": 2}, SCRIPT | {"opset_version": 8, "do_constant_folding": False}),
        ("gru", DEEP, SCRIPT | {"keep_initializers_as_inputs": True}),
        ("lstm", DEEP | {"batch_first": True}, DYNAMO_AXES),
        ("gru", DEEP, DYNAMO_BATCH | {"optimize": False}),
        ("tanh", DEEP | {"batch_first": True}, DYNAMO),
        ("relu", {"num_layers": 2, "bias": False}, DYNAMO),
        ("tanh", DEEP, DYNAMO_BATCH | {"optimize": False}),
    ],
)
def test_modules(export, kind, options, exporter):
    rnn = torch_module(torch, kind, I, H, **options)
    assert_same(from_onnx(export(Model(lambda m, x: m.rnn(x), rnn=rnn), exporter)), rnn)


@pytest.mark.parametrize("exporter", [SCRIPT_AXES, DYNAMO], ids=["script", "dynamo"])
def test_a_mixed_stack_between_an_embedding_and_a_linear_layer(export, exporter):
    """The LSTM is too large for dynamo's constant folding, and goes to an external file."""
    stack = nn.ModuleList(
        [
            nn.LSTM(I, 64, batch_first=True),
            nn.GRU(64, H, batch_first=True, bidirectional=True),
            nn.RNN(2 * H, H, batch_first=True, bidirectional=True),
        ]
    )

    def classify(m, tokens):
        x = m.embed(tokens)
        for rnn in m.stack:
            x, h = rnn(x)
        return m.head(torch.cat([h[0], h[1]], 1))

    model = Model(classify, embed=nn.Embedding(9, I), stack=stack, head=nn.Linear(2 * H, 2))
    assert_same(from_onnx(export(model, exporter, np.zeros((B, T), int))), *stack)


def test_packed_sequences_and_given_states(export):
    def run(m, x, lengths, h, c):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(m.rnn(packed, (h, c))[0])[0]

    rnn, state = nn.LSTM(I, H, **DEEP), normal(4, B, H)
    assert_same(from_onnx(export(Model(run, rnn=rnn), SCRIPT, X, [3, T], state, -state)), rnn)


def test_weight_norm(export):
    rnn = nn.utils.parametrizations.weight_norm(nn.GRU(I, H), "weight_hh_l0")
    rnn.parametrizations.weight_hh_l0.original0.data.normal_()
    options = SCRIPT | {"do_constant_folding": False}
    assert_same(from_onnx(export(Model(lambda m, x: m.rnn(x), rnn=rnn), options)), rnn)


@pytest.mark.parametrize(
    ("kind", "exporter"), [("gru", SCRIPT_AXES), ("gru", DYNAMO_BATCH), ("tanh", DYNAMO)]
)
def test_a_learned_initial_state_is_refused(export, kind, exporter):
    model = Model(
        lambda m, x: m.rnn(x, m.h.expand(1, x.shape[1], H).contiguous()),
        rnn=torch_module(torch, kind, I, H),
        h=nn.Parameter(torch.randn(H)),
    )
    with pytest.raises(ValueError, match="non-zero constant initial state"):
        from_onnx(export(model, exporter))


def test_a_projection_that_the_exporter_lost_is_refused(export):
    model = Model(lambda m, x: m.rnn(x), rnn=nn.LSTM(I, H, proj_size=2))
    with pytest.raises(ValueError, match="proj_size"):
        from_onnx(export(model, DYNAMO))


@pytest.mark.parametrize(("cell", "exporter"), [(nn.RNNCell, DYNAMO), (nn.GRUCell, SCRIPT)])
def test_a_cell_in_a_loop_is_not_dropped_unasked(export, cell, exporter):
    model = Model(
        lambda m, x: m.cell(m.rnn(x)[0][-1], m.rnn(x)[1][0]), rnn=nn.GRU(I, H), cell=cell(H, H)
    )
    with pytest.raises(ValueError, match="written out as single operators"):
        from_onnx(export(model, exporter))


@pytest.mark.parametrize(
    ("kind", "exporter"), [("lstm", SCRIPT_AXES), ("gru", DYNAMO_BATCH), ("tanh", DYNAMO)]
)
def test_flipped_input(export, kind, exporter):
    rnn = torch_module(torch, kind, I, H, 2)
    model = Model(lambda m, x: m.rnn(x.flip(0))[0].flip(0), rnn=rnn)
    assert_computes(from_onnx(export(model, exporter)), X, model(torch.from_numpy(X)).detach())


def test_no_changed_step_passes_for_an_unrolled_layer(export):
    rnn = nn.RNN(I, H, **DEEP)
    model = onnx.load(export(Model(lambda m, x: m.rnn(x)[0], rnn=rnn), DYNAMO, X[:3]))
    nodes = model.graph.node
    assert len(from_onnx(model)) == 2

    def changes(node):
        """Another operator, order of steps, row of the input or recurrent matrix."""
        if node.op_type == "Tanh":
            yield "Relu", node.input
        if node.op_type == "Add":
            yield "Sub", node.input
        if node in concats[:3]:  # The others come after the chain.
            yield "Concat", node.input[::-1]
        if node.op_type == "Squeeze" and node.input[0] != first_row:
            yield "Squeeze", [first_row, *node.input[1:]]
        if node.op_type == "MatMul" and node.input[0].startswith("tanh"):
            yield "MatMul", [node.input[0], next(m for m in matrices if m != node.input[1])]

    concats = [node for node in nodes if node.op_type == "Concat"]
    first_row = next(node.input[0] for node in nodes if node.op_type == "Squeeze")
    matrices = [tensor.name for tensor in model.graph.initializer if tensor.dims == [H, H]]
    cases = [(index, *change) for index, node in enumerate(nodes) for change in changes(node)]
    assert len({operator for _, operator, _ in cases}) == 5
    for index, operator, inputs in cases:
        changed = copy.deepcopy(model)
        changed.graph.node[index].op_type, changed.graph.node[index].input[:] = operator, inputs
        with pytest.raises(ValueError, match=r"chains|single operators"):
            from_onnx(changed)


def test_an_encoder_and_a_decoder(export):
    encoder, decoder = nn.LSTM(I, H, 2), nn.LSTM(I, H, 2)
    model = Model(lambda m, x: m.decoder(x, m.encoder(x)[1]), encoder=encoder, decoder=decoder)
    path = export(model, SCRIPT)
    with pytest.raises(ValueError, match="'/encoder/LSTM' -> '/encoder/LSTM_1'\n  '/decoder/LSTM'"):
        from_onnx(path)
    assert_same(from_onnx(path, "/encoder/LSTM"), encoder)
    assert_same(from_onnx(str(path), "/decoder/LSTM"), decoder)
