"""The planner, for machines that the tests need not run on."""

import numpy as np
import pytest

from fastrnn import Elman, _native
from fastrnn._devices.host_arrays import host_arrays
from fastrnn._stack import Stack


def plan(steps, batch, inputs, units, threads, training=False, lengths=None):
    settings = _native.Settings(l2_bytes=1 << 20)
    x = np.broadcast_to(np.zeros(inputs, np.float32), (steps, batch, inputs))
    layer = Elman(np.empty((units, inputs), np.float32), np.empty((units, units), np.float32))
    backend = _native.Backend(settings, host_arrays("NumPy", "float32"))
    return backend.plan((x, Stack(layer).records, None, lengths, *[None] * 4), training, threads)


@pytest.mark.parametrize("training", [False, True])
def test_a_small_call_stays_on_one_thread(training):
    for shape in [(5, 1, 16, 16), (30, 32, 2, 6), (1000, 1, 8, 24)]:
        chosen = plan(*shape, 64, training)
        assert (chosen.teams, chosen.members, chosen.prefetch) == (1, 1, False)


@pytest.mark.parametrize("threads", [2, 16, 64])
def test_small_weights_split_the_batch(threads):
    chosen = plan(500, 1024, 100, 100, threads)
    assert (chosen.teams, chosen.members, chosen.prefetch) == (threads, 1, True)


def test_one_sequence_splits_the_units():
    chosen = plan(1000, 1, 64, 512, 4)
    assert (chosen.teams, chosen.members) == (1, 4)
    assert not chosen.pipeline


def test_one_narrow_sequence_with_wide_input_takes_turns():
    chosen = plan(1000, 1, 1000, 32, 4)
    assert (chosen.teams, chosen.members, chosen.pipeline) == (1, 4, True)
    assert 1000 / chosen.block_rows > chosen.members


def test_large_weights_on_many_cores_split_both_ways():
    chosen = plan(100, 40, 1000, 1000, 32)
    assert chosen.teams > 1
    assert chosen.members > 1
    assert chosen.teams * chosen.members >= 28


def test_training_keeps_few_copies_of_large_gradients():
    chosen = plan(8, 512, 2000, 2000, 16, training=True)
    assert chosen.teams <= 2
    assert chosen.teams * chosen.members == 16


def test_packing_has_to_pay():
    assert plan(2, 1, 500, 500, 1).packed == [(False, False)]
    assert plan(1, 200, 500, 500, 1).packed == [(True, False)]
    assert plan(100, 8, 500, 500, 1).packed == [(True, True)]


def test_a_short_call_does_not_hand_packed_weights_between_cores():
    chosen = plan(4, 39, 4, 1100, 2)
    assert chosen.teams == 1 or not chosen.packed[0][1]


def test_tiny_layers_use_narrow_vectors():
    widest = _native.supported_isas()[-1]
    assert plan(30, 32, 2, 100, 1).isa == widest
    assert plan(30, 32, 100, 6, 1).isa == widest
    assert plan(30, 32, 2, 6, 1).isa.value == min(widest.value, _native.Isa.avx2.value)


def test_any_plan_fits_its_machine():
    rng = np.random.default_rng(0)
    for _ in range(300):
        steps, batch, inputs, units, threads = np.exp(rng.uniform(0, [7, 7, 7, 7, 5])).astype(int)
        lengths = rng.integers(0, steps + 1, batch)
        chosen = plan(steps, batch, inputs, units, threads, rng.random() < 0.5, lengths)
        assert 1 <= chosen.teams <= batch
        assert 1 <= chosen.teams * chosen.members <= threads
        assert 1 <= chosen.group_size <= chosen.block_rows
