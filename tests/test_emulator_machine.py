"""The emulator's memory, scheduling and reports."""

import numpy as np
import pytest

from emulator import GPUS, Call, Emulator, Launch
from emulator.snippets import run
from gpu import Gpu
from problems import make_problem, random_cell

POISON = 0xFFFFFFFF


@pytest.fixture
def emulator():
    return Emulator("sm_90")


def test_what_was_never_written_is_poison(emulator):
    assert (run(emulator, "mov.b32 a, %r0; ld.shared.b32 b, [base];")[:2] == POISON).all()


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        ("ld.shared.b32 a, [base+1024];", "shared address is out of bounds, in warp . of block 0"),
        ("ld.shared.v2.b32 {a, b}, [base+4];", "misaligned"),
        ("st.global.b32 [0], a;", "outside every array"),
        (".local .b32 depot[2]; st.local.b32 [depot+8], a;", "local address is out of bounds"),
        ("mbarrier.arrive.shared.b64 _, [base];", "not initialised"),
        ("shr.u32 a, thread, 5; bar.sync a;", "(?s)deadlock.*bar.sync a"),
        ("{ again: ld.volatile.shared.b32 a, [base]; bra again; }", "livelock"),
        ("trap;", "traps"),
        ("sad.u32 a, b, c, d;", "unknown instruction, at `sad.u32 a, b, c, d`"),
        ("add.sat.s32 a, b, c;", r"unknown modifier \.sat"),
        ("mov.u32 a, %clock;", "unknown register %clock"),
    ],
)
def test_a_fault_is_named(emulator, lines, fault):
    with pytest.raises(RuntimeError, match=fault):
        run(emulator, lines, threads=64)


@pytest.mark.parametrize("load", ["ld", "ld.volatile"])
def test_lanes_that_spin_let_the_rest_of_their_warp_run(emulator, load):
    lines = f"""
        st.shared.b32 [base], 0; bar.warp.sync -1; setp.eq.u32 p, thread, 31; @p bra give;
        wait: {load}.shared.b32 a, [base]; setp.eq.u32 p, a, 0; @p bra wait;
        give: st.volatile.shared.b32 [base], 7;"""
    assert (run(emulator, lines)[0, :31] == 7).all()


def passed_messages(emulator, release, acquire, load):
    """Whether each of many readers gets a word that it has cached, once it sees the word's flag."""
    lines = f"""
        and.b32 b, block, 62; mad.wide.u32 global, b, 16, global; setp.eq.u32 p, b, block;
        @p bra read;
        ready: ld.relaxed.gpu.global.b32 a, [global+20]; setp.eq.u32 p, a, 0; @p bra ready;
        st.global.b32 [global], 7; st.{release}.gpu.global.b32 [global+16], 1;
        linger: ld.relaxed.gpu.global.b32 a, [global+20]; setp.eq.u32 p, a, 1; @p bra linger;
        ret;
        read: ld.global.b32 a, [global]; st.release.gpu.global.b32 [global+20], 1;
        wait: ld.{acquire}.gpu.global.b32 a, [global+16]; setp.eq.u32 p, a, 0; @p bra wait;
        {load}.b32 a, [global]; st.relaxed.gpu.global.b32 [global+20], 2;"""
    runs = [run(emulator, lines, blocks=64, threads=1, cooperative=True) for _ in range(8)]
    return np.array(runs)[:, 0, ::2] == 7


@pytest.mark.parametrize(
    ("release", "acquire", "load", "is_sound"),
    [
        ("release", "acquire", "ld.global", True),
        ("release", "relaxed", "ld.global.cg", True),
        ("release", "relaxed", "ld.global", False),
        ("relaxed", "acquire", "ld.global", False),
    ],
)
def test_blocks_agree_only_through_a_release_and_an_acquire(
    emulator, release, acquire, load, is_sound
):
    assert passed_messages(emulator, release, acquire, load).all() == is_sound


@pytest.mark.parametrize(
    ("store", "tears"),
    [("v4.b32 [global], {1, 1, 1, 1}", True), ("v2.b64 [global], {-1, -1}", False)],
)
def test_a_vector_arrives_an_element_at_a_time(emulator, store, tears):
    lines = f"""
        and.b32 b, block, 62; mad.wide.u32 global, b, 16, global; setp.eq.u32 p, b, block;
        @!p st.relaxed.gpu.global.{store};
        @!p bra linger;
        wait: ld.relaxed.gpu.global.v2.b32 {{a, b}}, [global];
        or.b32 c, a, b; setp.eq.u32 p, c, 0; @p bra wait;
        st.relaxed.gpu.global.b32 [global+16], 1;
        linger: ld.relaxed.gpu.global.b32 c, [global+16]; setp.eq.u32 p, c, 0; @p bra linger;"""
    runs = [run(emulator, lines, blocks=64, threads=1, cooperative=True) for _ in range(8)]
    assert any((first != second)[::2].any() for first, second, *_ in runs) == tears


def test_an_asynchronous_copy_lands_at_its_wait(emulator):
    lines = """
        st.shared.b32 [base+16], 0;
        cp.async.cg.shared.global [base], [global], 16, 4; cp.async.commit_group;
        cp.async.ca.shared.global [base+16], [global+4], 4; cp.async.commit_group;
        cp.async.wait_group 1; ld.shared.v2.b32 {a, b}, [base]; ld.shared.b32 c, [base+16];
        cp.async.wait_all; ld.shared.b32 d, [base+16];"""
    assert run(emulator, lines, common=[5, 6], threads=1)[:4, 0].tolist() == [5, 0, POISON, 6]


SEND_TO_PEER = """
    mbarrier.init.shared.b64 [base], 1; barrier.cluster.arrive; barrier.cluster.wait;
    mbarrier.arrive.expect_tx.shared.b64 _, [base], 4;
    xor.b32 a, %cluster_ctarank, 1; mapa.shared::cluster.u32 a, base, a;
    st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [a+8], block, [a];
    ld.shared.b32 a, [base+8];"""


def test_a_store_on_a_peer_lands_late(emulator):
    wait = (
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [base], 0; @!p bra again; }"
    )
    lines = f"{SEND_TO_PEER} {wait} {wait} ld.shared.b32 b, [base+8];"
    before, after = run(emulator, lines, blocks=8, threads=1, cluster=2)[:2]
    assert POISON in before
    assert after.tolist() == [block ^ 1 for block in range(8)]


def test_a_store_on_a_peer_that_has_exited_is_a_fault(emulator):
    with pytest.raises(RuntimeError, match="block that has exited"):
        run(emulator, SEND_TO_PEER, blocks=2, threads=1, cluster=2)


@pytest.mark.parametrize("name", GPUS)
def test_a_dry_run_logs_the_same_work_and_does_none(name, monkeypatch):
    gpu = Gpu(name, monkeypatch)
    gpu.force("stepwise")
    problem = make_problem(random_cell("tanh", 3, 40, seed=0), 4, 2)
    with gpu.emulator.log() as done:
        gpu.solve(problem)
    assert Call("gemm", (40, 2, 40, 1)) in done
    assert any(isinstance(entry, Launch) and "run_one_step" in entry.name for entry in done)
    problem.x += 1
    with gpu.emulator.log(run=False) as planned:
        unwritten = gpu.solve(problem)["y"]
    assert planned == done
    assert not np.array_equal(unwritten, gpu.solve(problem)["y"])
