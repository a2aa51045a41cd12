"""fastrnn.torch against torch.nn, and its additions against the reference."""

import copy
import itertools

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.nn.utils.rnn import pack_padded_sequence

import fastrnn.torch
from problems import TORCH_KINDS, torch_module
from torch_problems import assert_same, draw_state, results, twins

FORMS = ["padded", "unbatched", "packed", "packed_sorted", "strided"]
FLAGS = list(itertools.product([False, True], repeat=4))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", TORCH_KINDS)
def test_every_option_and_input_form_matches_torch_nn(kind, form):
    rng = np.random.default_rng([TORCH_KINDS.index(kind), FORMS.index(form)])
    for bias, batch_first, bidirectional, stateful in FLAGS:
        steps, batch, inputs, units, layers = rng.integers(1, [9, 6, 20, 20, 4]).tolist()
        options = {"bias": bias, "batch_first": batch_first, "bidirectional": bidirectional}
        dtype = [torch.float32, torch.float64][rng.integers(2)]
        ours, theirs = twins(kind, inputs, units, layers, dtype=dtype, **options)
        axes = (batch, steps) if batch_first else (steps, batch)
        x = torch.randn(*axes, inputs, dtype=dtype)
        hx = draw_state(ours, batch) if stateful else None
        if form == "unbatched":
            x, hx = torch.randn(steps, inputs, dtype=dtype), draw_state(ours) if stateful else None
        elif form == "strided":
            x = torch.randn(inputs, *axes[::-1], dtype=dtype).permute(2, 1, 0)
        elif form != "padded":
            lengths, ordered = rng.integers(1, steps + 1, batch).tolist(), form == "packed_sorted"
            lengths = sorted(lengths, reverse=True) if ordered else lengths
            x = pack_padded_sequence(x, lengths, batch_first, enforce_sorted=ordered)
        assert_same(results(ours, x, hx), results(theirs, x, hx))
        with torch.no_grad():
            assert_same(ours(x, hx), theirs(x, hx))
