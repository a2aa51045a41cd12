"""The budget of the machine code (tools/sass), on short listings. No CUDA toolkit is needed.

A line is `[label:] instruction [| control]`. The control is `stall=N`, `write=N` for the
scoreboard of the result, and `wait=N` for one that must be free.
"""

import re
from pathlib import Path

import pytest

from tools.sass import cost_table, report
from tools.sass.__main__ import main
from tools.sass.analysis import analyse
from tools.sass.binaries import Function, InputError
from tools.sass.cycles import Cost
from tools.sass.listing import parse
from tools.sass.machines import MACHINES
from tools.sass.names import Kernel, identify, read_enumerators

ELMAN = Kernel(90, "float32", "elman", "scalar", "block", 128, 1, "plain")
CLUSTER = ELMAN._replace(link="cluster", width=256, blocks=4)
TENSOR = ELMAN._replace(family="tensor", link="l2", width=512, blocks=8)
H100 = MACHINES[90]

BARRIER = "BAR.SYNC.DEFER_BLOCKING 0x0"
FFMA = "FFMA R0, R1, R2, R0"
HMMA = "HMMA.16816.F32 R0, R4, R8, R0"
STEP = [*[FFMA] * 100, BARRIER]
LOAD = "LDG.E R4, desc[UR4][R2.64] | write=5"
POLL = "LDG.E.128.STRONG.GPU R4, desc[UR4][R2.64] | write=5"
USE = "MOV R6, R4 | wait=5"


def listing(lines):
    """As cuobjdump prints it."""
    labels = {line.split(":")[0]: 16 * i for i, line in enumerate(lines) if ":" in line}
    text = ""
    for i, line in enumerate(lines):
        code, _, control = line.split(": ")[-1].partition(" | ")
        code = " ".join(hex(labels[word]) if word in labels else word for word in code.split())
        fields = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", control)}
        waits = 1 << fields["wait"] if "wait" in fields else 0
        bits = fields.get("stall", 1) | fields.get("write", 7) << 5 | 7 << 8 | waits << 11
        text += f"  /*{16 * i:04x}*/  {code} ;  /* 0x{0:016x} */\n  /* 0x{bits << 41:016x} */\n"
    return text


def analysed(lines, kernel=ELMAN, threads=128):
    function = Function(Path("unread.cubin"), "symbol", "signature", 90, 168, 0, threads)
    return analyse(function, kernel, parse(listing(lines)))


def looped(body, kernel=ELMAN, threads=128, before=(), after=()):
    """The label and the branch add two instructions to an iteration."""
    lines = [*before, "top: NOP", *body, "@P0 BRA top", "EXIT", *after]
    return analysed(lines, kernel, threads)


def cost(*arguments, **options):
    return looped(*arguments, **options).step.cost


def test_reads_the_control_bits_of_real_instructions():
    load, use = parse("""
        /*0010*/    S2R R0, SR_CTAID.X ;                     /* 0x0000000000007919 */
                                                             /* 0x000e2e0000002500 */
        /*0060*/    SHF.R.U32.HI R2, RZ, 0x2, R250 ;         /* 0x00000002ff027819 */
                                                             /* 0x004fe200000116fa */
    """)
    assert (load.name, load.stall, load.writes, load.reads, load.waits) == ("S2R", 7, 0, None, ())
    assert (use.address, use.stall, use.writes, use.waits) == (0x60, 1, None, (2,))


# The rules.


@pytest.mark.parametrize(
    ("instruction", "fault"),
    [
        ("DADD R2, R2, R4", "FP64"),
        ("F2F.F64.F32 R2, R4", "FP64"),
        ("@P1 LDL R2, [R1]", "a spill"),
        ("STL.64 [R1], R2", "a spill"),
    ],
)
def test_fp64_and_spills_are_faults_only_in_the_loop_of_a_narrow_type(instruction, fault):
    for narrow in ("float32", "float16", "bfloat16"):
        analysis = looped([instruction, *STEP], ELMAN._replace(type=narrow))
        assert analysis.faults == [f"{fault} in the step loop: 0x10 {instruction}"]
    assert not looped([instruction, *STEP], ELMAN._replace(type="float64")).faults
    assert not looped(STEP, before=[instruction]).faults


