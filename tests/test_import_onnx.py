"""Graphs built by hand, against ONNX Runtime. PyTorch's own files have a test module of theirs."""

import numpy as np
import pytest

from fastrnn import from_onnx
from imported import B, H, I, T, assert_computes, normal, types_of
from onnx_models import Model, X, onnx


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "options"),
    [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {"input_forget": 0})],
)
def test_nodes_with_lengths_and_states(operator, options, direction):
    model, count = Model(), 1 + (direction == "bidirectional")
    parts = "hc" if operator == "LSTM" else "h"
    states = {part: model.input(part, normal(count, B, H, seed=ord(part))) for part in parts}
    lengths = model.input("lengths", np.int32([3, T]))
    y = model.recurrent(
        operator, name="a", direction=direction, lengths=lengths, **states, **options
    )
    finals = model.run(*(f"a:{part}" for part in parts))
    h = model.feed["h"]
    state = list(zip(h, model.feed["c"], strict=True) if operator == "LSTM" else h)
    final = [array for direction in zip(*finals, strict=True) for array in direction]
    model.check(y, final=final, state=[state] if count == 2 else state, lengths=[3, T])


@pytest.mark.parametrize(
    ("operator", "options"),
    [
        ("RNN", {"direction": "bidirectional", "activations": ["Relu", "Sigmoid"]}),
        ("RNN", {"activations": ["Affine"], "activation_alpha": [1.0], "activation_beta": [0.0]}),
        ("GRU", {"B": "", "activations": ["Sigmoid", "Tanh"]}),
        ("GRU", {"h": np.zeros((1, B, H), np.float32), "lengths": np.int32([T, T])}),
        ("LSTM", {"P": np.zeros((1, 3 * H), np.float32)}),
    ],
)
def test_options_that_can_be_computed(operator, options):
    model = Model(X.shape)
    model.check(model.recurrent(operator, **options))


@pytest.mark.parametrize(
    ("operator", "options", "message"),
    [
        ("LSTM", {"P": normal(1, 3 * H)}, "the LSTM node 'node0' has peepholes"),
        ("LSTM", {"input_forget": 1}, "input_forget=1"),
        ("GRU", {"clip": 3.0}, "clip=3.0"),
        ("GRU", {"zoneout": 0.5}, "zoneout=0.5"),
        ("GRU", {"direction": "sideways"}, "direction='sideways'"),
        ("GRU", {"activations": ["HardSigmoid", "Tanh"]}, "activations=.*HardSigmoid"),
        ("LSTM", {"activations": ["Sigmoid", "Tanh", "Relu"]}, "activations=.*Relu"),
        ("RNN", {"activations": ["LeakyRelu"]}, "activations=.*LeakyRelu"),
        ("RNN", {"activations": ["Affine"], "activation_alpha": [2.0]}, r"alpha=\[2.0\]"),
        ("RNN", {"activation_beta": [0.5]}, r"activation_beta=\[0.5\]"),
        ("RNN", {"W": "x"}, r"non-constant weights \(W is 'x'\)"),
        ("RNN", {"R": normal(1, H, I)}, r"R of the RNN node 'node0' has shape \[1, 4, 3\]"),
        ("LSTM", {"c": normal(1, B, H)}, r"non-zero constant initial state \(initial_c\)"),
        ("GRU", {"lengths": np.int32([3, T])}, "constant sequence_lens"),
    ],
)
def test_options_that_cannot(operator, options, message):
    model = Model(X.shape)
    model.recurrent(operator, **options)
    model.refused(message)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_types_are_kept(dtype):
    model = Model(dtype=dtype)
    assert types_of(from_onnx(model.proto(model.recurrent()))) == {dtype}


def test_weights_that_the_graph_derives_from_constants():
    model = Model()
    quantized = (normal(1, 3 * H, I) * 30).astype(np.int8)
    model.check(model.recurrent(W=model.node("Mul", model.node("Cast", quantized, to=1), X[0, 0])))


def test_weights_that_are_not_the_same_in_every_run():
    for make in (
        lambda m: m.node("RandomNormal", shape=[1, H, I]),
        lambda m: m.node("Mul", normal(1, H, I), m.node("Cast", m.node("Shape", "x"), to=1)),
    ):
        model = Model()
        model.recurrent("RNN", W=make(model))
        model.refused("non-constant weights")


