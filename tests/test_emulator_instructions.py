"""The emulator's arithmetic, against NumPy and values worked out from the PTX manual."""

import numpy as np
import pytest

from emulator import Emulator
from emulator.snippets import as_words, run

LANES = np.arange(32)
QUADS, MEMBERS = np.divmod(LANES, 4)
INF, NAN = float("inf"), float("nan")


@pytest.fixture
def emulator():
    return Emulator("sm_90")


def predicate(lines):
    return f"{lines}; selp.u32 a, 1, 0, p"


@pytest.mark.parametrize(
    ("lines", "inputs", "expected"),
    [
        ("mul.hi.s32 a, a, b", [-2, 3], -1),
        ("mul.hi.u32 a, a, b", [-2, 3], 2),
        ("mul24.lo.s32 a, a, b", [0x1FFFFFF, 3], -3),
        ("div.s32 a, a, b", [-7, 2], -3),
        ("rem.s32 a, a, b", [-7, 2], -1),
        ("mad.lo.cc.u32 c, a, b, c; madc.hi.u32 a, a, b, d", [-1, 3, 3, 10], 13),
        ("sub.cc.u32 a, a, b; subc.u32 a, c, d", [1, 2, 9, 3], 5),
        ("dp2a.hi.s32.u32 a, a, b, c", [0xFFFF0002, 0xFF030000, 1], 2 * 3 - 255 + 1),
        ("shl.b32 a, a, b", [1, 32], 0),
        ("shr.s32 a, a, b", [-8, 40], -1),
        ("shf.l.wrap.b32 a, a, b, c", [0xF0000000, 1, 36], 0x1F),
        ("clz.b32 a, a", [0], 32),
        ("clz.b32 a, a", [0x1000], 19),
        ("popc.b32 a, a", [0xF0F1], 9),
        ("bfind.s32 a, a", [-16], 3),
        ("bfind.shiftamt.u32 a, a", [1], 31),
        ("bfe.s32 a, a, 4, 4", [0xE5], -2),
        ("bfi.b32 a, a, b, 8, 4", [0xAB, 0xFFFF], 0xFBFF),
        ("prmt.b32 a, a, b, 0xF740", [0x11223344, 0x85667788], 0xFF858844),
        ("lop3.b32 a, a, b, c, 0x6A", [0xF0, 0xCC, 0xAA], 0x6A),
        ("mov.b32 {%rs0, %rs1}, a; mov.b32 a, {%rs1, %rs0}", [0x12345678], 0x56781234),
        ("cvt.s32.s8 a, a", [0x1FE], -2),
        ("cvt.rzi.u32.f32 a, a", [-3.5], 0),
        ("cvt.rni.s32.f32 a, a", [2.5], 2),
        ("cvt.sat.f32.f32 a, a", [NAN], 0.0),
        ("cvt.rna.tf32.f32 a, a", [1 + 2**-11], 1 + 2**-10),
        ("cvt.rn.bf16x2.f32 a, a, b", [1 + 2**-8, -1 - 3 * 2**-8], 0x3F80BF82),
        ("fma.rm.f32 a, a, b, c", [2**-20, -(2**-20), 1.0], 1 - 2**-24),
        ("mul.ftz.f32 a, a, b", [2**-130, 2.0**20], 0.0),
        ("max.f32 a, a, b", [NAN, 1.0], 1.0),
        ("copysign.f32 a, a, b", [-1.0, 2.0], -2.0),
        (predicate("setp.geu.f32 p, a, b"), [NAN, 1.0], 1),
        (predicate("setp.ne.f32 p, a, b"), [NAN, 1.0], 0),
        (predicate("setp.eq.u32 q, a, a; setp.lt.and.s32 p, a, b, !q"), [-1, 1], 0),
        (predicate("setp.eq.u32 q, a, a; setp.lo.xor.u32 q|p, a, b, q"), [-1, 1], 0),
        (predicate("testp.finite.f32 p, a"), [INF], 0),
        ("shfl.sync.idx.b32 a, a, 1, 0x1c1f, -1", [LANES], QUADS * 4 + 1),
        ("shfl.sync.bfly.b32 a, a, 5, 31, -1", [LANES], LANES ^ 5),
        ("shfl.sync.up.b32 a, a, 3, 0, -1", [LANES], LANES - 3 * (LANES >= 3)),
        ("shfl.sync.down.b32 a, a, 3, 0x101f, -1", [LANES], LANES + 3 * (LANES % 16 < 13)),
        ("setp.lt.u32 p, a, 4; vote.sync.ballot.b32 a, !p, -1", [LANES], ~0xF),
        (predicate("setp.eq.u32 p, a, 4; vote.sync.all.pred p, p, -1"), [LANES], 0),
        ("redux.sync.min.s32 a, a, -1", [5 - LANES], -26),
        ("setp.lt.u32 p, a, 5; bar.red.popc.u32 a, 0, p", [LANES], 5),
        ("atom.global.inc.u32 a, [global], 9", [], LANES % 10),
    ],
)
def test_an_instruction(emulator, lines, inputs, expected):
    np.testing.assert_array_equal(run(emulator, f"{lines};", *inputs)[0], as_words(expected))