def test_a_spill_off_the_usual_path_is_a_fault():
    body = ["@P1 BRA on", "STL [R1], R2", "CALL.REL.NOINC slow", "on: NOP", *STEP]
    analysis = looped(body, after=["slow: RET.REL.NODEC R20 0x0"])
    assert not any(instruction.is_spill for instruction in analysis.step.loop.path)
    assert "a spill" in analysis.faults[0]


@pytest.mark.parametrize(
    ("body", "is_fault"),
    [
        ([USE, LOAD, *STEP], False),
        ([LOAD, USE, *STEP], True),
        ([USE, *STEP, LOAD], True),  # Around the loop.
        ([USE, *STEP[:50], LOAD, *STEP[50:]], True),
        ([USE, LOAD, *STEP, LOAD, USE, *STEP], True),  # The old load is there, but not the newest.
        ([USE, LOAD, *STEP, "LDG.E R5, [R2] | write=4", USE, *STEP, "NOP | wait=4"], False),
        ([POLL, USE, *STEP], False),
        ([LOAD, POLL, USE, *STEP], True),
        (["LDGDEPBAR | write=0", "DEPBAR.LE SB0, 0x0", *STEP], True),
        (["LDGDEPBAR | write=0", "DEPBAR.LE SB0, 0x1", *STEP], False),
    ],
)
def test_a_prefetch_needs_a_step_to_arrive(body, is_fault):
    faults = looped(body).faults
    assert len(faults) == is_fault
    assert all("waits on scoreboard" in fault and "LDG" in fault for fault in faults)


def test_a_prefetch_needs_only_part_of_a_step_that_outlasts_the_memory():
    half = [FFMA] * int(H100.memory_latency + 10)
    assert not looped([USE, *half, LOAD, *half, BARRIER], TENSOR).faults


@pytest.mark.parametrize("pass_", ["plain", "plain_fused"])
def test_the_plain_elman_step_has_175_instructions(pass_):
    kernel = ELMAN._replace(pass_=pass_)
    two_steps = [*[FFMA] * 173, BARRIER] * 2
    assert not looped(two_steps, kernel).faults
    assert looped([FFMA, *two_steps], kernel).faults == [
        "a step has 175.5 instructions, and its budget is 175"
    ]
    for other in ({"pass_": "general"}, {"width": 64}, {"architecture": 75}, {"form": "gru"}):
        assert not looped([FFMA, *two_steps], kernel._replace(**other)).faults


def test_a_persistent_kernel_needs_a_step_loop_and_launch_bounds():
    for analysis in (analysed([*STEP, "EXIT"]), looped([FFMA] * 100), looped([BARRIER])):
        assert analysis.faults == ["no step loop was found"]
    assert looped(STEP, threads=None).faults == ["it has no launch bounds"]
    assert not analysed([*STEP, "EXIT"], kernel=None).faults


# The path.


def test_the_step_loop_is_inside_the_loop_over_sequences():
    lines = ["group: NOP", *STEP, "top: NOP", *STEP, *STEP, "@P0 BRA top", "@P1 BRA group", "EXIT"]
    loop = analysed(lines).step.loop
    assert (loop.steps, len(loop.path)) == (2, 204)


@pytest.mark.parametrize("switch", ["@P1 BRA tanh", "BRX R4 -0x20"])
def test_only_the_longest_activation_counts(switch):
    body = [
        switch,
        "FMNMX R0, R0, RZ, !PT",
        "BRA on",
        f"tanh: {FFMA}",
        FFMA,
        FFMA,
        "on: NOP",
        *STEP,
    ]
    assert len(looped(body).step.loop.path) == 2 + 5 + len(STEP)


