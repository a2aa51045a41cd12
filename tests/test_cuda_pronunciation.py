"""A trained GRU gives its published output on each family of GPU kernels."""

import json

import pytest

import fastrnn
import pronounce
from gpu import FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
def test_the_published_pronunciation(gpu, public_data, family):
    symbols = json.loads((public_data / "g2p_en" / "vocab.json").read_text())
    [(word, published)] = symbols["published_example"].items()
    weights = {name: gpu.tensor(array) for name, array in pronounce.load(public_data).items()}
    encoder, decoder = (
        fastrnn.GRU(*(weights[f"{part}_{name}"] for name in pronounce.GRU_ARRAYS))
        for part in ("enc", "dec")
    )
    gpu.force(family)
    units = encoder.w_hh.shape[1]
    if gpu.plan("gru", 1, units).family.name != family:
        assert gpu.is_real or (gpu.emulator.name, family) == ("sm_75", "scalar")
        pytest.skip(f"without clusters, no {family} kernel holds {units} units")

    letters = [[pronounce.LETTERS.index(letter)] for letter in (*word, "</s>")]
    state = fastrnn.forward(weights["enc_emb"][gpu.tensor(letters)], encoder, save=False).state
    stream, codes = fastrnn.Stream(decoder, batch_size=1, state=state), [pronounce.START]
    for _ in range(len(published) + 1):
        h = stream.step(weights["dec_emb"][codes[-1:]])
        codes.append(int((h @ weights["fc_w"].T + weights["fc_b"]).argmax()))
    assert [pronounce.PHONEMES[code] for code in codes] == ["<s>", *published, "</s>"]
