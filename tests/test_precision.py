"""Products in int8 and bfloat16."""

import pickle
import platform
from dataclasses import replace

import numpy as np
import pytest

import fastrnn
from fastrnn import GRU, LSTM, Bidirectional, Elman, Stream, _native, forward, prepare
from guards import before_a_guard_page
from problems import (
    KINDS,
    assert_identical,
    compare,
    make_problem,
    named,
    random_cell,
    relative_error,
    run_python,
)
from test_equivalence import PLANS

RNG = np.random.default_rng(0)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def product_layer(w):
    """Its output at a first step is x times w."""
    return Elman(w, np.zeros((len(w), len(w)), np.float32), activation="identity")


def has_bfloat16(isa):
    return _native.choose_format(_native.Precision.bfloat16, isa) == _native.Format.bfloat16


def to_bfloat16(array):
    mantissa, exponent = np.frexp(array.astype(float))
    return np.ldexp(np.round(mantissa * 256) / 256, exponent)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
@pytest.mark.parametrize(("depth", "columns"), [(17, 3100), (61, 133), (128, 128), (2307, 70)])
@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 6, 7, 50])
def test_int8_sums_are_exact(isa, force, rows, depth, columns, layout):
    """Whole numbers with a largest size of 127 need no rounding. Some rows would saturate AVX2."""
    force(isa=isa)
    x, w = (RNG.integers(-127, 128, (count, depth)) for count in (rows, columns))
    x[:, 0], w[:, -1] = 127, -127
    x[-1], w[0], w[1] = 127, 127, -127
    model = prepare(product_layer(layout(w, np.float32)), "int8")
    y = forward(before_a_guard_page(x[None].astype(np.float32)), model).y[0]
    np.testing.assert_array_equal(y, (x @ w.T).astype(np.float32))


def test_int8_scales_each_row_of_both_operands(isa, force):
    force(isa=isa)
    x = normal(9, 77) * np.float32(10) ** RNG.integers(-12, 12, (9, 1)).astype(np.float32)
    w = normal(140, 77) * np.float32(10) ** RNG.integers(-12, 12, (140, 1)).astype(np.float32)
    model = prepare(product_layer(w), "int8")
    rounded, steps = model.layers.w_ih, np.abs(w).max(1, keepdims=True) / 127
    assert 0.4 < np.abs((rounded - w) / steps).max() < 0.501

    step = np.abs(x).max(1, keepdims=True).astype(float) / 127
    want = np.round(x / step) * step @ rounded.T
    np.testing.assert_allclose(
        forward(x[None], model).y[0] / (step * steps.T), want / (step * steps.T), atol=0.1
    )


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 128, 128), (150, 1101, 133)])
def test_bfloat16_rounds_both_operands_and_nothing_else(isa, force, rows, depth, columns, layout):
    force(1, isa=isa, pack=True)
    rounded = to_bfloat16 if has_bfloat16(isa) else np.float64
    x, w, dy = normal(1, rows, depth), layout(normal(columns, depth)), normal(1, rows, columns)
    out = forward(x, product_layer(w), precision="bfloat16")
    grads = fastrnn.backward(out, dy)
    assert relative_error(out.y, rounded(x) @ rounded(w).T) < 1e-6
    assert relative_error(grads.x, rounded(dy) @ rounded(w)) < 1e-6
    if rows > 1:  # The last part of a vector stays exact.
        want = rounded(dy[0]).T @ rounded(x[0])
        assert relative_error(grads.layers.w_ih[:, :1088], want[:, :1088]) < 1e-6


def stack_of(kind):
    first, second = (random_cell(kind, 101, 101, seed=seed) for seed in (0, 1))
    return [Bidirectional(first, second), random_cell(kind, 202, 110, seed=2, reverse=True)]


def general_problem(kind):
    mask, reset = np.random.default_rng(0).random((2, 8, 15)) < [[[0.8]], [[0.2]]]
    options = {"dropout": 0.2, "recurrent_dropout": 0.1, "seed": 0}
    return make_problem(stack_of(kind), 8, 15, mask=mask, reset=reset).with_options(**options)


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("kind", ["tanh", "gru_reset_before", "lstm_projected"])
def test_every_plan(isa, force, kind, plan):
    force(isa=isa, **PLANS[plan])
    problem = general_problem(kind)
    exact, got = problem.exact(), problem.with_options(precision="int8").infer()
    compare(got, {name: exact[name] for name in got}, "int8")
    compare(problem.with_options(precision="bfloat16").solve(), exact, "bfloat16")


@pytest.mark.parametrize("kind", KINDS)
def test_every_cell_is_rounded_and_close(kind):
    problem = general_problem(kind)
    y = problem.with_options(precision="int8").infer()["y"]
    assert 1e-4 < relative_error(y, problem.exact()["y"]) < 2e-2


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -3e38, 1e-40, 0])
def test_a_value_stays_in_its_own_sequence(isa, force, precision, value):
    force(isa=isa)
    model, x = prepare(stack_of("lstm"), precision), normal(6, 9, 101)
    clean = forward(x, model, save=False).y
    x[2, 4, 50:], x[3, 4] = value, value
    y = forward(x, model, save=False).y
    np.testing.assert_array_equal(np.delete(y, 4, 1), np.delete(clean, 4, 1))
    assert np.isnan(y[2, 4]).all() or not np.isnan(value)
    assert np.isfinite(y).all() or not abs(value) < 1


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_every_way_to_call_gives_the_same(precision, monkeypatch):
    layers, x = [GRU.random(90, 128, seed=0), LSTM.random(128, 70, seed=1)], normal(7, 3, 90)
    model = prepare(layers, precision)
    want = named(y=forward(x, model, save=False).y)
    assert (model.precision, prepare(model), prepare(model, precision)) == (precision, model, model)
    assert f"prepared in {precision}" in repr(model)
    copy = pickle.loads(pickle.dumps(model))
    assert_identical(named(y=forward(x, copy, save=False).y), want)
    assert_identical(named(y=forward(x, prepare(layers), precision=precision, save=False).y), want)
    stream = Stream(layers, 3, precision=precision)
    compare(named(y=np.stack([*map(stream.step, x)])), want)
    monkeypatch.setattr(fastrnn._api, "may_need_pieces", lambda *_: True)
    monkeypatch.setattr(fastrnn._chunks.sizes, "inference_steps", lambda *_: 2)
    compare(named(y=forward(x, model, save=False).y), want)