def test_a_tanh_of_one_instruction_is_preferred_to_a_longer_activation():
    body = ["@P1 BRA tanh", FFMA, FFMA, "BRA on", "tanh: MUFU.TANH R0, R0", "on: NOP", *STEP]
    assert len(looped(body).step.loop.path) == 2 + 3 + len(STEP)


def test_the_code_for_diverged_warps_is_no_case_of_a_switch():
    body = ["BRX R4 -0x20", "BRA.DIV slow", "SHFL.BFLY PT, R0, R0, 0x1, 0x1f", "on: NOP", *STEP]
    loop = looped(body, after=[f"slow: {FFMA}", FFMA, FFMA, "BRA on"]).step.loop
    assert len(loop.path) == 2 + len(body)


def test_a_spin_counts_once_wherever_ptxas_puts_it():
    attempt = "SYNCS.PHASECHK.TRANS64.TRYWAIT P1, [R2], R3"
    inline = looped([*STEP[:-1], f"spin: {attempt}", "@!P1 BRA spin", "NOP"], CLUSTER)
    peeled = looped(
        [*STEP[:-1], attempt, "@!P1 BRA spin", "on: NOP"],
        CLUSTER,
        after=[f"spin: {attempt}", "@!P1 BRA spin", "BRA on"],
    )
    for analysis in (inline, peeled):
        assert (analysis.step.loop.steps, len(analysis.step.loop.path)) == (1, 105)


# The cycles.


def test_one_warp_takes_its_stalls_and_latencies():
    assert cost(STEP).link == H100.block_link
    slower = [f"{FFMA} | stall=4"] * 100 + [BARRIER]
    assert cost(slower).latency == cost(STEP).latency + 300
    exposed = cost([LOAD, USE, *STEP]).latency - cost([USE, *STEP]).latency
    assert exposed == pytest.approx(H100.memory_latency, abs=10)


@pytest.mark.parametrize(
    ("instruction", "architecture", "cycles"),
    [
        (FFMA, 90, 1),
        (FFMA, 75, 2),
        ("LOP3.LUT R0, R1, R2, RZ, 0xc0, !PT", 90, 2),
        ("MUFU.EX2 R0, R1", 90, 8),
        (HMMA, 90, 6),
        ("LDS.128 R4, [R2] | write=0", 90, 16),  # Four sub-cores share its 128 bytes a cycle.
    ],
)
def test_warps_share_the_pipes(instruction, architecture, cycles):
    kernel = TENSOR._replace(architecture=architecture)
    body = [*[FFMA] * 8, *[instruction] * 1000, BARRIER]
    for warps_per_sub_core in (1, 2):
        latency, _, busy = cost(body, kernel, 128 * warps_per_sub_core)
        assert [latency, busy] == pytest.approx([1000 * cycles * warps_per_sub_core] * 2, rel=0.05)


def test_work_after_a_post_hides_its_flight():
    post, wait = "STAS [R2.64], R0", "SYNCS.PHASECHK.TRANS64.TRYWAIT P1, [R2], R3"
    exposed = cost([*[FFMA] * 100, post, wait], CLUSTER)
    hidden = cost([post, *[FFMA] * 100, wait], CLUSTER)
    assert exposed.latency == hidden.latency
    assert exposed.link == hidden.link + 100 > H100.cluster_link


def test_a_fence_on_a_branch_is_part_of_the_link():
    step = [f"poll: {POLL}", USE, "@P1 BRA poll", *[HMMA] * 8, BARRIER, "@P2 BRA on"]
    plain = cost([*step, "on: NOP"], TENSOR)
    fenced = cost([*step, "MEMBAR.SC.GPU", "on: NOP"], TENSOR)
    assert fenced.latency == plain.latency
    assert plain.link < fenced.link < plain.link + H100.fence  # The mail travels meanwhile.