def test_sizes_too_large_to_follow_are_not_taken_for_constants():
    model = Model()
    steps = model.node("Shape", "x", end=1)
    square = model.node("Mul", steps, steps)
    scale = model.node("Cast", model.node("Mul", square, square), to=onnx.TensorProto.FLOAT)
    model.recurrent("RNN", W=model.node("Mul", normal(1, H, I), scale))
    model.refused("non-constant weights")


def test_batch_first_nodes():
    """ONNX Runtime has no layout=1, so it runs the same weights time first."""
    theirs, ours = Model(), Model(("B", "T", I))
    lower = theirs.joined(theirs.recurrent(direction="bidirectional"))
    y = theirs.joined(theirs.recurrent("LSTM", lower, 2 * H))
    lower = ours.node("Reshape", ours.recurrent(direction="bidirectional", layout=1), [0, 0, -1])
    lower = ours.node("Identity", lower)  # The count of nodes seeds the weights, so it must match.
    top = ours.recurrent("LSTM", lower, 2 * H, layout=1)
    assert_computes(from_onnx(ours.proto(top)), X, *theirs.run(y))


def _swapped(model, value):
    return model.node("Transpose", value, perm=[1, 0, 2])


def _through_a_matrix(model, y):
    """As around a Linear layer: to [T·B, H], and back with sizes taken from the input."""
    sizes = model.node("Concat", model.node("Shape", "x", end=2), [H], axis=0)
    return model.node("Reshape", model.node("Flatten", y, axis=-1), sizes)


@pytest.mark.parametrize(
    "link",
    [
        lambda m, y: m.node("Squeeze", y, [-3]),
        lambda m, y: m.node("Dropout", m.joined(y), np.float32(0.5)),
        lambda m, y: _swapped(m, _swapped(m, m.joined(y))),
        lambda m, y: m.node("Squeeze", m.node("Unsqueeze", y, [0, -1]), [0, 2, 5]),
        _through_a_matrix,
    ],
)
def test_rearrangements_link_nodes(link):
    model = Model()
    model.check(model.recurrent("LSTM", link(model, model.recurrent()), H))


def _sliced(model, y):
    """Each direction as [T, B, H], in tf2onnx's way."""
    return [model.node("Squeeze", model.node("Slice", y, [d], [d + 1], [1]), [1]) for d in (0, 1)]


def _gathered(model, y):
    return [model.node("Gather", y, index, axis=1) for index in (0, -1)]


def _split(model, y):
    model.node("Split", model.joined(y), name="split", outputs="ab", axis=-1)
    return "split:a", "split:b"


@pytest.mark.parametrize("shape", [("T", "B", I), X.shape], ids=str)
@pytest.mark.parametrize("halves", [_sliced, _gathered, _split])
def test_directions_that_are_parted_and_joined_again_link_nodes(halves, shape):
    model = Model(shape)
    lower = model.recurrent("LSTM", direction="bidirectional")
    x = model.node("Concat", *[_swapped(model, half) for half in halves(model, lower)], axis=-1)
    model.check(model.recurrent("GRU", _swapped(model, x), 2 * H, direction="bidirectional"))


def _sizes_swapped(model, y):
    sizes = model.node("Gather", model.node("Shape", "x"), [1, 0])
    return model.node("Reshape", model.joined(y), model.node("Concat", sizes, [-1], axis=0))


@pytest.mark.parametrize("shape", [("T", "B", I), ("?", "?", I), (T, B, I), (B, B, I)], ids=str)
@pytest.mark.parametrize(
    ("link", "reason"),
    [
        (lambda m, y: m.node("Relu", m.joined(y)), "through Relu"),
        (lambda m, y: m.node("Reshape", y, [0, -1, 2 * H]), "Reshape|another order"),
        (lambda m, y: _swapped(m, m.joined(y)), "another order"),
        (lambda m, y: m.joined(m.node("Slice", y, [1], [99], [0])), "through Slice"),
        (lambda m, y: m.joined(m.flipped(y, 2)), "through Slice"),
        (lambda m, y: _swapped(m, m.node("Relu", _swapped(m, m.joined(y)))), "through Relu"),
        (lambda m, y: m.node("Concat", *_sliced(m, y)[::-1], axis=2), "through Concat"),
        (lambda m, y: m.node("Concat", *[_sliced(m, y)[0]] * 2, axis=2), "through Concat"),
        (lambda m, y: m.node("Concat", *_sliced(m, y), axis=0), "another order"),
        (lambda m, y: m.node("Add", *_sliced(m, y)), "through Add"),
        (lambda m, y: _sliced(m, y)[1], "only one direction"),
        (lambda m, y: m.joined(m.node("Gather", y, [1, 0], axis=1)), "through Gather"),
        (lambda m, y: m.node("Dropout", m.joined(y), np.float32(0.5), True), "through Dropout"),
        (lambda m, y: m.node("Identity", m.joined(y), domain="com.microsoft"), "com.microsoft"),
    ],
)
def test_anything_else_parts_them(link, reason, shape):
    model = Model(shape)
    lower = model.recurrent(name="a", direction="bidirectional")
    model.recurrent("LSTM", link(model, lower), 2 * H, name="b")
    model.refused(f"name is None.*\n  'a'\n  'b'\n'b' starts a chain because .*({reason})")
    assert len(from_onnx(model.proto(), "b")) == 1


