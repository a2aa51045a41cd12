import re
import tracemalloc
import unicodedata

import numpy as np
import pytest

from fastrnn.__main__ import main
from fastrnn._commands.demo.lines import read_lines
from fastrnn._commands.demo.model import CharacterModel
from fastrnn._commands.demo.text import Corpus

WORDS = ["fused", "kernels", "naïve", "batch", "of", "unequal", "lengths", "日本語"]
TEXT = "\n".join(" ".join(line) for line in np.random.default_rng(0).choice(WORDS, (300, 4)))


def corpus(lines):
    return Corpus(lines, np.random.default_rng(0))


def test_it_beats_the_bigram_baseline(tmp_path, capsys):
    (tmp_path / "text").write_text(TEXT, "utf-8")
    main(["demo", str(tmp_path / "text"), "--seconds", "200"])
    printed = capsys.readouterr().out
    bits, baseline = re.search(r"character: (.+) \(bigram baseline: (.+)\)", printed).groups()
    assert float(bits) < 0.8 * float(baseline)
    assert set(printed.split("sample:")[1].split()) & set(WORDS)


def test_no_line_is_on_both_sides_of_the_split():
    default = corpus(read_lines(None))
    lines = [*default.training, *default.held_out]
    assert len(set(lines)) == len(lines) > 1000


def test_a_file_saved_on_another_system_reads_the_same(tmp_path):
    text = unicodedata.normalize("NFD", TEXT).replace("\n", " \r\n\r\n")
    (tmp_path / "text").write_text(text, "utf-8-sig")
    training = corpus(read_lines(tmp_path / "text")).training
    assert list(training) == list(corpus(TEXT.split("\n")).training)


@pytest.mark.parametrize("separator", ["\n", " "], ids=["short lines", "one line"])
def test_a_corpus_takes_a_few_times_the_size_of_its_file(tmp_path, separator):
    def size_and_peak(words):
        size = (path := tmp_path / "text").write_text(separator.join(words), "utf-8")
        tracemalloc.start()
        corpus(read_lines(path)).bigram_bits()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([size, peak])

    words = [f"{number}\N{GRINNING FACE}{number:020}" for number in range(40_000)]
    size, peak = size_and_peak(words) - size_and_peak(words[:20_000])
    assert peak < 4 * size


def test_held_out_lines_are_scored_a_batch_at_a_time(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(
        CharacterModel, "total_bits", lambda _, b: sizes.append(len(b.lengths)) or 1
    )
    monkeypatch.setattr("fastrnn._commands.demo._MOST_EPOCHS", 1)
    (tmp_path / "text").write_text("\n".join(map(str, range(1000))))
    main(["demo", str(tmp_path / "text")])
    assert max(sizes) == 32


def test_the_gradient_predicts_the_change_in_loss():
    data = corpus(TEXT.split("\n"))
    model = CharacterModel(len(data.symbols), np.random.default_rng(0))
    batch = data.batch(data.held_out)
    for array, gradient in zip(model.arrays, model.gradients(batch)[1], strict=True):
        if array is model.readout.w_hh:  # Unused: the readout runs for one step.
            continue
        step = 0.01 * gradient / np.linalg.norm(gradient)
        before = model.total_bits(batch)
        array += step
        nats = (model.total_bits(batch) - before) * np.log(2) / batch.lengths.sum()
        array -= step
        assert nats == pytest.approx((step * gradient).sum(), rel=0.05)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "0 distinct lines"),
        (b"again\n" * 100, "1 distinct lines"),
        ("naïve".encode("latin-1"), "not UTF-8"),
        ("text".encode("utf-16-le"), "NUL bytes"),
    ],
)
def test_a_bad_file_gets_a_short_message(tmp_path, content, message):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        main(["demo", str(tmp_path / "text")])
