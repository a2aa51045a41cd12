"""That the benchmark reports what it measured. No test here judges speed."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from fastrnn.bench import rivals
from fastrnn.bench.contender import check_agreement, fastrnn_contenders
from fastrnn.bench.workloads import CELLS, NAMED, Problem, Workload, draw_workloads

from fastrnn.__main__ import main


def test_command_writes_a_table_json_and_a_chart(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("matplotlib")
    options = "toy 9,3,5,7 --rivals torch --rounds 1 --threads 1 --json r.json --chart r.png"
    command = [sys.executable, "-m", "fastrnn", "bench", *options.split()]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["setup"]["threads"] == "1"
    assert [row["mode"] for row in report["results"]] == ["infer", "train"] * 2
    for row in report["results"]:
        assert row["ratio"] == row["rivals"]["PyTorch"] / row["seconds"]
        assert f"{row['ratio']:.2f}x" in printed
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", rivals.NEEDS)
@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(
    "variant", [{}, {"activation": "relu", "batch_first": True, "bidirectional": True}]
)
def test_each_rival_computes_the_same_and_a_difference_is_noticed(name, cell, variant):
    if name not in rivals.installed():
        pytest.skip(f"{name} is not installed")
    workload = Workload("small", 9, 4, 5, 7, levels=2, lengths="uniform", **variant)
    problem = Problem(workload.with_cell(cell))
    ours = {one.mode: one.arrays(one.run()) for one in fastrnn_contenders(problem)}
    contenders = list(rivals.contenders([name], problem, 2))
    assert {rival.skips_padding for rival in contenders} == {False, True}
    for rival in contenders:
        check_agreement(problem, ours[rival.mode], rival, rival.run())
        with pytest.raises(RuntimeError, match="disagree"):
            check_agreement(
                problem, [1.1 * array for array in ours[rival.mode]], rival, rival.run()
            )


def test_flops_count_no_padding():
    assert NAMED["wide"].forward_flops() == 2 * 128 * 64 * 1024 * 2048
    padded = replace(NAMED["reviews"], lengths="equal")
    assert 0.25 < NAMED["reviews"].forward_flops() / padded.forward_flops() < 0.4


def test_drawn_workloads_follow_their_seed_and_ranges():
    drawn = draw_workloads(200, 3)
    assert drawn == draw_workloads(200, 3) != draw_workloads(200, 4)
    assert sum(w.lengths == "equal" for w in drawn) == 100
    for w in drawn:
        assert 4 <= min(w.inputs, w.units) <= max(w.inputs, w.units) <= 1024
        assert w.forward_flops() <= 50e9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("tiny", "neither T,B,I,H nor one of toy"),
        ("5,0,3,3", "'0' is not a whole number of at least 1"),
        ("--json missing/r.json", "cannot write"),
        ("--dtype bfloat16", "only with --device cuda"),
        ("--chart r.txt", "expected a .png"),
    ],
)
def test_mistakes_are_found_before_any_timing(options, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["bench", *options.split()])
    printed = capsys.readouterr()
    assert message in f"{stop.value}{printed.err}"
    assert not printed.out