@pytest.mark.parametrize("shape", [("T", "B", I), ("?", "?", I)], ids=str)
@pytest.mark.parametrize("link", [_sizes_swapped, lambda m, y: m.node("Reshape", y, [T, B, H])])
def test_a_reshape_that_is_right_for_some_sizes_only_parts_them(link, shape):
    model = Model(shape)
    model.recurrent("LSTM", link(model, model.recurrent()), H)
    model.refused("starts a chain")


def test_lengths_and_states_that_one_call_cannot_give_part_them():
    model = Model()
    lower = model.recurrent(lengths=model.input("lengths", np.int32([3, T])))
    model.recurrent("GRU", model.joined(lower), H)
    model.refused("sequence_lens differ")
    model = Model()
    model.recurrent("GRU", model.joined(model.recurrent(name="a")), H, h="a:h")
    model.refused("initial state is computed from a layer below")


def test_a_chain_is_picked_by_any_of_its_nodes():
    model = Model()
    encoder = model.recurrent("GRU", model.joined(model.recurrent(name="low")), H, name="high")
    decoder = model.recurrent(name="decoder", h="high:h")
    model.recurrent(name="clipped", clip=1.0)
    for name in None, "typo":
        model.refused(f"name is {name!r}.*\n  'low' -> 'high'\n  'decoder'\n  'clipped'$", name)
    for name in "low", "high":
        model.check(encoder, name)
    model.check(decoder, "decoder", state=list(*model.run("high:h")))


def test_a_node_that_feeds_two_is_in_both_chains():
    model = Model()
    trunk = model.joined(model.recurrent(name="trunk"))
    heads = {name: model.recurrent("RNN", trunk, H, name=name) for name in "ab"}
    model.refused("'trunk' -> 'a'\n  'trunk' -> 'b'", "trunk")
    model.check(heads["b"], "b")


def test_a_computed_state_is_not_dropped_unasked():
    model = Model()
    h = model.node("Gather", normal(7, H), model.input("speaker", np.array([[6, 2]])))
    y = model.recurrent(name="a", h=h)
    model.refused("initial_h that the model computes.*name='a'")
    model.check(y, "a", state=list(*model.run(h)))


def _if(model, then, otherwise):
    flag = "flag" if "flag" in model.feed else model.input("flag", np.array(True))
    arms = {"then_branch": model.branch(then), "else_branch": model.branch(otherwise)}
    return model.node("If", flag, name=f"if{len(model.constants)}", **arms)


@pytest.mark.parametrize("flag", [True, False])
def test_branches_that_reuse_names(flag):
    model = Model()

    def stack(operator):
        return model.recurrent(operator, model.joined(model.recurrent(name="low")), H)

    y = _if(model, lambda: stack("LSTM"), lambda: stack("RNN"))
    model.feed["flag"] = np.array(flag)
    model.refused("(?s)then_branch/low' -> .*else_branch/low' -> ", "low")
    model.check(y, f"{y}/{'then' if flag else 'else'}_branch/low")


def test_a_chain_that_goes_on_in_a_branch_also_ends_before_it():
    model = Model()
    lower = model.recurrent(name="outer")
    x = model.joined(lower)

    def skip():
        return model.node("Identity", lower)

    y = _if(model, lambda: _if(model, lambda: model.recurrent("RNN", x, H, name="in"), skip), skip)
    model.refused("\n  'outer'\n  'outer' -> 'in'$")
    model.check(lower, "outer")
    model.check(y, "in")


