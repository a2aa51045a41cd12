"""That the benchmark reports what it measured. No test here judges speed."""

import json
import subprocess
import sys
from argparse import ArgumentParser
from collections import Counter
from dataclasses import replace
from importlib import import_module
from statistics import geometric_mean
from types import SimpleNamespace

import numpy as np
import pytest
from fastrnn.bench import contender, features, options, report, rivals, timing
from fastrnn.bench.contender import check_agreement, fastrnn_contenders
from fastrnn.bench.drawn import draw_decoders, draw_workloads
from fastrnn.bench.measure import PLAIN_CALLS, Result, measure_on_cpu
from fastrnn.bench.memory import added_megabytes
from fastrnn.bench.workloads import CELLS, DECODERS, NAMED, Problem, Workload

from fastrnn import forward
from fastrnn.__main__ import main

SMALL = Workload("small", 9, 4, 5, 7, levels=2, lengths="uniform")
DECODER = Workload("decoder", 6, 3, 5, 5, api="steps")
MODES = ["infer", "train"]


def bench(folder, given):
    command = [sys.executable, "-m", "fastrnn", "bench", *given.split(), "--json", "r.json"]
    printed = subprocess.check_output(command, cwd=folder, text=True)
    return printed, json.loads((folder / "r.json").read_text())


def chosen(given):
    parser = ArgumentParser()
    options.add_arguments(parser)
    return options.choose_workloads(parser.parse_args(given.split()))