def test_every_float16_and_the_values_half_way_between(emulator):
    halves = np.arange(0x7C01, dtype="u2").view("f2").astype("f4")
    ends = np.minimum(halves, 2**16)
    ties = (ends[1:] + ends[:-1]) / 2
    values = np.resize(np.concatenate([halves, -ties, np.nextafter(ties, np.float32(INF))]), 2**17)
    lines = "cvt.rn.f16.f32 %rs0, a; cvt.f32.f16 a, %rs0;"
    got = run(emulator, lines, values, blocks=128, threads=1024)[0]
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(got, as_words(values.astype("f2")))


@pytest.mark.parametrize(
    ("name", "function", "ulps"), [("ex2", np.exp2, 2), ("rcp", np.reciprocal, 1)]
)
def test_an_approximation_uses_most_of_its_allowance(emulator, name, function, ulps):
    values = np.linspace(0.1, 9, 1024, dtype="f4")
    got = run(emulator, f"{name}.approx.ftz.f32 a, a;", values, threads=1024)[0].view("f4")
    error = np.abs(got - function(values.astype("f8"))) / np.spacing(got)
    assert 0.8 * ulps < error.max() <= ulps


def words_of(matrix, type_name):
    """Packs the terms of each row."""
    if type_name == "tf32":
        return as_words(matrix) | 0x1FFF  # These bits must be ignored.
    halves = matrix.astype("f2") if type_name == "f16" else (as_words(matrix) >> 16).astype("u2")
    return halves.view("u4")


def multiply(emulator, type_name, a, b):
    """a @ b.T, by one mma."""
    depth = a.shape[1]
    a, b = words_of(a, type_name), words_of(b, type_name)
    columns = [MEMBERS + first for first in range(0, a.shape[1], 4)]
    inputs = [a[QUADS + first, column] for column in columns for first in (0, 8)]
    inputs += [b[QUADS, column] for column in columns]
    operands = "{a, b, c, d}, {e, f}" if len(columns) == 2 else "{a, b}, {c}"
    name = f"mma.sync.aligned.m16n8k{depth}.row.col.f32.{type_name}.{type_name}.f32"
    sums = run(emulator, f"{name} {{a, b, c, d}}, {operands}, {{g, g, g, g}};", *inputs)[:4]
    return sums.view("f4").reshape(2, 2, 8, 4).transpose(0, 2, 3, 1).reshape(16, 8)


@pytest.mark.parametrize(
    ("type_name", "depth"), [("f16", 8), ("f16", 16), ("bf16", 16), ("tf32", 8)]
)
def test_a_tile_of_products(emulator, type_name, depth):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(1, 99, (rows, depth)) - 0.5 for rows in (16, 8))
    np.testing.assert_array_equal(multiply(emulator, type_name, a, -b), a @ -b.T)


@pytest.mark.parametrize("scale", [2.0**-100, -1, 2.0**120])
def test_tensor_cores_truncate_their_sums(emulator, scale):
    a = np.zeros((16, 16))
    a[0, :2] = scale, scale * 0.75 * 2**-23  # Rounding would go up.
    a[1, :2] = scale, scale * 2**-23
    a[2, :2] = scale, INF
    sums = multiply(emulator, "bf16", a, np.ones((8, 16)))[:3, 0]
    assert sums.tolist() == [scale, scale * (1 + 2**-23), INF]


@pytest.mark.parametrize("option", ["", ".trans"])
def test_ldmatrix(emulator, option):
    matrices = np.arange(256, dtype="u2").reshape(4, 8, 8)
    lines = f"""
        mad.lo.u32 e, thread, 16, base; st.shared.v4.b32 [e], {{a, b, c, d}}; bar.warp.sync -1;
        ldmatrix.sync.aligned.m8n8.x4{option}.shared.b16 {{a, b, c, d}}, [e];"""
    got = run(emulator, lines, *matrices.view("u4").reshape(32, 4).T)[:4]
    expected = matrices.transpose(0, 2, 1) if option else matrices
    np.testing.assert_array_equal(got.view("u2").reshape(4, 8, 8), expected)