def test_a_constant_state_is_seen_through_an_if():
    model = Model()
    zeros, other = np.zeros((1, B, H), np.float32), normal(1, B, H)
    h = _if(model, lambda: model.node("Identity", zeros), lambda: model.node("Identity", other))
    model.recurrent(name="a", h=h)
    model.refused("non-zero constant initial state", "a")


def _loop(model):
    body = model.branch(lambda: model.recurrent(name="b"))
    model.node("Loop", T, "", body=body)


def _written_out(model, kind):
    def product(value, width=H):
        return model.node("MatMul", value, normal(width, H))

    h = model.input("h", normal(B, H))
    inputs, gate = product("x", I), model.node("Sigmoid", product("x", I))
    if kind == "gru":
        sums = model.node("Add", inputs, model.node("Mul", gate, product(h)))
    elif kind == "gru_reset_before":
        sums = model.node("Add", inputs, product(model.node("Mul", gate, h)))
    else:
        u = model.constant(normal(H, H))
        h = model.node("Tanh", model.node("Add", inputs, model.node("MatMul", h, u)))
        sums = model.node("Add", inputs, model.node("MatMul", h, u))
    model.node("Tanh", sums, name="b")


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (_loop, "a recurrence in the Loop node.*from_keras"),
        (
            lambda m: m.node("DynamicQuantizeLSTM", "x", name="b", domain="com.microsoft"),
            "a quantized layer, the com.microsoft.DynamicQuantizeLSTM node.*before quantization",
        ),
        *[
            (lambda m, kind=kind: _written_out(m, kind), "as single operators.*from_torch")
            for kind in ("gru", "gru_reset_before", "elman")
        ],
    ],
)
def test_recurrences_that_cannot_be_read_are_named_and_not_dropped_unasked(add, message):
    model = Model()
    add(model)
    for name in None, "b", "typo":
        model.refused(message, name)
    model.recurrent(name="a")
    for name in None, "b":
        model.refused(f"{message}.*\n  'a'$", name)
    assert len(from_onnx(model.proto(), "a")) == 1


def test_attention_is_not_taken_for_a_cell():
    model = Model()
    y = model.recurrent(name="a")
    scores = [model.node("MatMul", value, normal(H, H)) for value in (y, "a:h")]
    model.node("Tanh", model.node("Add", *scores))
    model.check(y)


def test_dequantized_weights():
    model = Model()
    w = model.node("DequantizeLinear", (normal(1, 3 * H, I) * 30).astype(np.int8), np.float32(0.02))
    model.check(model.recurrent(W=w))


def test_what_is_no_recurrent_model(tmp_path):
    model = Model()
    model.node("Relu", "x")
    model.refused("no recurrent node")
    with pytest.raises(TypeError, match="path_or_model is of type bytes"):
        from_onnx(b"")
    with pytest.raises(FileNotFoundError):
        from_onnx(tmp_path / "absent.onnx")


def test_external_data(tmp_path):
    model, path = Model(), tmp_path / "model.onnx"
    y = model.joined(model.recurrent())
    onnx.save(model.proto(y), path, save_as_external_data=True, size_threshold=0)
    assert_computes(from_onnx(path), X, *model.run(y))
    with pytest.raises(ValueError, match="external file that was not loaded"):
        from_onnx(onnx.load(path, load_external_data=False))


def test_only_the_chain_is_read_from_external_files(tmp_path):
    model, path = Model(), tmp_path / "model.onnx"
    model.node("Gather", normal(99, I), model.input("tokens", np.zeros((T, B), np.int64)))
    model.recurrent(name="other")
    unused = [tensor.name for tensor in model.constants]
    w = model.node("Constant", value=onnx.numpy_helper.from_array(normal(1, 4 * H, I), "w"))
    y = model.joined(model.recurrent("LSTM", W=w, name="wanted"))
    options = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model.proto(y), path, save_as_external_data=True, **options)
    for name in unused:
        (tmp_path / name).unlink()
    assert_computes(from_onnx(path, "wanted"), X, *model.run(y))
    with pytest.raises(ValueError, match="'constant1' cannot be read"):
        from_onnx(path, "other")


def test_a_file_that_is_no_model_is_named(tmp_path):
    path = tmp_path / "notes.onnx"
    path.write_text("not a model")
    with pytest.raises(ValueError, match=r"notes\.onnx is not an ONNX model"):
        from_onnx(path)