def need(name):
    if name not in rivals.installed():
        pytest.skip(f"{name} is not installed")


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when a test moves it, in a process whose threads are idle."""
    clock = SimpleNamespace(now=0.0, process_time=lambda: 0.0, sleep=lambda seconds: None)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr(timing, "time", clock)
    return clock


def taking(clock, seconds):
    """A run that takes these times in turn."""

    def run():
        clock.now += seconds.pop(0)

    return run


def eighty_megabytes_and_then_twenty():
    np.ones(10_000_000)
    return lambda: np.ones(2_500_000).sum()


@pytest.mark.usefixtures("torch")
def test_command_writes_a_table_json_and_a_chart(tmp_path):
    pytest.importorskip("matplotlib")
    given = "toy 9,3,5,7 --cell elman lstm --rivals torch --rounds 1 --threads 1 --chart r.png"
    printed, written = bench(tmp_path, f"{given} --between-ops")
    rows = written["results"]
    assert written["setup"]["threads"] == "1"
    assert [row["mode"] for row in rows] == MODES * 4
    assert [row["workload"]["cell"] for row in rows] == ["elman"] * 4 + ["lstm"] * 4
    for row in rows:
        assert row["ratio"] == row["rivals"]["PyTorch"] / row["seconds"]
        assert f"{row['ratio']:.2f}x" in printed
    assert f"lstm train: {geometric_mean([rows[5]['ratio'], rows[7]['ratio']]):.2f}x" in printed
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", rivals.NEEDS)
@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(
    "variant",
    [{}, {"activation": "relu", "batch_first": True, "bidirectional": True, "lengths": "holes"}],
)
def test_each_rival_computes_the_same_and_a_difference_is_noticed(name, cell, variant):
    need(name)
    problem = Problem(replace(SMALL, **variant).with_cell(cell))
    ours = {one.mode: one.fetch(problem, one.run()) for one in fastrnn_contenders(problem)}
    contenders = list(rivals.contenders([name], problem, 1))
    assert {rival.skips_padding for rival in contenders} == {False, True}
    for rival in contenders:
        rival.prepare()
        check_agreement(problem, ours[rival.mode], rival, rival.run())
        with pytest.raises(RuntimeError, match="disagree"):
            check_agreement(
                problem, [1.1 * array for array in ours[rival.mode]], rival, rival.run()
            )


@pytest.mark.parametrize("cell", CELLS)
def test_openvino_runs_its_fused_sequence_node(cell):
    need("openvino")
    from fastrnn.bench.rivals.onnx_model import build_model
    from fastrnn.bench.rivals.with_openvino import compile_model

    model, _ = build_model(Problem(SMALL.with_cell(cell)), with_lengths=False)
    nodes = compile_model(model, 1).get_runtime_model().get_ordered_ops()
    assert Counter(node.get_rt_info()["layerType"].astype(str) for node in nodes)["RNNSeq"] == 2


def test_the_lstm_of_pytorch_runs_on_onednn(torch):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this PyTorch has no oneDNN")
    for rival in rivals.contenders(["torch"], Problem(NAMED["toy"].with_cell("lstm")), 1):
        with torch.autograd.profiler.profile() as profile:
            rival.run()
        assert "aten::mkldnn_rnn_layer" in {event.name for event in profile.function_events}


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize(
    "variant",
    [
        {"api": "tensors", "dtype": "bfloat16", "lengths": "one-long", "steps": 600},
        {"api": "numpy", "dtype": "float16", "cell": "gru"},
        {"api": "torch", "dtype": "float64", "cell": "lstm"},
        {"api": "torch", "lengths": "holes", "batch_first": True},
    ],
)
def test_each_interface_and_type_is_timed_against_pytorch(variant):
    for result in measure_on_cpu(Problem(replace(SMALL, **variant)), MODES, 1, ["torch"]):
        assert list(result.rivals) == ["PyTorch", "PyTorch packed"]
        assert list(result.others) == [PLAIN_CALLS] * (variant["api"] == "torch")


@pytest.fixture
def preparations(torch, monkeypatch):
    """The names of the preparing functions as they are called, and "used" for a frozen module."""
    calls, prepare, freeze = [], contender.prepare, import_module("fastrnn.torch").freeze

    def noting_prepare(*arguments):
        calls.append("prepare")
        return prepare(*arguments)

    def noting_freeze(*arguments):
        calls.append("freeze")
        frozen = freeze(*arguments)
        frozen.register_forward_hook(lambda *_: calls.append("used"))
        return frozen

    monkeypatch.setattr(contender, "prepare", noting_prepare)
    monkeypatch.setattr("fastrnn.torch.freeze", noting_freeze)
    return calls


@pytest.mark.parametrize(
    ("api", "expected"),
    [
        ("numpy", ["prepare"]),
        ("tensors", ["prepare"]),
        ("torch", ["freeze", "prepare"]),
        ("steps", ["freeze", "freeze"]),
    ],
)
@pytest.mark.parametrize("prepared", [False, True])
def test_weights_are_prepared_once_and_only_when_asked(preparations, api, expected, prepared):
    problem = Problem(replace(DECODER if api == "steps" else SMALL, api=api, prepared=prepared))
    list(measure_on_cpu(problem, ["infer"], 1, ["torch"]))  # Checks agreement.
    assert [call for call in preparations if call != "used"] == expected * prepared
    assert ("used" in preparations) == ("freeze" in preparations)


def test_prepared_weights_mean_inference_on_the_same_workloads(tmp_path):
    given = "toy 9,3,5,7 --random 20 --seed 5"
    assert chosen(f"{given} --prepared") == [replace(w, prepared=True) for w in chosen(given)]
    printed, written = bench(tmp_path, "toy --prepared --rivals --rounds 1 --threads 1")
    assert [row["mode"] for row in written["results"]] == ["infer"]
    assert "5,1,16,16 prepared" in printed


@pytest.mark.parametrize("prepared", [False, True])
def test_on_a_gpu_the_module_is_timed_on_each_form_of_input(gpu, monkeypatch, prepared):
    from fastrnn.bench import gpu as benchmark

    if not gpu.is_real:
        monkeypatch.setattr(benchmark, "_DEVICE", "cpu")
        monkeypatch.setattr(gpu.torch.cuda, "synchronize", lambda: None)
    w = replace(SMALL, api="torch", cell="lstm", bidirectional=True, levels=1, prepared=prepared)
    results = list(benchmark.measure_on_gpu(Problem(w), MODES, 1))
    assert [result.form for result in results[::2]] == ["padded", "packed", "lengths"]
    for result in results:
        assert f"{result.form} {result.mode}: {result.ratio:.2f}x" in report.summary(results)


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("cell", CELLS)
def test_a_decoder_feeds_its_outputs_back_and_trains_through_every_step(cell):
    problem = Problem(replace(DECODER, cell=cell, dtype="float64"))

    def decode(x):
        state, outputs = None, []
        for _ in range(DECODER.steps):
            out = forward(x, problem.layers, state)
            x, state = out.y, out.state
            outputs.append(x)
        return np.concatenate(outputs)

    first, step = problem.x[:1], 1e-6 * problem.x[1:2]
    change = np.vdot(decode(first + step) - decode(first - step), problem.dy) / 2
    for rival in rivals.contenders(["torch"], problem, 1):
        rival.run()  # Its gradients must not add to the next call's.
        got, *of_weights = rival.fetch(problem, rival.run())
        if rival.mode == "infer":
            np.testing.assert_allclose(got, decode(first), atol=1e-6)
        else:
            assert np.vdot(got, step) == pytest.approx(change, rel=1e-4)
            assert len(of_weights) == 4


@pytest.mark.usefixtures("torch")
def test_decoders_are_timed_against_the_better_of_cell_and_module(tmp_path):
    printed, written = bench(tmp_path, "6,3,5,5 toy --api steps --cell gru lstm --rounds 1")
    rows = written["results"]
    assert [row["mode"] for row in rows] == MODES * 4
    for row in rows:
        assert list(row["rivals"]) == ["PyTorch cell", "PyTorch module"]
        assert list(row["others"]) == ["fastrnn module"]
        assert row["ratio"] == min(row["rivals"].values()) / row["seconds"]
    ratios = [row["ratio"] for row in rows[1::2]]
    mean, worst = geometric_mean(ratios), min(ratios)
    assert f"\ntrain: {mean:.2f}x the best rival in geometric mean, {worst:.2f}x at" in printed


@pytest.mark.parametrize("name", ["RNNCell", "RNN"])
@pytest.mark.parametrize("mode", MODES)
def test_a_decoder_that_computes_something_else_is_noticed(torch, monkeypatch, name, mode):
    def with_relu(*sizes, **options):
        return getattr(torch.nn, name)(*sizes, **options | {"nonlinearity": "relu"})

    monkeypatch.setattr(f"fastrnn.torch.{name}", with_relu)
    with pytest.raises(RuntimeError, match="disagree"):
        list(measure_on_cpu(Problem(DECODER), [mode], 1, ["torch"]))


@pytest.mark.parametrize("name", rivals.STEPPING)
@pytest.mark.parametrize("cell", CELLS)
def test_a_stream_is_timed_beside_rivals_that_feed_their_state_back(name, cell):
    need(name)
    problem = Problem(Workload("step", 7, 1, 5, 6, cell=cell))
    (figure,) = features.FEATURES["stream"].measure(problem, 1, [name])  # Checks agreement.
    ours = figure.readings.pop("fastrnn")
    assert figure.value == pytest.approx(min(figure.readings.values()) / ours)
    assert figure.met == (figure.value >= 2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_features_are_reported_beside_their_targets(tmp_path):
    given = "3000,8,4,32 --features reset checkpoint scaling --cell lstm --rivals --rounds 1"
    printed, written = bench(tmp_path, f"{given} --threads 1")
    reset, memory, slowdown, *growth = rows = written["results"]
    assert [row["target"] for row in rows] == [15, 100, 1.4, 11, 11]
    for row in rows:
        assert row["met"] == (row["value"] <= row["target"])
        assert row["quantity"] in printed
    assert slowdown["value"] == slowdown["readings"]["with"] / slowdown["readings"]["without"]
    assert reset["value"] == 100 * (reset["readings"]["with"] / reset["readings"]["without"] - 1)
    assert [list(row["readings"]) for row in growth] == [["T=3000", "T=30000"]] * 2
    gates_megabytes = 3000 * 8 * 3 * 4 * 32 * 4 / 1e6
    assert 0 < memory["value"] < gates_megabytes < memory["readings"]["without"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_counts_the_peak_of_the_call_and_not_of_setting_up():
    added, total = added_megabytes(eighty_megabytes_and_then_twenty)
    assert 19 < added < 25
    assert total == 2_500_000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.usefixtures("torch")
def test_the_memory_of_a_loop_is_reported_for_each_interface(tmp_path):
    given = "100,64,4,64 --features loop --cell lstm --rivals torch --threads 1"
    printed, written = bench(tmp_path, given)
    rows, states_megabytes = written["results"], 100 * 64 * 2 * 64 * 4 / 1e6
    for row, name in zip(rows, ["as a module", "as a cell", "through forward"], strict=True):
        readings = row["readings"]
        assert row["quantity"] == f"loop {name}, memory added"
        assert readings["weights"] == 4 * 64 * (2 * 64 + 2) * 4 / 1e6
        assert row["target"] == 1.25 * readings["PyTorch cell"] + 2 * readings["weights"]
        assert row["met"] == (row["value"] <= row["target"])
        assert min(row["value"], readings["PyTorch cell"]) > states_megabytes
    assert printed.count("100,64,64,64 lstm") == 3


def test_a_beaten_rival_sits_out_and_the_others_get_every_round(clock):
    left = {
        "ours": [9, 1, 2, 3, 4],
        "best": [5, 4, 6, 5, 5],
        "unlucky": [20, 4, 4, 4, 9],
        "behind": [8, 8, 8, 8, 8],
        "hopeless": [30] * 5,
    }
    runs = {name: taking(clock, seconds) for name, seconds in left.items()}
    first_calls = {"best": 6, "unlucky": 5, "behind": 9, "hopeless": 31}
    times = timing.time_in_rounds(runs, 5, first_calls)
    assert times == {"ours": 3, "best": 5, "unlucky": 4, "behind": 8, "hopeless": 31}
    assert [len(seconds) for seconds in left.values()] == [0, 0, 0, 4, 5]


def test_neither_setting_up_nor_one_slow_turn_rules_out_a_quick_rival(clock):
    runs = {"steady": taking(clock, [0.2] * 3), "quick": taking(clock, [2, 0.15, 0.15])}
    times = timing.time_in_rounds(runs, 3, {"steady": 0.2, "quick": 5})
    assert times == pytest.approx({"steady": 0.2, "quick": 0.15})


def test_operations_between_calls_are_not_timed(clock):
    between = [7, 7]
    times = timing.time_in_rounds({"a": taking(clock, [1, 1])}, 2, None, taking(clock, between))
    assert (times, between) == ({"a": 1}, [])


def test_a_long_summary_lists_the_ten_worst_ratios():
    results = [Result(replace(SMALL, name=f"n{k}"), "infer", k, {"a": 50}) for k in range(1, 31)]
    worst = report.summary(results).partition("worst ratios:\n")[2].splitlines()
    assert [row.split()[0] for row in worst] == [f"n{k}" for k in range(30, 20, -1)]


def test_flops_count_every_gate_and_no_padding():
    assert NAMED["wide"].forward_flops() == 2 * 128 * 64 * 1024 * 2048
    assert NAMED["wide"].with_cell("gru").forward_flops() == 3 * NAMED["wide"].forward_flops()
    padded = replace(NAMED["reviews"], lengths="equal")
    assert 0.25 < NAMED["reviews"].forward_flops() / padded.forward_flops() < 0.4


def test_holes_lie_within_sequences_and_one_long_sequence_stands_out():
    mask = Problem(replace(NAMED["stack"], lengths="holes")).mask
    assert (mask[1:] > mask[:-1]).any()
    assert 0.75 < mask.mean() < 0.85
    assert np.sort(replace(NAMED["stack"], lengths="one-long").draw_lengths())[-2:].tolist() == [
        5,
        50,
    ]


def test_drawn_workloads_follow_their_seed_and_ranges():
    drawn = draw_workloads(200, 3)
    assert drawn == draw_workloads(200, 3) != draw_workloads(200, 4)
    assert sum(w.lengths == "equal" for w in drawn) == 100
    for w in drawn + draw_workloads(200, 3, cells=["lstm"]):
        assert 4 <= min(w.inputs, w.units) <= max(w.inputs, w.units) <= 1024
        assert w.forward_flops() <= 50e9
    assert "66,1,25,824 L=3 relu" in [w.describe() for w in chosen("--random 30 --seed 2027")]


def test_drawn_decoders_follow_their_seed_and_ranges():
    drawn = chosen("--api steps --random 2000 --seed 3 --cell mixed")
    assert drawn == draw_decoders(2000, 3, list(CELLS)) != draw_decoders(2000, 4, list(CELLS))
    assert {w.cell for w in drawn} == set(CELLS)
    assert all(w.can_feed_back and w.api == "steps" for w in drawn)
    for size, (least, most) in {"steps": (10, 100), "batch": (1, 64), "units": (64, 1024)}.items():
        sizes = [getattr(w, size) for w in drawn]
        assert least <= min(sizes) <= max(sizes) <= most
        assert geometric_mean(sizes) == pytest.approx(geometric_mean([least, most]), rel=0.25)
    assert chosen("--api steps") == DECODERS


def test_a_mixed_draw_covers_cells_interfaces_and_lengths():
    given = "--random 200 --cell mixed --api mixed --lengths mixed"
    drawn = chosen(given)
    assert drawn == chosen(given)
    assert len({(w.cell, w.api) for w in drawn}) == 9
    assert "steps" not in {w.api for w in drawn}
    assert len({w.lengths for w in drawn}) == 5
    assert {w.cell for w in drawn if w.activation == "relu"} == {"elman"}
    assert {w.api for w in chosen(f"{given} --dtype bfloat16")} == {"tensors", "torch"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("tiny", "neither T,B,I,H nor one of toy"),
        ("5,0,3,3", "'0' is not a whole number of at least 1"),
        ("--json missing/r.json", "cannot write"),
        ("--dtype bfloat16 --api numpy", "expected --api tensors or torch"),
        ("--chart r.txt", "expected a .png"),
        ("toy --cell mixed", "expected --random N"),
        ("--features --layers 2", "--features takes only"),
        ("--features stream --rivals", "needs a rival"),
        ("--features loop --rivals", "needs a rival: torch"),
        ("--api steps --layers 2", "expected no --layers"),
        ("--api steps --device cuda", "runs one cell on the CPU"),
        ("--api steps 9,3,5,7", "expected I = H"),
        ("--api steps bulk", "equal lengths"),
        ("--prepared --mode train", "expected --mode infer"),
        ("--features --prepared", "--features takes only"),
        ("--device cuda --between-ops", "expected --device cpu"),
    ],
)
def test_mistakes_are_found_before_any_timing(given, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["bench", *given.split()])
    printed = capsys.readouterr()
    assert message in f"{stop.value}{printed.err}"
    assert not printed.out


@pytest.mark.parametrize(
    ("precision", "api"), [("int8", "numpy"), ("int8", "torch"), ("bfloat16", "torch")]
)
def test_a_precision_is_timed_against_the_rivals_that_have_it(tmp_path, precision, api):
    pytest.importorskip("torch")
    options = f"5,3,70,70 --cell lstm --rounds 1 --precision {precision} --api {api}"
    results = bench(tmp_path, options)[1]["results"]
    assert [row["mode"] for row in results] == ["infer", "train"][: 1 + (precision != "int8")]
    for row in results:
        assert row["errors"].keys() == {"fastrnn", *row["rivals"]}
        assert 1e-4 < row["errors"]["PyTorch"] < 0.1
        assert "JAX" not in row["rivals"]
        assert "fastrnn float32" in row["others"]
