"""Values that ONNX Runtime and Keras publish in their own tests."""

import json

import numpy as np

from fastrnn import Bidirectional, Elman


def load(public_data, name):
    return json.loads((public_data / "golden" / name).read_text())


def test_onnxruntime(module, public_data):
    cases = load(public_data, "onnxruntime_rnn.json")
    assert cases
    for case in cases:
        cells = [
            Elman(w, r, *np.split(b, 2), reverse=case["direction"] == "reverse")
            for w, r, b in zip(*(np.float32(case[key]) for key in "WRB"), strict=True)
        ]
        layer = Bidirectional(*cells) if len(cells) == 2 else cells[0]
        state = case["initial_h"] if len(cells) == 2 else case["initial_h"][0]
        out = module.forward(case["X"], layer, state, lengths=case["sequence_lens"])
        np.testing.assert_allclose(out.y, np.concatenate(np.swapaxes(case["Y"], 0, 1), -1), 0, 1e-6)
        np.testing.assert_allclose(out.last, np.hstack(case["Y_h"]), 0, 1e-6)


def test_keras(module, public_data):
    cases = load(public_data, "keras_simple_rnn.json")["cases"]
    assert cases
    for case in cases:
        x, units = np.arange(24).reshape(case["shape"]), case["units"]
        shapes = {0.01: (units, x.shape[-1]), 0.02: (units, units), 0.03: units}
        arrays = (np.full(shape, value, np.float32) for value, shape in shapes.items())
        layer = Elman(*arrays, reverse=case.get("go_backwards", False))
        state = np.arange(8).reshape(2, 4) if case.get("h0_arange") else None
        for _ in range(case.get("stateful_calls", 1)):
            out = module.forward(x, layer, state, mask=case.get("mask"), batch_first=True)
            state = out.state
        got, want = out.last, np.array(case.get("last") or case["sequence"])
        if "sequence" in case:  # By default Keras repeats its output at masked steps.
            got, want = out.y, want * case["mask"]
        np.testing.assert_allclose(got, np.repeat(want[..., None], units, -1), 0, 1e-6)
