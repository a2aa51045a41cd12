"""Sequence to sequence: a pretrained GRU encoder and decoder pronounce English words."""

import argparse
import re
import string
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
from tqdm import trange

import fastrnn
from common import Array, options, panels
from readers import find, tidy

# The model's symbols. Its phonemes are ARPAbet's, and the digit on a vowel is its stress.
LETTERS = ["<pad>", "<unk>", "</s>", *string.ascii_lowercase]
VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW"
UNMARKED = "B CH D DH F G HH JH K L M N NG P R S SH T TH UW V W Y Z ZH"
SOUNDS = [*UNMARKED.split(), *(vowel + stress for vowel in VOWELS.split() for stress in "012")]
PHONEMES = ["<pad>", "<unk>", "<s>", "</s>", *sorted(SOUNDS)]
START, END = PHONEMES.index("<s>"), PHONEMES.index("</s>")
GRU_ARRAYS = ["w_ih", "w_hh", "b_ih", "b_hh"]


def load(path: Path | None) -> dict[str, Array]:
    [file] = find(path, "g2p_en", "checkpoint20.npz")
    names = [f"{part}_{name}" for part in ("enc", "dec") for name in ("emb", *GRU_ARRAYS)]
    try:
        with file.open("rb") as opened, np.lib.npyio.NpzFile(opened) as arrays:
            return {name: arrays[name] for name in (*names, "fc_w", "fc_b")}
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise SystemExit(f"cannot read {file} as checkpoint20.npz: {error}") from None


def encode(weights: dict[str, Array], words: list[str]) -> Array:
    """Reads all the words in one call, and returns the state after each one's end mark."""
    lengths = [len(word) + 1 for word in words]
    codes = np.zeros((max(lengths), len(words)), int)
    for column, word in zip(codes.T, words, strict=True):
        column[: len(word) + 1] = [LETTERS.index(letter) for letter in (*word, "</s>")]
    encoder = fastrnn.GRU(*(weights[f"enc_{name}"] for name in GRU_ARRAYS))
    x = weights["enc_emb"][codes]
    state: Array = fastrnn.forward(x, encoder, lengths=lengths, sequences=False, save=False).state
    return state


def decode(weights: dict[str, Array], state: Array, most_steps: int) -> Array:
    """The score of each phoneme, as [B, steps, phonemes]. Each step reads the last one's best."""
    decoder = fastrnn.GRU(*(weights[f"dec_{name}"] for name in GRU_ARRAYS))
    stream = fastrnn.Stream(decoder, batch_size=len(state), state=state)
    best, ended, scores = np.full(len(state), START), np.full(len(state), False), []
    for _ in trange(most_steps, unit="step", leave=False):
        h = stream.step(weights["dec_emb"][best])
        scores.append(h @ weights["fc_w"].T + weights["fc_b"])
        best = scores[-1].argmax(axis=1)
        ended |= best == END
        if ended.all():
            break
    return np.stack(scores, axis=1)


def plain_words(text: str) -> list[str]:
    """The model knows only a to z, so accents and apostrophes go and other marks divide words."""
    letters = re.sub(r"['\u0300-\u036f]", "", unicodedata.normalize("NFD", tidy(text)))
    words = re.findall(r"\w+", letters)
    if not re.fullmatch("[a-z]+", "".join(words)):
        raise argparse.ArgumentTypeError(f"{text!r} is not spelt with the letters a to z")
    return words


def main() -> None:
    parser = options(__doc__, trains=False)
    parser.add_argument("words", nargs="*", type=plain_words, help="default: activationist")
    arguments = parser.parse_args()
    words = [word for phrase in arguments.words for word in phrase] or ["activationist"]
    weights = load(arguments.data)

    scores = decode(weights, encode(weights, words), most_steps=20 + 2 * max(map(len, words)))
    spoken = []
    for word, best in zip(words, scores.argmax(axis=2).tolist(), strict=True):
        spoken.append([PHONEMES[code] for code in best[: [*best, END].index(END)]])
        print(f"{word}: {' '.join(spoken[-1])}{'' if END in best else ' ... (cut off)'}")

    if arguments.plot:
        with panels(arguments.plot, 1) as axes:
            steps = scores[0, : len(spoken[0])]
            odds = np.exp(steps - steps.max(axis=1, keepdims=True))
            bars = axes.bar(range(len(steps)), 1 / odds.sum(axis=1), tick_label=spoken[0])
            axes.bar_label(bars, fmt="%.2f")
            axes.set(title=words[0], ylabel="probability of the chosen phoneme")


if __name__ == "__main__":
    main()