def test_the_link_repeats_only_the_first_batch_of_polls():
    def link(batches, polls):
        body = []
        for i in range(batches):
            body += [f"poll{i}: NOP", *[POLL] * polls, USE, f"@P1 BRA poll{i}", *[HMMA] * 8]
        return cost([*body, BARRIER], TENSOR).link

    assert link(1, 2) == link(3, 2) < link(1, 6)


def test_the_annotation_shows_where_a_warp_is_held_up():
    lines = report.annotated("name", looped([LOAD, USE, *STEP]).step)
    (held,) = (line.split() for line in lines if "MOV" in line)
    assert int(held[1]) == pytest.approx(H100.memory_latency, abs=10)


# Names and the planner's table.

HEADER = """
enum class Form { elman, gru };
enum class Pass {
  plain,  // Inference, without dropout.
  general, backward,
};
enum class Family { scalar, tensor };
enum class Link : int { block, cluster, l2 };
"""
SIGNATURE = (
    "void fastrnn::cuda::run_persistent<fastrnn::cuda::Half, (fastrnn::cuda::Form)1, "
    "(fastrnn::cuda::Pass)1, (fastrnn::cuda::Family)1, (fastrnn::cuda::Link)2, 512, 16>(Level)"
)


def test_kernels_are_named_by_the_header():
    enumerators = read_enumerators(HEADER)
    kernel = identify(SIGNATURE, 75, enumerators)
    assert str(kernel) == "sm_75 float16 gru tensor l2 512 x16 general"
    assert identify("void fastrnn::cuda::copy_arrays<float>(Copies)", 75, enumerators) is None
    for unknown in (SIGNATURE.replace(", 16>", ">"), SIGNATURE.replace("Link)2", "Link)3")):
        with pytest.raises(InputError):
            identify(unknown, 75, enumerators)
    with pytest.raises(InputError, match="Form"):
        read_enumerators(HEADER.replace("elman", "elman = 1"))


def table_of(multiply_adds, kernel=ELMAN):
    body = [*[FFMA] * multiply_adds, BARRIER]
    passes = {"plain": STEP, "general": body, "backward": body * 2}
    return cost_table.tabulate(looped(b, kernel._replace(pass_=p)) for p, b in passes.items())


def test_a_kernel_with_only_one_pass_has_a_row():
    (row,) = cost_table.tabulate([looped(STEP, ELMAN._replace(pass_="general"))]).values()
    assert row.forward.latency > 0
    assert row.backward == Cost(0, 0, 0)


def test_the_table_is_written_as_aggregates():
    table = {ELMAN._replace(pass_="general"): cost_table.Row(168, Cost(1, 2, 3), Cost(4, 5, 6))}
    text = cost_table.render(table)
    assert text.splitlines()[-1] == (
        "{90, Type::float32, Form::elman, Family::scalar, Link::block, 128, 1, 168, "
        "{1, 2, 3}, {4, 5, 6}},"
    )
    assert cost_table.parse(text) == table


def test_the_table_must_have_every_kernel_to_within_15_percent():
    def complaints(written):
        return [text for _, text in cost_table.differences(written, table_of(200))]

    assert not complaints(table_of(180))
    assert "forward latency" in complaints(table_of(160))[0]
    assert "forward latency" in complaints(table_of(240))[0]
    assert "no row" in complaints(table_of(200, ELMAN._replace(width=64)))[0]


def test_writing_replaces_only_the_architectures_and_types_that_were_read():
    other = table_of(100, ELMAN._replace(architecture=75))
    removed = table_of(100, ELMAN._replace(width=64))
    assert cost_table.updated(other | removed, table_of(200)) == other | table_of(200)


def test_a_missing_file_is_named(tmp_path, capsys):
    (tmp_path / "kernel_table.h").write_text(HEADER)
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path / "absent.cubin"), "--sources", str(tmp_path)])
    assert "absent.cubin" in capsys.readouterr().err