def test_checkpoints_keep_the_precision(isa, force, monkeypatch):
    force(isa=isa, pack=True)
    monkeypatch.setattr(fastrnn._chunks.sizes, "least_steps", lambda *_: 1)
    problem = make_problem(LSTM.random(101, 101, seed=0), 6, 3, precision="bfloat16")
    whole, pieces = problem.solve(), problem.with_options(checkpoint=2).solve()
    compare({"y": pieces["y"]}, {"y": whole["y"]})
    exact = replace(problem, options={"state": problem.options["state"]}).solve()
    assert (relative_error(pieces["dx"], exact["dx"]) > 1e-4) == has_bfloat16(isa)


def test_a_small_product_stays_exact():
    layer, x = LSTM.random(8, 16, seed=0), normal(5, 2, 8)
    assert_identical(
        *(named(y=forward(x, prepare(layer, p), save=False).y) for p in ("int8", None))
    )


@pytest.mark.skipif(platform.system() != "Linux", reason="it needs /proc")
def test_int8_takes_under_30_percent_of_the_memory():
    script = """
        import fastrnn

        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * __import__("mmap").PAGESIZE

        layer = fastrnn.LSTM.random(1000, 1500)
        before = resident()
        model = fastrnn.prepare(layer, "int8")
        print((resident() - before) / sum(array.nbytes for array in fastrnn.parameters(layer)))
    """
    assert 0.1 < float(run_python(script)) < 0.3


def test_refusals():
    layer, x = GRU.random(4, 5), normal(3, 2, 4)
    with pytest.raises(ValueError, match="computed with save=False or int8"):
        fastrnn.backward(forward(x, layer, precision="int8"), dlast=normal(2, 5))
    with pytest.raises(ValueError, match=r"precision is 'int8'.* float64"):
        prepare(GRU.random(4, 5, dtype=np.float64), "int8")
    for wrong in "float8", np.int8, ["int8"], np.ones(2):
        with pytest.raises(ValueError, match="expected None, 'bfloat16' or 'int8'"):
            forward(x, layer, precision=wrong)


def test_a_gpu_says_that_it_lacks_them(gpu):
    layer = fastrnn.map_arrays(gpu.tensor, GRU.random(4, 5))
    with pytest.raises(ValueError, match="precision is 'int8', which cuda:0 lacks"):
        prepare(layer, "int8")


@pytest.fixture(params=["random", "trained"])
def gru(request, torch):
    torch.manual_seed(0)
    module, x = torch.nn.GRU(256, 256), torch.randn(40, 16, 256)
    if request.param == "trained":
        stored = np.load(request.getfixturevalue("public_data") / "g2p_en/checkpoint20.npz")
        for weight, name in zip(module.parameters(), ["w_ih", "w_hh", "b_ih", "b_hh"], strict=True):
            weight.data = torch.tensor(stored[f"enc_{name}"])
        x = torch.tensor(stored["enc_emb"])[torch.randint(29, (40, 16))]
    return module.requires_grad_(False), x


@pytest.mark.filterwarnings("ignore:(?s).*deprecated")
@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_the_error_is_no_larger_than_pytorchs(isa, force, torch, gru, precision):
    force(isa=isa)
    (module, x), freeze = gru, pytest.importorskip("fastrnn.torch").freeze
    ours = freeze(module, precision)(x)[0]
    narrow = pickle.loads(pickle.dumps(torch.nn.Sequential(module)))
    if precision == "int8":
        theirs = torch.ao.quantization.quantize_dynamic(narrow)(x)[0]
    else:
        theirs = narrow.bfloat16()(x.bfloat16())[0].float()
    exact = module.double()(x.double())[0].numpy()
    errors = [relative_error(y.numpy(), exact) for y in (ours, theirs)]
    assert errors[0] <= errors[1]
    assert (errors[0] > 1e-4) == (precision == "int8" or has_bfloat16(isa))


def test_autocast_has_bfloat16_products(isa, force, torch):
    force(isa=isa, pack=True)
    w, x = torch.tensor(normal(128, 128)), torch.tensor(normal(1, 64, 128))
    module = pytest.importorskip("fastrnn.torch").RNN(128, 128, nonlinearity="relu", bias=False)
    module.weight_ih_l0.data = w
    with torch.autocast("cpu"):
        y = module(x)[0]
    rounded = [part.bfloat16() if has_bfloat16(isa) else part for part in (x, w)]
    want = (rounded[0].double() @ rounded[1].double().T).relu().bfloat16()
    assert (y != want).float().mean() < 0.001
